import pytest

from supervisor.errors import ConfigError
from supervisor.providers import Local
from supervisor.providers._local import provider
from supervisor.providers._local.loading import is_installed
from supervisor.providers._local.progress import DownloadProgress, report


@pytest.fixture(autouse=True)
def progress_is_on(monkeypatch):
    monkeypatch.delenv("HF_HUB_DISABLE_PROGRESS_BARS", raising=False)


@pytest.mark.parametrize(
    ("total", "megabytes_by_second", "shown"),
    [
        (100, {0: 0, 0.2: 40, 0.4: 100, 20: 100}, ["0 of 100", "100 of 100"]),
        (100, {0: 0, 1: 5, 2: 10, 3: 15, 4: 30}, ["0 of 100", "10 of 100", "30 of 100"]),
        (100, {0: 0, 9: 1, 10: 2, 19: 3}, ["0 of 100", "2 of 100"]),
        (100, {0: 50, 10: 20, 11: 120}, ["50 of 100", "50 of 100", "100 of 100"]),
        (None, {0: 0, 5: 500, 10: 1500}, ["0", "1,500"]),
    ],
    ids=["fast", "by tenths", "slow", "two counts", "of unknown size"],
)
def test_a_download_is_reported_in_few_lines(total, megabytes_by_second, shown, capfd):
    progress = DownloadProgress("weights", clock=lambda: now)
    for now, megabytes in megabytes_by_second.items():  # noqa: B007
        progress.advance(megabytes * 10**6, total and total * 10**6)
    assert capfd.readouterr() == ("", "".join(f"Downloading weights: {each} MB\n" for each in shown))


def test_a_report_holds_no_control_codes(capfd):
    report("a\x1b[2J\nb")
    assert capfd.readouterr().err == "a?[2J?b\n"


def test_reports_can_be_turned_off(monkeypatch, capfd):
    monkeypatch.setenv("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    report("Loading")
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("key", "light", "heavy"), [("device", "cpu", "cuda"), ("dtype", "float32", "bfloat16")]
)
def test_a_setting_that_needs_pytorch_says_so(key, light, heavy, monkeypatch):
    monkeypatch.setattr(provider, "is_installed", lambda name: name != "torch")
    Local(**{key: light})
    with pytest.raises(ConfigError, match=rf"{key}: '{heavy}' needs PyTorch; .*\[local\]"):
        Local(**{key: heavy})


def test_a_plain_folder_is_not_an_installed_package(tmp_path, monkeypatch):
    (tmp_path / "plain_folder").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    assert [is_installed(name) for name in ("numpy", "plain_folder", "absent")] == [True, False, False]
