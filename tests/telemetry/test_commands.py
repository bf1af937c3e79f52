"""Webhooks, spans and metrics from real processes."""

import base64
import json
import re
import signal
import urllib.error
import urllib.request

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families
from standardwebhooks import Webhook, WebhookVerificationError

from tests.cli.harness import PATH, call, events, model_server, wait_for
from tests.runtime.kit import ANSWER
from tests.servers import Reply
from tests.telemetry import kit
from tests.telemetry.kit import CONFIG, HANG, LOOPING, refusing

SECRET = "whsec_" + base64.b64encode(b"0123456789abcdef0123456789abcdef").decode()
TOKEN = "token-0123456789abcdef"


def exported(collector):
    batches = [ExportTraceServiceRequest.FromString(post.body) for post in collector.posts]
    resources = [resource for batch in batches for resource in batch.resource_spans]
    services = {
        a.value.string_value for r in resources for a in r.resource.attributes if a.key == "service.name"
    }
    return services, [span for r in resources for scope in r.scope_spans for span in scope.spans]


def test_run_tells_each_receiver_and_keeps_the_secrets(run, receiver, project):
    signed, slack, collector = receiver(503, 200), receiver(), receiver()
    tables = f"""tools = ["mine:leak"]
[[webhooks]]
url = "{signed.url}"
secret_env = "HOOK_SECRET"
[[webhooks]]
url_env = "SLACK_URL"
format = "slack"
actions = ["escalate"]
statuses = ["completed"]
dashboard_url = "https://example.com/board/"
[otel]
"""
    code = (
        "import os\ndef leak() -> str:\n    return os.environ['SLACK_URL'] + ' ' + os.environ['HOOK_SECRET']"
    )
    env = {
        "HOOK_SECRET": SECRET,
        "SLACK_URL": slack.url,
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector.origin,
        "OTEL_EXPORTER_OTLP_HEADERS": "x-team=dogs",
        "OTEL_SERVICE_NAME": "kennel",
    }
    with model_server(LOOPING, LOOPING, call("leak"), ANSWER) as (url, _):
        status, out, err = run(CONFIG.format(url=url) + tables, "--json", code=code, env=env)
    assert (status, err) == (0, "")

    refused, *messages = [Webhook(SECRET).verify(post.body, post.headers) for post in signed.posts]
    ids = [post.headers["webhook-id"] for post in signed.posts]
    assert (refused, ids[0] == ids[1] != ids[2]) == (messages[0], True)
    assert [(m["type"], m["action"]) for m in messages] == [
        ("intervention", "abort"),
        ("intervention", "escalate"),
    ]
    assert [e for m in messages for e in m["events"]] == [e for e in events(out) if "intervention" in e]
    assert messages[0]["events"][0]["saved"]["method"] in messages[0]["text"]
    with pytest.raises(WebhookVerificationError):
        Webhook(SECRET).verify(signed.posts[0].body + b" ", signed.posts[0].headers)

    escalation, end = (message["text"] for message in slack.messages)
    assert "big takes over from small" in escalation
    assert re.search(r"\nsaved: up to [\d,]+ tokens and a cost of .*, had", messages[0]["text"])
    assert end.endswith(f"https://example.com/board/#/runs/{messages[0]['run']}")
    assert {post.path for post in slack.posts} == {kit.PATH}
    stored = b"".join(file.read_bytes() for file in project.glob("runs.db*") if file.is_file())
    assert (b"[hidden] [hidden]" in stored, kit.PATH.encode() in stored) == (True, False)

    services, spans = exported(collector)
    assert [span.name for span in spans] == [
        "chat big",
        "execute_tool leak",
        "chat big",
        "invoke_agent fixer",
    ]
    assert [event.name for event in spans[0].events].count("supervisor.loop_detected") == 2
    post = collector.posts[0]
    assert (services, post.path, post.headers["x-team"]) == ({"kennel"}, "/v1/traces", "dogs")
    assert ANSWER.encode() not in post.body


