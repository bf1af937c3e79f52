"""`supervisor hook install`, `uninstall` and `status`, in a fresh HOME."""

import json
import shlex

import pytest
from typer.testing import CliRunner

from supervisor._cli.app import app
from supervisor._hooks import status

USER_FILES = {
    "claude": ".claude/settings.json",
    "codex": ".codex/hooks.json",
    "gemini": ".gemini/settings.json",
    "qwen": ".qwen/settings.json",
    "opencode": ".config/opencode/plugins/loop-supervisor.js",
}
MOVING = ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME", "QWEN_HOME", "OPENCODE_CONFIG_DIR")
THEIRS = {"matcher": "Bash", "hooks": [{"type": "command", "command": "./lint.sh"}]}
SETTINGS = {"name": "Zoë", "hooks": {"PreToolUse": [THEIRS], "Notification": []}, "limit": 1.50, "env": {}}
TEXT = json.dumps(SETTINGS, indent=4, ensure_ascii=False)


@pytest.fixture
def home(tmp_path, monkeypatch):
    (home := tmp_path / "Zoë's home").mkdir()
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("HOME", str(home))
    for name in (*MOVING, "XDG_CONFIG_HOME", "XDG_STATE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(status, "import_fault", lambda _: None)  # It starts a process, which others test.
    return home


@pytest.fixture
def settings(home):
    (home / ".claude").mkdir()
    return home / USER_FILES["claude"]


def hook(*arguments, expect=0):
    done = CliRunner().invoke(app, ["hook", *arguments])
    assert done.exit_code == expect, (done.output, done.exception)
    return done.output


@pytest.mark.parametrize("cli", USER_FILES)
def test_install_says_what_it_changes_can_be_run_twice_and_is_undone(home, cli):
    path = home / USER_FILES[cli]
    assert str(path) in hook("install", cli)
    written = path.read_bytes()
    assert ("nothing was changed" in hook("install", cli), path.read_bytes()) == (True, written)
    assert f"{cli} (user): installed, enforcing" in hook("status")
    assert "Updated" in hook("install", cli, "--observe-only")
    assert f"{cli} (user): installed, observing only" in hook("status")
    assert len(path.read_bytes().splitlines()) == len(written.splitlines())
    hook("uninstall", cli)
    assert (path.exists(), hook("status").count("not installed")) == (False, 5)
    assert "nothing was changed" in hook("uninstall", cli)


@pytest.mark.parametrize("cli", USER_FILES)
def test_a_project_gets_its_own_file_and_is_left_as_it_was(home, cli):
    hook("install", cli, "--project")
    assert not (home / USER_FILES[cli]).exists()
    assert f"{cli} (project): installed" in hook("status")
    hook("uninstall", cli, "--project")
    assert list((home.parent / "work").iterdir()) == []


@pytest.mark.parametrize(
    "original",
    [
        TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        json.dumps(SETTINGS, separators=(",", ":")).encode(),
        b'{"hooks": {"PreToolUse": []}, "odd": "\\ud800"}',
        b'{"hooks": {}}',
        b"{}\n",
        b"",
    ],
)
def test_other_settings_are_kept_and_uninstall_gives_back_the_very_bytes(settings, original):
    settings.write_bytes(original)
    settings.chmod(0o640)
    hook("install", "claude")
    hook("install", "claude", "--observe-only")
    before, after = json.loads(original or "{}"), json.loads(settings.read_text(encoding="utf-8"))
    assert after | {"hooks": None} == before | {"hooks": None}
    *others, ours = after["hooks"]["PreToolUse"]
    assert (others, ours["hooks"][0]["type"]) == (before.get("hooks", {}).get("PreToolUse", []), "command")
    hook("uninstall", "claude")
    assert (settings.read_bytes(), settings.stat().st_mode & 0o777) == (original, 0o640)


def test_what_was_changed_since_the_install_is_kept(settings):
    settings.write_text(TEXT)
    hook("install", "claude")
    edited = json.loads(settings.read_text()) | {"model": "opus"}
    edited["hooks"]["SessionEnd"][0]["hooks"] += THEIRS["hooks"]
    settings.write_text(json.dumps(edited, indent="\t"))
    hook("uninstall", "claude")
    hooks = SETTINGS["hooks"] | {"SessionEnd": [{"hooks": THEIRS["hooks"]}]}
    assert json.loads(settings.read_text()) == SETTINGS | {"model": "opus", "hooks": hooks}
    assert '\n\t"name"' in settings.read_text()


def test_a_link_stays_a_link(settings, home):
    (target := home / "dotfiles.json").write_text(TEXT)
    settings.symlink_to(target)
    hook("install", "claude")
    assert (settings.is_symlink(), "SessionEnd" in target.read_text()) == (True, True)
    hook("uninstall", "claude")
    assert (settings.is_symlink(), target.read_text()) == (True, TEXT)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"a":\n}', "line 2 is not valid JSON"),
        (b'{\n// mine\n"a": 1}', "line 2 has a comment"),
        (b'{"a": 1, "a": 2}', "the key 'a' twice"),
        (b'{"a": NaN}', "not valid JSON"),
        (b'{"a": "\xe9"}', "not UTF-8 text"),
        (b"[]", "does not hold a JSON object"),
        (b'{"hooks": []}', '"hooks" is not an object'),
        (b'{"hooks": {"PreToolUse": {}}}', '"hooks.PreToolUse" is not a list'),
    ],
)
def test_settings_that_cannot_be_parsed_are_left_alone(settings, content, cause):
    settings.write_bytes(content)
    said = hook("install", "claude", expect=2)
    assert (f"{settings} was left alone" in said, cause in said, settings.read_bytes()) == (
        True,
        True,
        content,
    )


