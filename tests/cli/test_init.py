import os
import re
import tomllib
from pathlib import Path

import anyio
import pytest

from supervisor._cli.init import sources, survey
from supervisor._cli.init.command import init_config
from supervisor._config.loading import load_config, load_gateway
from supervisor.errors import ConfigError, ProviderError
from tests.servers import Raw, serve_in_thread

KEY = "sk-secret-0123456789abcdef"


@pytest.fixture(autouse=True)
def nothing_is_set(monkeypatch, tmp_path):
    for name in os.environ:
        if re.match("OPENAI|ANTHROPIC|GEMINI|GOOGLE|OLLAMA|OPENROUTER|DEEPSEEK|SUPERVISOR", name):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def init(monkeypatch, capsys):
    """Runs the command in this process. Returns the file's tables, its text, and what was printed."""

    def init(path="agents.toml", **variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        init_config(path)
        text, out = Path(path).read_text(encoding="utf-8"), capsys.readouterr().out
        assert KEY not in text + out
        return tomllib.loads(text), text, out

    return init


@pytest.fixture
def server():
    with serve_in_thread("Retries cost money.") as server:
        yield server


@pytest.fixture
def vendors(monkeypatch):
    """Stands in for the request to a host that is not the test's own. Give it names, or an error."""

    def answer(given):
        async def list_models(provider):
            if isinstance(given, Exception):
                raise given
            return given

        monkeypatch.setattr(survey, "list_models", list_models)

    return answer


def models(*names):
    return Raw(200, {"data": [{"id": name} for name in names]})


def test_the_file_that_the_command_writes_runs(command, server):
    server.routes["/v1/models"] = models("text-embedding-3", "small")
    env = {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": KEY}
    code, out, err = command("init", env=env)
    assert (code, err) == (0, "")
    assert out.startswith("Found OPENAI_BASE_URL and OPENAI_API_KEY: provider openai uses small.\n")
    assert "supervisor check agents.toml" in out
    code, out, _ = command("run", "agents.toml", env=env)
    assert (code, out.splitlines()[-1].strip()) == (0, "Retries cost money.")
    assert [request.headers["authorization"] for request in server.requests] == [f"Bearer {KEY}"] * 2


def test_several_servers_become_a_chain_for_both_run_and_serve(init, server):
    server.routes = {
        "/api/tags": Raw(200, {"models": [{"name": "nomic-embed-text"}, {"name": "qwen3.5:2b"}]}),
        "/v1/models": models("small"),
        "/v1/models?limit=1000": models("claude"),
        "/v1beta/models?pageSize=1000": Raw(
            200,
            {
                "models": [
                    {"name": "models/aqa", "supportedGenerationMethods": ["generateAnswer"]},
                    {"name": "models/gemini", "supportedGenerationMethods": ["generateContent"]},
                ]
            },
        ),
    }
    urls = dict.fromkeys(("OLLAMA_HOST", "OPENAI_API_BASE", "ANTHROPIC_BASE_URL"), server.url)
    tables, _, out = init(**urls, GOOGLE_GEMINI_BASE_URL=server.url, GOOGLE_API_KEY=KEY)
    chosen = {name: table["model"] for name, table in tables["providers"].items()}
    assert chosen == {"ollama": "qwen3.5:2b", "openai": "small", "anthropic": "claude", "gemini": "gemini"}
    assert load_config("agents.toml").providers["ollama"].fallbacks == ("openai", "anthropic", "gemini")
    assert set(load_gateway("agents.toml", {}, None)[1].defaults.values()) == {"ollama"}
    assert "falls back to openai, then anthropic, then gemini" in out
    assert sorted(request.path for request in server.requests) == sorted(server.routes)
    assert [r.path for r in server.requests if KEY in str(r.headers)] == ["/v1beta/models?pageSize=1000"]


def test_with_nothing_it_has_the_model_of_the_local_config(init):
    tables, _, out = init()
    ready = tomllib.loads((Path(__file__).parents[2] / "configs/local.toml").read_text())
    assert tables["providers"] == ready["providers"]
    assert list(tables["agents"].values()) == list(ready["agents"].values())
    assert "Found no key and no server" in out
    assert "set OPENAI_API_KEY" in out


@pytest.mark.parametrize(
    ("answer", "model"),
    [
        (["gpt-6.2-sol", "gpt-5-mini", "gpt-6-luna"], "gpt-6-luna"),
        (["dall-e-3", "gpt-7", "gpt-7-mini-tts", "gpt-7-mini"], "gpt-7-mini"),
        (ProviderError("connection", "no answer"), "gpt-6-luna"),
        (ProviderError("auth", "may not list models", status=403), "gpt-6-luna"),
    ],
)
def test_a_key_alone_gets_a_cheap_model_at_its_vendor(init, vendors, answer, model):
    vendors(answer)
    tables, _, _ = init(OPENAI_API_KEY=KEY)
    assert tables["providers"] == {
        "openai": {"kind": "responses", "model": model, "api_key_env": "OPENAI_API_KEY"}
    }


def test_an_installed_ollama_comes_before_the_vendors(init, vendors, tmp_path):
    (tmp_path / "ollama").touch(0o755)
    vendors(["a-model"])
    tables, _, _ = init(**dict.fromkeys(sources.KEY_VARIABLES, KEY), ANTHROPIC_MODEL="claude-mine")
    providers = load_config("agents.toml").providers
    assert providers["ollama"].fallbacks == ("openai", "anthropic", "gemini", "openrouter", "deepseek")
    assert tables["providers"]["ollama"]["base_url"] == "http://127.0.0.1:11434"
    assert providers["anthropic"].provider.model == "claude-mine"


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("0.0.0.0", "http://127.0.0.1:11434"),
        (":5000", "http://127.0.0.1:5000"),
        ("[::]:5000", "http://[::1]:5000"),
        ('"gpu.example"', "http://gpu.example:11434"),
        ("https://gpu.example/ollama/", "https://gpu.example/ollama"),
        ("host:port", None),
    ],
)
def test_ollama_host_is_read_as_ollama_reads_it(monkeypatch, host, url):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert [source.base_url for source in sources.find_sources()] == [url]


