import json
import tomllib

import pytest
from typer.testing import CliRunner

from supervisor._cli.app import app
from supervisor._config.loading import load_config

SENTENCE = "The tide comes in over the flats, and the boats lift one by one. "


def reply(label, copies, **more):
    messages = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": SENTENCE * copies}]
    return {"label": label, "messages": messages} | more


def supervisor(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def saved(tmp_path):
    def saved(*records, name="mine.jsonl"):
        (tmp_path / name).write_text("".join(json.dumps(record) + "\n" for record in records))
        return tmp_path / name

    return saved


def stopped(path, *options):
    rows = map(json.loads, supervisor("scan", path, "--json", *options).stdout.splitlines())
    return [any(finding["action"] != "steer" for finding in row["findings"]) for row in rows]


def test_the_output_is_a_config_that_gives_the_promised_figures(saved, tmp_path):
    fewest = stopped(saved(*(reply(None, copies) for copies in range(1, 60)))).index(True) + 1
    path = saved(reply("clean", 1), reply("clean", fewest), reply("loop", 600, onset=len(SENTENCE)))
    config = tmp_path / "policy.toml"
    config.write_text("[policy]\nhalt_after = 9\n")
    report = json.loads(supervisor("calibrate", path, "--json", "--config", config).stdout)
    assert (report["current"]["false_stops"], report["proposed"]["false_stops"]) == (1, 0)

    done = supervisor("calibrate", path, "--config", config)
    assert done.exit_code == 0
    assert tomllib.loads(done.stdout) == tomllib.loads(report["toml"]) == {"policy": report["policy"]}
    config.write_text(done.stdout)
    assert stopped(path, "--config", config) == [False, False, True]
    again = json.loads(supervisor("calibrate", path, "--json", "--config", config).stdout)
    assert (again["current"], again["changes"]) == (report["proposed"], {})

    agent = '[providers.p]\nkind = "openai"\nmodel = "m"\nbase_url = "http://127.0.0.1:1/v1"\n'
    config.write_text(done.stdout + agent + '[agents.a]\nprovider = "p"\ntask = "t"\n')
    assert load_config(config).policy.halt_after == 9


def test_a_small_sample_is_called_small(saved):
    done = supervisor("calibrate", saved(reply("clean", 1), reply(None, 600)), "--preset", "chat")
    assert done.exit_code == 0
    assert "the true rate may be 95.00%; that takes at least 299" in done.stderr
    assert "1 unlabelled" in done.stdout
    assert tomllib.loads(done.stdout) == {"policy": {"preset": "chat"}}


def test_a_large_enough_sample_gets_no_warning(saved):
    path = saved(*[reply("clean", 1)] * 29, *[reply("loop", 100)] * 20)
    assert supervisor("calibrate", path, "--false-stop-rate", "10%").stderr == ""
    assert "cannot support" in supervisor("calibrate", path, "--false-stop-rate", "9%").stderr


def test_an_unreachable_rate_is_said_and_the_recording_named(saved):
    done = supervisor("calibrate", saved(reply("clean", 2000), name="a\nb = 1.jsonl"))
    assert done.exit_code == 1
    assert "no setting that was tried reaches" in done.stderr
    assert "b = 1.jsonl:1" in done.stdout
    assert tomllib.loads(done.stdout) == {"policy": {"preset": "agent"}}


def test_bad_records_are_named_and_the_rest_used(saved):
    path = saved(reply("clean", 1), reply("fine", 1), reply("loop", 1, onset=999), {"label": "clean"})
    done = supervisor("calibrate", path, "--json")
    assert done.exit_code == 2
    for problem in ("2: the label 'fine'", "3: the onset 999", "4: not a conversation"):
        assert f"error: {path}:{problem}" in done.stderr
    assert (json.loads(done.stdout)["bad"], json.loads(done.stdout)["current"]["clean"]) == (3, 1)


@pytest.mark.parametrize(
    ("label", "options", "cause"),
    [
        *(("clean", ["--false-stop-rate", r], "--false-stop-rate") for r in ("1", "-1%", "nan", "low", "")),
        ("clean", ["--preset", "poet"], "--preset"),
        ("clean", ["--config", "absent.toml"], "no such file"),
        ("loop", [], "nothing to measure false stops on"),
        (None, [], "1 unlabelled"),
    ],
)
def test_bad_input_is_refused(saved, label, options, cause):
    done = supervisor("calibrate", saved(reply(label, 1)), *options)
    assert (done.exit_code, done.stdout) == (2, "")
    assert cause in done.stderr
