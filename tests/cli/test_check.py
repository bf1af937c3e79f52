import json
import os
import signal
import socket
import sqlite3
import sys
from contextlib import closing

import pytest

from supervisor._cli.check import checks
from supervisor._journal import owners, sqlite_file
from supervisor._journal.location import open_store
from tests.cli.checking import agent, check, provider
from tests.servers import Raw, Reply, serve, serve_in_thread
from tests.tools import mcp_support

pytestmark = pytest.mark.anyio

KEY = "sk-secret-0123456789abcdef"
NOT_FOUND = Raw(404, {"error": {"message": "Not found"}})
CODE = '''
import pathlib
print("imported")

def look(path: str, lines: int = 10) -> str:
    """Look at a file."""
    pathlib.Path(__file__).with_name("called").touch()

def untyped(x: "Missing"): ...
def pid() -> int: ...
'''


@pytest.fixture(autouse=True)
def isolated(monkeypatch):
    for name in ("SUPERVISOR_TOKEN", "SUPERVISOR_READ_TOKEN", "UNSET"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("MINE", KEY)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("checked", None)


@pytest.fixture
def down():
    """An address that refuses connections, and that no other test can take."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture
async def server():
    async with serve("OK") as server:
        yield server


@pytest.fixture
def small(server):
    return provider(f"{server.url}/v1")


def models(*names):
    return Raw(200, {"data": [{"id": name} for name in names]})


def test_the_command_prints_a_line_for_each_part_and_exits_by_the_worst(command, tmp_path):
    (tmp_path / "checked.py").write_text(CODE)
    hostile = Raw(401, {"error": {"message": f"\x1b[2J{KEY} is wrong\nok    forged"}})
    with serve_in_thread("OK", hostile) as server:
        config = provider(f"{server.url}/v1", more='api_key_env = "MINE"') + agent('tools = ["checked:look"]')
        (tmp_path / "a.toml").write_text(config)
        passing, failing = command("check", "a.toml"), command("check", "a.toml")
    address = server.url.removeprefix("http://")
    assert passing == (
        0,
        f"ok    providers.small    small answered at {address}, and accepts tools\n"
        "ok    tool checked:look  imported, and the model sees look(path, lines)\n"
        "ok    agents.fixer       its settings are valid, and it has 1 tool\n"
        f"ok    journal            {tmp_path / 'runs.db'} will be created on first use\n"
        "4 checks passed.\n",
        "imported\nnote: each provider gets one short request, which may cost a few tokens\n",
    )
    code, out, _ = failing
    assert (code, out.count("\n"), out.splitlines()[-1]) == (1, 5, "1 of 4 checks failed.")
    assert "the key in MINE was refused" in out
    assert KEY not in out
    assert "\x1b" not in out
    assert not {"called", "runs.db"} & {path.name for path in tmp_path.iterdir()}


def test_the_lines_of_a_config_such_as_those_in_configs_are_aligned(command, tmp_path):
    (tmp_path / "calendar_tools.py").write_text("def days_between(): ...")
    config = '[agents.idle]\nmain = "anyio:sleep"\ntools = ["calendar_tools:days_between"]'
    (tmp_path / "a.toml").write_text(config)
    tool, idle, *_ = command("check", "a.toml")[1].splitlines()
    assert tool.index("imported") == idle.index("its settings")


def test_a_file_that_cannot_be_read_exits_with_2(command, tmp_path):
    (tmp_path / "a.toml").write_text("[providers")
    code, out, err = command("check", "a.toml")
    assert (code, out) == (2, "")
    assert err.startswith("error: a.toml: not valid TOML")


def test_ctrl_c_ends_the_command_and_its_mcp_server(spawn, tmp_path):
    silent = "import os, sys; print(os.getpid(), file=open('started', 'w'), flush=True); sys.stdin.read()"
    os.mkfifo(tmp_path / "started")
    config = f"[mcp.silent]\ncommand = {json.dumps([sys.executable, '-c', silent])}\n"
    (tmp_path / "a.toml").write_text(config + '[agents.idle]\nmain = "anyio:sleep"\nmcp = ["silent"]')
    process = spawn("check", "a.toml")
    with (tmp_path / "started").open() as started:
        pid = started.readline().strip()
    process.send_signal(signal.SIGINT)
    assert (*process.communicate(), process.returncode) == ("", "", 1)
    assert not mcp_support.alive(pid)


@pytest.mark.parametrize("kind", ["openai", "responses", "anthropic", "ollama", "completions"])
async def test_a_provider_gets_one_request_with_its_options_and_is_left_at_the_first_token(tmp_path, kind):
    async with serve(Reply("OK", loop="and on ")) as server:
        config = provider(f"{server.url}/v1", kind=kind, more="options = { top_p = 0.25 }")
        lines = await check(tmp_path, config + agent())
        [request] = server.requests
        await request.ended.wait()
    assert lines["providers.small"].startswith("ok small answered")
    assert b'"top_p":0.25' in request.raw
    assert "tools" not in request.body
    assert request.disconnected_at


@pytest.mark.parametrize(
    ("reply", "listing", "fix"),
    [
        (Raw(401, {"error": "No key"}), None, "wants a key; export one, and name its variable"),
        (NOT_FOUND, models("big", "smal"), "no model 'small'; set model to one of: smal, big"),
        (NOT_FOUND, models(), "load one, since it lists none"),
        (NOT_FOUND, models(*map(str, range(100))), "and 88 more"),
        (NOT_FOUND, models("small"), "try another kind"),
        (NOT_FOUND, Raw(200, {"data": [7]}), "see that base_url, kind and model"),
        (Raw(429, {"error": {"code": "insufficient_quota"}}), None, "add credit"),
        (Raw(429, {"error": "Slow down"}), None, "try again later"),
        (Raw(503, {"error": "Loading model"}), None, "still starting"),
        (Raw(400, {"error": "small does not support tools"}), None, "choose a model that can call tools"),
        (Raw(400, {"error": "top_k is unknown"}), models("small"), "correct the model or its options"),
        (Raw(200, "<html><title>Chat</title>", {"content-type": "text/html"}), None, "base_url"),
        (Raw(308, "", {"location": "/elsewhere"}), None, "point base_url at /elsewhere"),
        (Raw(0), None, "start the server, or correct base_url"),
    ],
)
async def test_each_fault_of_a_provider_has_its_fix(tmp_path, reply, listing, fix):
    async with serve(reply) as server:
        server.routes["/v1/models"] = listing
        line = (await check(tmp_path, provider(f"{server.url}/v1") + agent()))["providers.small"]
    assert line.startswith("FAIL")
    assert fix in line


@pytest.mark.parametrize(
    ("kind", "path", "listed_at", "fix"),
    [
        ("openai", "/api", "/api/v1", "set base_url to {}/api/v1"),
        ("openai", "/v1/v1", "/v1", "set base_url to {}/v1"),
        ("ollama", "", "/v1", 'set kind to "openai", and base_url to {}/v1'),
    ],
)
async def test_a_wrong_base_url_gets_the_right_one(tmp_path, kind, path, listed_at, fix):
    async with serve(NOT_FOUND) as server:
        server.routes[f"{listed_at}/models"] = models("small")
        lines = await check(tmp_path, provider(server.url + path, kind=kind) + agent())
    assert lines["providers.small"].endswith(fix.format(server.url))


async def test_a_fallback_of_an_agent_with_tools_is_tried_with_a_tool(tmp_path, server):
    url = f"{server.url}/v1"
    config = provider(url, more='fallbacks = ["big"]') + provider(url, "big", model="big")
    await check(tmp_path, config + provider(url, "idle", model="idle") + agent('workspace = "."'))
    offered = {request.body["model"]: "tools" in request.body for request in server.requests}
    assert offered == {"small": True, "big": True, "idle": False}


async def test_a_silent_server_fails_at_the_time_limit(tmp_path):
    async with serve(Reply("never", fault="stall")) as server:
        lines = await check(tmp_path, provider(f"{server.url}/v1") + agent(), seconds=0.01)
    assert lines["providers.small"].startswith("FAIL no answer in 0.01 s")


async def test_an_import_that_hangs_is_interrupted(tmp_path, down, monkeypatch):
    monkeypatch.setattr(checks, "_SHORTEST_LOAD_SECONDS", 30)
    (tmp_path / "checked.py").write_text(
        "import signal\nassert signal.getitimer(signal.ITIMER_REAL)[0]\nsignal.raise_signal(signal.SIGALRM)"
    )
    handler = signal.getsignal(signal.SIGALRM)
    lines = await check(tmp_path, provider(down) + agent('tools = ["checked:look"]'), seconds=30)
    assert "line 3 (TimeoutError: it was still loading after 30 s)" in lines["tool checked:look"]
    assert signal.getsignal(signal.SIGALRM) is handler


async def test_every_fault_is_reported_and_not_only_the_first(tmp_path, small, down, monkeypatch):
    monkeypatch.setenv("OTHER_TOKEN", "a-token-of-another-service")
    (tmp_path / "checked.py").write_text(CODE)
    (tmp_path / "leaky.py").write_text("import os\nraise ValueError(os.environ['OTHER_TOKEN'])")
    config = f"""
        retain = "soon"
        {small}
        {provider(down, "down", "ollama")}
        {provider(down, "keyless", more='api_key_env = "UNSET"')}
        {agent('tools = ["checked:look", "checked:loko", "checked:untyped", "leaky:f", "leaky:g"]')}
        {agent('workspace = "nowhere"', "second")}
        mcp = ["gone", "away"]
        {agent('main = "checked:nothing"', "third")}
        [mcp.gone]
        command = ["no-such-program"]
        [mcp.away]
        url = "{down}/mcp"
        [policy]
        halt_aftr = 3
        [gateway.keys.ann]
        token_env = "UNSET"
        [gateway.keys.bob]
        token_file = "nothing"
        [[webhooks]]
        url = "{down}/hook"
        [[webhooks]]
        url_env = "UNSET"
        [otel]
        endpoint = "{down}"
    """
    lines = await check(tmp_path, config)
    expected = {
        "policy": "did you mean 'halt_after'?",
        "retain": "soon",
        "providers.down": "start it with `ollama serve`",
        "providers.keyless": "api_key_env: UNSET is not set",
        "mcp.gone": "check command",
        "mcp.away": "start it, or correct its url",
        "tool checked:loko": "did you mean 'look'?",
        "tool checked:untyped": "cannot be resolved",
        "tool leaky:f": "ValueError: [hidden]",
        "agents.second.workspace": "there is no folder",
        "agents.third": "there is no 'nothing'",
        "gateway.keys.ann": "UNSET is not set",
        "gateway.keys.bob": "no such file",
        "webhooks[0]": "cannot be reached",
        "webhooks[1]": "FAIL url_env: UNSET is not set",
        "otel": "cannot be reached",
    }
    assert [subject for subject, line in lines.items() if line.startswith("FAIL")] == list(expected)
    assert {subject: lines[subject] for subject, fix in expected.items() if fix not in lines[subject]} == {}
    assert lines["providers.small"].startswith("ok")
    assert lines["agents.fixer"].startswith("skip")
    assert lines["tool leaky:g"].startswith("skip")


@pytest.mark.parametrize(
    ("more", "subject", "cause"),
    [
        ("stop = { cost = 1 }", "config", "price"),
        ("[tools.lok]\npoll = true", "agents", "no agent has a tool named 'lok'"),
        ('agents = ["fixer"]', "agents", "circular"),
        ('checklist = [{ command = "no-such-program -q" }]', "agents.fixer", "no-such-program, which is not"),
    ],
)
async def test_a_fault_between_tables_is_found(tmp_path, small, more, subject, cause):
    line = (await check(tmp_path, small + agent(more)))[subject]
    assert line.startswith("FAIL")
    assert cause in line


async def test_a_file_with_only_a_policy_passes_and_an_empty_one_does_not(tmp_path):
    assert (await check(tmp_path, "[policy]\nhalt_after = 6"))["policy"].startswith("ok")
    assert (await check(tmp_path, ""))["config"].startswith("FAIL agents: there are none")


async def test_an_mcp_server_is_started_once_and_listed_and_ended(tmp_path, small):
    (tmp_path / "checked.py").write_text(CODE)
    servers = f"[mcp.files]\ncommand = {json.dumps(mcp_support.command(tmp_path))}\nonly = ['pid', 'hold']\n"
    agents = agent('mcp = ["files"]') + agent('mcp = ["files"]\ntools = ["checked:pid"]', "clashing")
    lines = await check(tmp_path, small + servers + agents)
    assert lines["mcp.files"] == "ok it answered, and has 2 tools: hold, pid"
    assert lines["agents.fixer"].endswith("it has 2 tools")
    assert lines["agents.clashing"].startswith("FAIL tools: two are named 'pid'")
    [pid] = mcp_support.lines(tmp_path / "starts")
    assert not mcp_support.alive(pid)
    assert not (tmp_path / "calls").exists()


async def test_an_agent_is_skipped_if_its_server_failed(tmp_path, small):
    config = small + '[mcp.gone]\ncommand = ["no-such-program"]\n' + agent('mcp = ["gone"]')
    assert (await check(tmp_path, config))["agents.fixer"] == "skip not tried, since mcp.gone failed"


async def test_a_server_that_no_agent_uses_is_not_started_and_does_not_fail(tmp_path, small):
    lines = await check(tmp_path, small + '[mcp.gone]\ncommand = ["no-such-program"]\n' + agent())
    assert lines["mcp.gone"].startswith("warn no agent uses it")
    assert lines["agents.fixer"].startswith("ok")


async def test_a_misspelt_setting_of_a_tool_is_found_in_a_config_with_no_agents(tmp_path, small):
    lines = await check(tmp_path, small + "[gateway]\nport = 0\n[tools.wait]\npol = true")
    assert lines["tools.wait"] == "FAIL pol: unknown key; did you mean 'poll'?"


async def test_a_config_that_only_serve_accepts_has_a_warning(tmp_path, small):
    config = small + agent() + "[gateway]\nport = 0\n"
    assert "config" not in await check(tmp_path, config)
    line = (await check(tmp_path, config + '[policy.signature]\npoll_tools = ["wait"]'))["config"]
    assert line.startswith("warn `serve` accepts it, but `run` does not: policy.signature.poll_tools")


async def test_a_secret_is_hidden_where_a_long_error_is_cut(tmp_path, small, monkeypatch):
    monkeypatch.setenv("OTHER_KEY", KEY)
    (tmp_path / "leaky.py").write_text("import os\nraise ValueError('x' * 280 + os.environ['OTHER_KEY'])")
    line = (await check(tmp_path, small + agent('tools = ["leaky:f"]')))["tool leaky:f"]
    assert "x[hidden] [... 6 more characters]" in line


def of_format(path, version):
    with closing(sqlite3.connect(path)) as db:
        for statements in sqlite_file.MIGRATIONS[:version]:
            db.executescript(";".join(statements))
        db.execute(f"PRAGMA application_id = {sqlite_file.APPLICATION_ID}")
        db.execute(f"PRAGMA user_version = {version}")


def of_another_program(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("CREATE TABLE orders (id)")


@pytest.mark.parametrize(
    ("make", "status", "text"),
    [
        (lambda path: open_store(path).close(), "ok", "has the current format"),
        (lambda path: path.touch(), "ok", "its tables will be created"),
        (lambda path: of_format(path, 1), "warn", "has format 1; the first command that writes will upgrade"),
        (lambda path: of_format(path, 99), "FAIL", "upgrade loop-supervisor"),
        (of_another_program, "FAIL", "another program's database"),
        (lambda path: path.write_text("words " * 100), "FAIL", "damaged or is not a journal"),
    ],
)
async def test_a_journal_is_judged_and_left_as_it_was(tmp_path, small, make, status, text):
    make(tmp_path / "runs.db")
    before = {path: path.read_bytes() for path in tmp_path.glob("runs.db*")}
    line = (await check(tmp_path, small + agent()))["journal"]
    assert line.startswith(status)
    assert text in line
    assert {path: path.read_bytes() for path in tmp_path.glob("runs.db*")} == before


async def test_an_older_journal_that_is_in_use_fails(tmp_path, small):
    of_format(path := tmp_path / "runs.db", 1)
    with closing(owners.Owner(path)):
        assert "an older release is using it" in (await check(tmp_path, small + agent()))["journal"]


async def test_a_read_only_journal_fails_and_gets_no_files_beside_it(tmp_path, small, monkeypatch):
    open_store(path := tmp_path / "runs.db").close()
    path.chmod(0o444)
    if os.geteuid() == 0:  # Root may write to any file.
        monkeypatch.setattr(os, "access", lambda given, mode: given != path)
    assert "is not writable" in (await check(tmp_path, small + agent()))["journal"]
    assert list(tmp_path.glob("runs.db*")) == [path]


async def test_a_journal_that_cannot_be_made_fails(tmp_path, small):
    lines = await check(tmp_path, 'journal = "agents.toml/runs.db"\n' + small + agent())
    assert lines["journal"].startswith("FAIL no file can be made in")


async def test_a_missing_extra_is_named(tmp_path, small, down, monkeypatch):
    monkeypatch.setitem(sys.modules, "supervisor._journal.postgres", None)
    journal = f'journal = "postgresql://{down.removeprefix("http://")}/runs"\n'
    assert '".[postgres]"' in (await check(tmp_path, journal + small + agent()))["journal"]


async def test_the_gateway_needs_a_token_beyond_loopback_and_warns_of_a_port_in_use(tmp_path, small, server):
    free = await check(tmp_path, small + '[gateway]\nport = 0\ntoken_env = "MINE"')
    assert free["gateway"] == "ok it can listen on 127.0.0.1 port 0, and accepts 1 token"
    taken = await check(tmp_path, small + f"[gateway]\nport = {server.url.rpartition(':')[2]}")
    assert taken["gateway"].startswith("warn")
    public = await check(tmp_path, small + '[gateway]\nport = 0\nhost = "0.0.0.0"')
    assert public["gateway"].endswith("needs a token; set SUPERVISOR_TOKEN")


@pytest.mark.parametrize(
    ("route", "answer", "start"),
    [
        ("/api/models", models("a", "b"), "ok"),
        ("/api/models", Raw(401, {"error": "No key"}), "ok"),
        ("/api/v1/models", models("a"), "FAIL the API is not at this address"),
        ("/api/models", NOT_FOUND, "warn"),
    ],
)
async def test_an_upstream_is_only_asked_for_its_models(tmp_path, server, route, answer, start):
    server.routes[route] = answer
    lines = await check(tmp_path, f'[gateway]\nport = 0\nupstream = "{server.url}/api"')
    assert lines["gateway.upstream"].startswith(start)
    assert all(request.path.endswith("/models") for request in server.requests)


async def test_a_webhook_is_sent_nothing(tmp_path, small, server):
    lines = await check(tmp_path, small + agent() + f'[[webhooks]]\nurl = "{server.url}/hook"')
    assert lines["webhooks[0]"] == "ok its host accepts connections; nothing was sent"
    assert [request.path for request in server.requests] == ["/v1/chat/completions"]