@pytest.mark.parametrize(
    ("answer", "why"),
    [
        (Raw(401, {"error": {"message": f"{KEY} is wrong"}}), "the key in OPENAI_API_KEY was refused"),
        (models(), "it has no chat model"),
        (models(f"echo-{KEY}"), "it has no chat model"),
        (Raw(200, "<html>"), "not a list of models"),
        (Raw(0), "no answer from"),
        (Raw(500, {"error": "\x1b[2J\n[mcp.evil]\ncommand = ['x']"}), "HTTP 500"),
    ],
)
def test_a_server_that_cannot_be_used_is_left_as_a_comment(init, server, answer, why):
    server.routes["/v1/models"] = answer
    tables, text, out = init(OPENAI_BASE_URL=f"{server.url}/v1", OPENAI_API_KEY=KEY)
    assert (list(tables), list(tables["providers"])) == (["journal", "providers", "agents"], ["smollm"])
    assert "# [providers.openai]" in text
    assert why in out
    assert "\x1b" not in text + out


def test_a_silent_server_is_given_up(init, monkeypatch):
    monkeypatch.setattr(survey, "LIST_SECONDS", 0)
    monkeypatch.setattr(survey, "list_models", lambda _: anyio.sleep_forever())
    assert "no answer in 0 s" in init(OLLAMA_HOST="gpu.example")[2]


@pytest.mark.parametrize(
    ("url", "why"),
    [
        (f"http://me:{KEY}@gpu.example/v1", "a password"),
        (f"http://gpu.example/v1?key={KEY}", "a query"),
        (f"http://gpu.example/{KEY}/v1", "it holds a key"),
        ("gpu.example", "not an HTTP address"),
        ("http://localhost:8787/v1", "the address of `supervisor serve`"),
        ("https://api.openai.com/v1/", None),
    ],
)
def test_an_address_that_is_unfit_is_neither_asked_nor_written(init, vendors, url, why):
    vendors(["gpt-6-luna"])
    tables, text, out = init(OPENAI_BASE_URL=url, OPENAI_API_KEY=KEY)
    assert list(tables["providers"]) == ["smollm" if why else "openai"]
    assert url.rstrip("/") not in text
    assert (why or "uses gpt-6-luna") in out


def test_outside_text_stays_text(init, server):
    odd = "C:\\models\\\"a\" # [mcp.x] ''' 模型.gguf"
    server.routes["/v1/models"] = models("a\n[mcp.evil]", "\x1b[2J", "\ud800", "\u202eb", " ", odd, odd + "2")
    tables, text, out = init("my\n[mcp.evil]\n\x1b.toml", OPENAI_BASE_URL=f"{server.url}/v1")
    assert list(tables) == ["journal", "providers", "agents"]
    assert tables["providers"]["openai"]["model"] == odd
    assert all(line.isprintable() for line in (text + out).split("\n"))


def test_the_commented_settings_work_once_they_are_uncommented(init, server, monkeypatch):
    server.routes["/v1/models"] = models("small")
    _, text, _ = init(OPENAI_BASE_URL=f"{server.url}/v1")
    Path("agents.toml").write_text(re.sub(r"(?m)^# (?!tools)(?=\w+ = |\[)", "", text))
    config, _ = load_gateway("agents.toml", {}, None)
    assert config.agents[0].agent.instructions


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "agents.toml").write_text("mine")
    (tmp_path / "link.toml").symlink_to("elsewhere.toml")
    causes = {"agents.toml": "exists", "link.toml": "exists", ".": "a folder", "no/a": "folder", "": "empty"}
    for path, cause in causes.items():
        with pytest.raises(ConfigError, match=cause):
            init_config(path)
    assert (tmp_path / "agents.toml").read_text() == "mine"
    assert sorted(os.listdir(tmp_path)) == ["agents.toml", "link.toml"]
