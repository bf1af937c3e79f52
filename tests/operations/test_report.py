"""The file that `supervisor scan --html` writes. The browser's tests open it."""

import json

import pytest
from typer.testing import CliRunner

from supervisor._cli.app import app
from supervisor._cli.scan import scan_files
from supervisor._scan import html
from tests.operations.kit import ANSWER, LOOP

RECORDS = "".join(
    json.dumps(
        {"id": name, "messages": [{"role": "user", "content": "Go"}, {"role": "assistant", "content": text}]}
    )
    + "\n"
    for name, text in (("fine", ANSWER), ("looping", LOOP * 100))
)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "a.jsonl").write_text(RECORDS)
    (tmp_path / "b.jsonl").write_text(RECORDS)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_report_is_private_replaces_an_older_one_and_changes_no_output(folder, capsys):
    assert scan_files(["a.jsonl"], True, None, None, None) == 1
    plain = capsys.readouterr().out
    for _ in range(2):
        assert scan_files(["a.jsonl"], True, None, None, "report.html") == 1
        assert capsys.readouterr().out == plain
    assert (folder / "report.html").stat().st_mode & 0o077 == 0
    assert sorted(file.name for file in folder.iterdir()) == ["a.jsonl", "b.jsonl", "report.html"]


@pytest.mark.parametrize(
    ("target", "cause"), [("b.jsonl", "not a web page"), (".", "not a web page"), ("no/r.html", "No such")]
)
def test_a_bad_target_is_refused_before_the_scan_and_destroys_nothing(folder, target, cause):
    done = CliRunner().invoke(app, ["scan", "a.jsonl", "--html", target])
    assert done.exit_code == 2
    assert (done.stdout, cause in done.stderr, (folder / "b.jsonl").read_text()) == ("", True, RECORDS)


def test_a_large_report_leaves_out_clean_transcripts_first(folder, monkeypatch):
    monkeypatch.setitem(html._ROOM, "clean", 0)
    scan_files(["a.jsonl"], False, None, None, "report.html")
    page = (folder / "report.html").read_text()
    assert ('"fine"' in page, ANSWER in page, LOOP in page) == (True, False, True)
