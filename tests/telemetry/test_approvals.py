"""What webhooks, metrics and spans say of a run that waits for approval."""

import json
import shlex
import time
from functools import partial

import aiohttp
import anyio
import pytest

from supervisor import Agent
from supervisor._telemetry.metrics import Metrics
from supervisor._telemetry.payloads import render
from supervisor._telemetry.webhook import Webhook
from supervisor.messages import ToolCall
from supervisor.testing import Reply, Scripted, call
from tests import servers
from tests.operations.bank import BANK, respond
from tests.operations.kit import Api, process
from tests.operations.kit import command as run_command
from tests.operations.test_approvals import Database, asked
from tests.runtime.kit import ANSWER, supervising
from tests.telemetry.kit import receiving
from tests.telemetry.test_metrics import total
from tests.telemetry.test_spans import traced

pytestmark = pytest.mark.anyio

CONFIG = """
[providers.model]
kind = "openai"
base_url = "{url}/v1"
model = "model"

[agents.clerk]
provider = "model"
task = "Pay the bill"
tools = ["bank:pay"]

[[webhooks]]
url = "{plain}"

[[webhooks]]
url = "{slack}"
format = "slack"
dashboard_url = "https://example.com/board"
"""


@pytest.mark.parametrize("command", ["serve", "run"])
async def test_a_webhook_announces_a_request_by_default_with_a_link(tmp_path, command):
    (tmp_path / "bank.py").write_text(BANK)
    with servers.serve_in_thread(respond) as model, receiving(503, 200) as plain, receiving() as slack:
        (tmp_path / "bank.toml").write_text(CONFIG.format(url=model.url, plain=plain.url, slack=slack.url))
        flags, served_at = ["--port", "0"] * (command == "serve"), None
        async with (
            process(tmp_path, command, "bank.toml", *flags) as running,
            aiohttp.ClientSession() as http,
        ):
            if command == "serve":
                served_at = (await running.stderr.readline()).decode().split()[3]
                await Api(served_at, http).post("runs", {"agent": "clerk"}, 201)
            while not (plain.taken and slack.taken):
                await anyio.sleep(0.05)
            lines = plain.taken[0]["text"].replace("CONFIG", "bank.toml").splitlines()
            show, approve, deny = (shlex.split(line.partition(": supervisor ")[2]) for line in lines[1:])
            assert "clerk asks to call pay" in (await run_command(tmp_path, *show))[1]
            assert (await run_command(tmp_path, *approve))[1].startswith("Approved: clerk asks to call pay")
            assert "was already approved" in (await run_command(tmp_path, *deny))[2]
    message, path = plain.taken[0], f"/#/runs/{plain.taken[0]['run']}"
    assert (message["type"], message["url"]) == ("approval_requested", served_at and served_at + path)
    assert "clerk asks to call pay" in message["text"]
    link = slack.taken[0]["blocks"][-1]["elements"][0]["text"]
    assert link == f"<https://example.com/board{path}|See the call, and answer>"


@pytest.mark.parametrize(
    ("given", "call_id"), [("functions.drop:0", "functions.drop:0"), ("$(id) @here", "call"), ("-h", "call")]
)
async def test_the_commands_in_slack_can_be_pasted_whatever_the_providers_id(given, call_id):
    script = Scripted([Reply(calls=[ToolCall(given, "drop", '{"table": "a"}')]), ANSWER])
    async with supervising(script) as sup:
        await asked(run := await sup.launch(Database().clerk(provider="p0"), "Tidy up"))
        slack = Webhook(name="", queue="", url="", key=None, secrets=(), events=frozenset(), format="slack")
        with_journal, without = (render(slack, run.approvals, None, has_journal=has) for has in (True, False))
    approve = json.loads(with_journal)["blocks"][2]["elements"][0]["text"]
    assert approve == f"To approve: supervisor approve {run.id} {call_id} CONFIG"
    assert b"supervisor approve" not in without


async def test_metrics_count_a_childs_request_once_and_a_denied_call_as_no_call():
    lead = Agent("lead", provider="p0", tools=[Database().clerk(provider="p1")])
    scripts = Scripted([call("clerk", task="Drop it"), ANSWER]), Scripted([call("drop", table="a"), ANSWER])
    async with supervising(*scripts) as sup:
        metrics, run = Metrics(sup), await sup.launch(lead, "Tidy up")
        call_id = await asked(run)
        assert (total(metrics, "approvals_pending"), total(metrics, "runs", status="waiting")) == (1, 2)
        await run.deny(call_id, "No")
        await run.result()
        assert total(metrics, "approvals_total", tool="drop", outcome="denied") == 1
        assert (total(metrics, "approvals_pending"), total(metrics, "tool_calls_total", tool="drop")) == (
            0,
            0,
        )


async def test_no_span_covers_a_wait_for_approval_or_has_the_arguments():
    script = Scripted([Reply(calls=[call("drop", table="private"), call("drop", table="b")]), ANSWER])
    async with supervising(script) as sup:
        spans, run = traced(sup, content=True), await sup.launch(Database().clerk(), "Tidy up")
        await asked(run, 2)
        times = []
        for answer in (partial(run.deny, reason="No"), run.approve):
            await anyio.sleep(0.05)
            times.append(time.time_ns())
            await anyio.sleep(0.05)
            await answer(await asked(run))
        await run.result()
    assert [span.name for span in spans].count("execute_tool drop") == 1
    assert not [span.name for span in spans for at in times if span.start_time < at < span.end_time]
    assert "private" not in "".join(span.to_json() for span in spans)