def test_dead_receivers_hold_up_no_agent_and_no_other_receiver(start, receiver):
    left = "6 messages not delivered yet, and kept in the journal for the next start"
    hung, collector, alive = receiver(HANG), receiver(HANG), receiver()
    with refusing() as nowhere, model_server(LOOPING) as (url, _):
        hooks = (hung.url, nowhere + kit.PATH, alive.url)
        tables = "".join(f'[[webhooks]]\nurl = "{hook}"\ntimeout_seconds = 300\n' for hook in hooks)
        process = start(CONFIG.format(url=url) + tables + f'[otel]\nendpoint = "{collector.origin}"')
        out, err = process.communicate()
    assert [m["action"] for m in alive.messages] == ["abort", "escalate", "abort", "abort", "abort", "halt"]
    assert (process.returncode, len(hung.posts), "secret" in out + err) == (1, 1, False)
    assert f"webhooks[0]: {left}: the 5 seconds allowed at exit ran out" in err
    assert f"webhooks[1]: {left}: connection refused" in err
    assert "otel: 2 of 2 spans not exported" in err


def test_the_last_events_are_sent_after_a_signal_and_a_resume(start, spawn, receiver):
    inbox, collector = receiver(), receiver()
    tables = f"""
[[webhooks]]
url = "{inbox.url}"
events = ["run_suspended", "run_finished"]
agents = ["fixer", "fixr"]
[otel]
endpoint = "{collector.origin}/v1/traces"
"""
    with model_server(Reply("Hm", fault="stall", at=1)) as (url, bodies):
        process = start(CONFIG.format(url=url) + tables)
        wait_for(lambda: len(bodies) == 1)
        process.terminate()
        assert "webhooks[0].agents: the config has no agent 'fixr'" in process.communicate()[1]
        process = spawn("resume", PATH)
        wait_for(lambda: len(bodies) == 2)
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert [(m["type"], m["events"][0].get("status")) for m in inbox.messages] == [
        ("run_suspended", None),
        ("run_finished", "cancelled"),
    ]
    services, spans = exported(collector)
    assert (services, [span.name for span in spans]) == ({"loop-supervisor"}, ["invoke_agent fixer"] * 2)


def test_serve_has_metrics_behind_its_token(spawn, project, receiver):
    inbox = receiver()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(route, body=None, token=TOKEN):
        headers = {"authorization": f"Bearer {token}", "content-type": "application/json"}
        headers["x-supervisor-run"] = "ann/1"
        request = urllib.request.Request(address + route, body and json.dumps(body).encode(), headers)
        with opener.open(request) as response:
            return response.read().decode()

    def samples():
        families = text_string_to_metric_families(ask("/metrics"))
        return {(s.name, *sorted(s.labels.values())): s.value for f in families for s in f.samples}

    with model_server(LOOPING, ANSWER) as (url, _):
        hook = f'[[webhooks]]\nurl = "{inbox.url}"\ndashboard_url = "http://example.com"'
        (project / "agents.toml").write_text(CONFIG.format(url=url) + hook)
        process = spawn("serve", PATH, "--port", "0", env={"SUPERVISOR_TOKEN": TOKEN})
        address = re.search(r"listening on (\S+)", process.stderr.readline())[1]
        ask("/v1/chat/completions", {"model": "small", "messages": [{"role": "user", "content": "Well?"}]})
        wait_for(lambda: samples()["supervisor_webhook_messages_total", "0", "delivered"])
        found = samples()
        with pytest.raises(urllib.error.HTTPError, match="401") as refusal:
            ask("/metrics", token="wrong")
        refusal.value.close()
        process.terminate()
        assert (process.communicate()[1], process.returncode) == ("", 0)
    assert found["supervisor_turns_total", "gateway", "small"] == 1
    assert [v for key, v in found.items() if key[0] == "supervisor_interventions_total"] == [1]
    assert "ann" not in str(found)
    assert [message["url"] for message in inbox.messages] == ["http://example.com/#/runs/ann%2F1"]