def test_a_file_that_is_read_only_or_not_ours_is_left_alone(settings, home):
    settings.write_text(TEXT)
    settings.chmod(0o444)
    assert "read-only" in hook("install", "claude", expect=2)
    (plugin := home / USER_FILES["opencode"]).parent.mkdir(parents=True)
    plugin.write_text("export {}")
    assert "not our plugin" in hook("install", "opencode", expect=2)
    hook("uninstall", "opencode")
    assert (settings.read_text(), plugin.read_text()) == (TEXT, "export {}")


@pytest.mark.parametrize(("cli", "variable"), list(zip(USER_FILES, MOVING, strict=True)))
def test_a_moved_folder_is_used(home, monkeypatch, cli, variable):
    monkeypatch.setenv(variable, str(home / "moved"))
    hook("install", cli)
    assert len([path for path in (home / "moved").rglob("*") if path.is_file()]) == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["cluade"], "did you mean 'claude'"),
        (["claude", "--config", "gone.toml"], "no such file"),
        (["claude", "--preset", "cod"], "did you mean 'code'"),
    ],
)
def test_bad_options_change_nothing(home, arguments, cause):
    assert cause in hook("install", *arguments, expect=2)
    assert list(home.iterdir()) == []


def test_paths_are_quoted_and_the_timeout_is_in_the_clis_own_unit(home):
    hook("install", "gemini")
    [entry] = json.loads((home / USER_FILES["gemini"]).read_text())["hooks"]["BeforeTool"][0]["hooks"]
    assert f"state={home}/.local/state/loop-supervisor" in shlex.split(entry["command"])
    assert entry["timeout"] == 10_000


def test_status_shows_settings_that_keep_the_hook_from_running(settings):
    hook("install", "claude")
    edited = json.loads(settings.read_text()) | {"disableAllHooks": True}
    del edited["hooks"]["PostToolUse"]
    settings.write_text(json.dumps(edited))
    said = hook("status", expect=1)
    assert all(part in said for part in ("NOT GUARDING", "no hook on PostToolUse", "switches all hooks off"))


def test_status_follows_the_config_and_the_projects_settings(settings, home):
    (work := home.parent / "work/.claude").mkdir()
    (home / "my.toml").write_text("[policy]\nobserve_only = true\n")
    hook("install", "claude", "--config", str(home / "my.toml"))
    assert "installed, observing only" in hook("status")
    (work / "settings.json").write_text('{"disableAllHooks": true}')
    assert "NOT GUARDING" in hook("status", expect=1)
    settings.write_text(f"// mine\n{settings.read_text()}")
    assert "line 1 has a comment" in hook("status", expect=1)
    assert "delete each entry" in hook("uninstall", "claude", expect=2)


def test_a_folder_that_was_there_stays(settings):
    hook("install", "claude")
    hook("uninstall", "claude")
    assert list(settings.parent.iterdir()) == []


def test_status_runs_no_program_that_a_project_names(home, monkeypatch):
    monkeypatch.setattr("sys.executable", "/bin/sh")
    hook("install", "claude", "--project")
    monkeypatch.setattr("sys.executable", "/bin/true")
    monkeypatch.setattr(status, "import_fault", pytest.fail)
    assert "claude (project): installed" in hook("status")
