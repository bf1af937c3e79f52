import subprocess
import sys

import pytest

from supervisor.errors import ConfigError
from supervisor.providers import Anthropic, Local, OpenAI

URL = "http://127.0.0.1:8080/v1"


@pytest.mark.parametrize("kind", [OpenAI, Anthropic])
@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("model", ""),
        ("model", 3),
        *(("base_url", v) for v in ("localhost:80", "ftp://a", "http://", "http://a:b", "http://a b", 3, "")),
        ("base_url", "http://me:SECRET@localhost"),
        ("api_key", "SECRET\nx: y"),
        ("api_key", 3),
        ("api_key_env", "sk-SECRET"),
        ("api_key_env", "gsk_SECRET0123456789abcdefghij"),
        ("api_key_env", "NO_SUCH_VARIABLE"),
        ("headers", ["a"]),
        ("headers", {"a b": "c"}),
        ("headers", {"a": "SECRET\r\n"}),
        ("headers", {"Content-Length": "1"}),
        ("options", "hot"),
        ("options", {"messages": []}),
        ("retry_options", {"seed": object()}),
        *(("stall_seconds", v) for v in (0, True, "1", float("nan"))),
        *(("max_concurrency", v) for v in (0, True, 1.5)),
    ],
)
def test_a_bad_setting_is_named_with_a_fix_and_no_secret(kind, key, value):
    with pytest.raises(ConfigError, match=rf"^{key}[\w.-]*: .+; .+") as caught:
        kind(**{"model": "m", "base_url": URL, key: value})
    assert "SECRET" not in str(caught.value)


@pytest.mark.parametrize(
    ("kind", "settings", "said"),
    [
        (OpenAI, {"dialect": "olama"}, "dialect: .*ollama"),
        (OpenAI, {"api_key": "a", "api_key_env": "B"}, "api_key_env: api_key is given too"),
        (Anthropic, {"max_tokens": 0}, "max_tokens: "),
        (Local, {"options": {"temprature": 1}}, "options.temprature: .*temperature"),
        (Local, {"retry_options": {"top_p": 2}}, "retry_options.top_p: "),
        (Local, {"dtype": "int3"}, "dtype: "),
    ],
)
def test_each_kind_checks_its_own_settings(kind, settings, said):
    with pytest.raises(ConfigError, match=said):
        kind("m", **settings)


@pytest.mark.parametrize(
    ("kind", "variable", "host"),
    [(OpenAI, "OPENAI_API_KEY", "api.openai.com"), (Anthropic, "ANTHROPIC_API_KEY", "api.anthropic.com")],
)
def test_the_vendors_variable_is_for_the_vendors_host_alone(kind, variable, host, monkeypatch):
    monkeypatch.delenv(variable, raising=False)
    with pytest.raises(ConfigError, match=f"set {variable}"):
        kind("m")
    monkeypatch.setenv(variable, "SECRET\n")
    for url in (None, f"https://{host}/v1"):
        assert kind("m", base_url=url)._endpoint.key == "SECRET"
    for url in (f"http://{host}", f"https://{host}.invalid", f"https://{host}:8443", URL):
        assert kind("m", base_url=url)._endpoint.key == ""


@pytest.mark.parametrize(
    ("url", "dialect"),
    [
        (None, "openai"),
        ("https://openrouter.ai/api/v1", "openrouter"),
        ("https://api.deepseek.com", "deepseek"),
        ("https://generativelanguage.googleapis.com/v1beta/openai/", "gemini"),
        ("http://localhost:11434/v1", "ollama"),
        (URL, "generic"),
    ],
)
def test_the_dialect_is_guessed_from_the_address(url, dialect):
    assert OpenAI("m", base_url=url, api_key="k").dialect == dialect


def test_retry_options_default_to_what_the_server_takes():
    assert OpenAI("m", base_url=URL).retry_options == {"temperature": 0.7, "frequency_penalty": 0.5}
    assert OpenAI("m", base_url=URL, retry_options={}).retry_options == {}
    assert Anthropic("m", base_url=URL).retry_options == {"temperature": 0.7}
    assert Anthropic("m", api_key="k").retry_options == {"temperature": None}


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ConfigError, match=r"\[local-light\].*\[local\]"):
        Local()


def test_making_providers_imports_nothing_heavy():
    code = f"""
import contextlib, sys
from supervisor.providers import Local, OpenAI
OpenAI("m", base_url="{URL}")
with contextlib.suppress(ValueError):
    Local()
print(sorted({{"aiohttp", "torch", "transformers"}} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
