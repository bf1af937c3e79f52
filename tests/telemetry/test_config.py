"""Faults in `[[webhooks]]` and `[otel]`."""

import sys

import pytest

from supervisor import ConfigError, Supervisor
from supervisor._config.loading import load_config
from supervisor.otel import instrument
from tests.telemetry.kit import CONFIG

HOOK = '[[webhooks]]\nurl = "https://example.com/hush"\n'
BAD = [
    ('[webhooks]\nurl = "https://example.com/hush"', "webhooks: not an array of tables"),
    ("[[webhooks]]", "webhooks[0].url: missing"),
    (HOOK + '[[webhooks]]\nurl = "example.com/hush"', "webhooks[1].url: not an HTTP address"),
    ('[[webhooks]]\nurl = "http://example.com:hush"', "url: not an HTTP address"),
    (HOOK + 'url_env = "BAD"', "url is given too"),
    ('[[webhooks]]\nurl_env = "https://example.com/hush"', "url_env: not a variable's name"),
    ('[[webhooks]]\nurl_env = "NOT_SET_HERE"', "NOT_SET_HERE is not set"),
    ('[[webhooks]]\nurl_env = "BAD"', "url_env: its value: not an HTTP address"),
    (HOOK + 'secret = "hush"', "name that in secret_env"),
    (HOOK + 'secret_env = "hush"', "that variable is not set"),
    (HOOK + 'secret_env = "BAD"', "is not base64"),
    (HOOK + 'format = "slak"', "did you mean 'slack'?"),
    (HOOK + 'events = ["escalate"]', "did you mean 'escalated'?"),
    (HOOK + 'actions = ["halted"]', "did you mean 'halt'?"),
    (HOOK + "agents = []", "agents: it is empty"),
    (HOOK + 'events = ["run_paused"]\nactions = ["halt"]', "events lists no intervention"),
    (HOOK + 'events = ["steered"]\nstatuses = ["failed"]', 'add "run_finished"'),
    (HOOK + 'dashboard_url = "http://example.com/?token=hush"', "dashboard_url: it has a query"),
    (HOOK + "timeout_seconds = 0", "above 0"),
    ('[otel]\nendpoint = "localhost:4318"', "otel.endpoint: not an HTTP address"),
    ("[otel]\ncontents = true", "did you mean 'content'?"),
    ("[otel]", "OTEL_EXPORTER_OTLP_PROTOCOL is grpc"),
]


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setenv("BAD", "whsec_hush!")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")

    def load(tables):
        (path := tmp_path / "agents.toml").write_text(CONFIG.format(url="http://example.com/v1") + tables)
        return load_config(path)

    return load


@pytest.mark.parametrize(("tables", "cause"), BAD)
def test_an_error_names_the_cause_and_quotes_no_secret(load, tables, cause):
    with pytest.raises(ConfigError) as error:
        load(tables)
    assert cause in str(error.value)
    assert "hush" not in str(error.value)


def test_a_config_does_not_show_its_addresses(load):
    assert "hush" not in repr(load(HOOK))


def test_a_missing_extra_is_named(load, monkeypatch):
    for module in ("opentelemetry.sdk.trace", "opentelemetry"):
        monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delitem(sys.modules, "supervisor._telemetry.spans", raising=False)
    for attempt in (lambda: load("[otel]"), lambda: instrument(Supervisor())):
        with pytest.raises(ConfigError, match=r'pip install "\.\[otel\]"'):
            attempt()


def test_the_environment_can_turn_tracing_off(load, monkeypatch):
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    assert load("[otel]").otel is None
