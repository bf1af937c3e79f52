"""Approval of an MCP server's tools and a workspace's, and the event of a server's restart."""

import asyncio
import json
import sys
from pathlib import Path

import pytest

from supervisor import Agent, ConfigError, Supervisor
from supervisor._config.loading import load_config
from supervisor.messages import ToolCall
from supervisor.testing import Scripted, call
from supervisor.tools import MCP, workspace
from supervisor.tools._approval import ApprovalRule
from supervisor.tools._toolbox import Toolbox
from tests.cli.harness import CONFIG
from tests.tools.mcp_support import HTTPServer, command, kill_latest, prepared

pytestmark = pytest.mark.anyio


def bank(folder):
    return [sys.executable, str(Path(__file__).with_name("mcp_bank.py")), str(folder / "calls")]


def received(folder):
    file = folder / "calls"
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


async def screened(box, name, arguments):
    """Return "asks", "runs", or the error that the model gets."""
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    found = await box.screen(ToolCall("1", name, text))
    return "asks" if isinstance(found, ApprovalRule) else "runs" if found is None else found.text


async def play(tools, script, answers=()):
    """Run an agent, and approve or deny each request in turn. Return its result and its events."""
    answers, seen = iter(answers), []
    async with Supervisor() as sup:
        sup.register_provider("small", Scripted([*script, "Done."]))
        run = await sup.launch(Agent("clerk", provider="small", tools=tools), "Work")
        async with run.subscribe() as events:
            async for event in events:
                seen.append(event)
                if event.type == "approval_requested":
                    await (run.approve(event.call_id) if next(answers) else run.deny(event.call_id, "no"))
        return await run.result(), seen


def of_type(events, kind):
    return [event for event in events if event.type == kind]


async def test_a_server_gets_only_approved_calls_and_each_once_even_if_it_dies(tmp_path):
    server = MCP(
        bank(tmp_path),
        name="bank",
        prefix="b_",
        idempotent=["crash"],
        approval=["money.send", "crash"],
        approval_seconds=600,
    )
    script = [
        call("b_money_send", to="eve"),
        call("b_money_send", to="bob"),
        call("b_crash"),
        call("b_balance"),
    ]
    result, events = await play([server], script, [False, True, True])
    assert result.status == "completed"
    assert received(tmp_path) == [["send", "bob", 500, False], ["crash"], ["balance"]]
    requests = of_type(events, "approval_requested")
    assert [json.loads(each.arguments) for each in requests] == [{"to": "eve"}, {"to": "bob"}, {}]
    assert all(each.expires for each in requests)
    (restart,) = of_type(events, "tool_server_restarted")
    assert (restart.server, restart.detail) == ("bank", "it exited with status 3")


async def test_a_function_clears_only_a_call_that_means_the_same_to_the_server(tmp_path):
    rules = {
        "money.send": lambda amount, urgent: amount > 100 or urgent is True,
        "balance": lambda arguments: bool(arguments),
    }
    async with prepared(MCP(bank(tmp_path), approval=rules)) as box:
        assert await screened(box, "money_send", {"to": "a", "amount": 5}) == "runs"
        for arguments in (
            {"to": "a", "amount": 101},
            {"to": "a"},  # The server's default is 500.
            {"to": "a", "amount": 5, "urgent": "true"},
            {"to": "a", "amount": 5, "Amount": 900},
        ):
            assert await screened(box, "money_send", arguments) == "asks"
        assert "given twice" in await screened(box, "money_send", '{"to": "a", "amount": 5, "amount": 900}')
        assert "one JSON object" in await screened(box, "money_send", "[]")
        assert await screened(box, "balance", "") == "runs"
        assert await screened(box, "balance", {"all": True, "arguments": {}}) == "asks"
        assert await screened(box, "crash", {}) == "runs"
        assert "no tool named" in (await box.run(ToolCall("1", "money.send", '{"to": "a"}'))).text
    assert received(tmp_path) == []


async def test_true_covers_every_name_however_it_was_changed(tmp_path):
    def own() -> None: ...

    async with prepared(own, MCP(command(tmp_path), prefix="s_", approval=True, idempotent=["pid"])) as box:
        assert [await screened(box, each.name, {}) for each in box.schemas] == ["runs", *["asks"] * 10]
        assert not box.is_idempotent("s_pid")
        assert "no tool named" in await screened(box, "pid", {})


@pytest.mark.parametrize(
    ("approval", "error"),
    [
        (
            ["money_send"],
            "approval: MCP server 'bank' has no tool 'money_send'; its tools are 'balance', 'money.send'",
        ),
        ({"money.send": lambda amont: True}, "approval.money.send: the function takes 'amont'"),
    ],
)
async def test_a_misspelt_name_fails_the_run_before_any_call(tmp_path, approval, error):
    result, _ = await play(
        [MCP(bank(tmp_path), name="bank", approval=approval)], [call("money_send", to="a")]
    )
    assert result.status == "failed"
    assert error in result.detail
    assert received(tmp_path) == []


async def test_a_tools_table_reaches_a_servers_tool_by_the_name_that_the_model_sees(tmp_path):
    def toolbox(rest):
        text = CONFIG.format(url="http://127.0.0.1:8080/v1")
        server = f'mcp = ["bank"]\n[mcp.bank]\ncommand = {json.dumps(bank(tmp_path))}\nprefix = "b_"\n'
        (tmp_path / "agents.toml").write_text(text + server + rest)
        return load_config(tmp_path / "agents.toml").agents[0].agent._toolbox

    good = toolbox(
        'approval = ["balance", "crash"]\napproval_seconds = 9\n'
        "[tools.b_money_send]\napproval = true\napproval_seconds = 5\n[tools.b_balance]\napproval = false"
    )
    misspelt = toolbox("[tools.b_money_sned]\napproval = true")
    try:
        _, error = await asyncio.gather(good.prepare(), misspelt.prepare(), return_exceptions=True)
        rules = [await good.screen(ToolCall("1", each.name, "{}")) for each in good.schemas]
    finally:
        await asyncio.gather(good.aclose(), misspelt.aclose())
    assert [rule and rule.seconds for rule in rules] == [None, 9, 5]
    assert isinstance(error, ConfigError)
    assert str(error).startswith("tools.b_money_sned: MCP server 'bank' gives the model no tool of that name")


async def test_of_the_runs_that_share_a_server_one_reports_each_restart(tmp_path):
    secret = "tok-0123456789"
    server = MCP(command(tmp_path), name="helper", env={"SERVICE_TOKEN": secret})

    async def work(ctx):
        return [each.text for each in await asyncio.gather(ctx.call("pid"), ctx.call("pid", again=True))]

    agent = Agent("worker", main=work, tools=[server])
    async with Supervisor() as sup, sup.subscribe() as events:
        for restarts in (0, 1, 0):
            if restarts:
                kill_latest(tmp_path)
            runs = [await sup.launch(agent) for _ in range(3)]
            seen = []
            while len(of_type(seen, "run_finished")) < 3:
                seen.append(await anext(aiter(events)))
            assert len({pid for run in runs for pid in (await run.result()).output}) == 1
            details = [each.detail for each in of_type(seen, "tool_server_restarted")]
            assert details == ["it was killed by signal 9"] * restarts


async def test_a_reconnection_is_reported_without_the_key(tmp_path):
    key = "k3y-0123456789abcdef"
    with HTTPServer(tmp_path, "--legacy") as server:

        def restart() -> None:
            server.kill()
            server.start()

        tools = [restart, MCP(url=f"{server.url}?key={key}", name="remote")]
        result, events = await play(tools, [call("restart"), call("pid"), call("pid", n=2)])
    assert result.status == "completed"
    (event,) = of_type(events, "tool_server_restarted")
    assert event.server == "remote"
    assert "HTTP 404" in event.detail
    assert key not in repr(events)


async def test_a_workspace_asks_about_the_tools_that_are_named(tmp_path):
    rules = {"run_command": True, "write_file": lambda path: path.endswith(".cfg")}
    script = [
        call("write_file", path="notes.txt", content="a"),
        call("write_file", path="setup.cfg", content="b"),
        call("run_command", command="touch ran"),
    ]
    _, events = await play(workspace(tmp_path, approval=rules, approval_seconds=600), script, [False, True])
    assert [each.tool for each in of_type(events, "approval_requested")] == ["write_file", "run_command"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["notes.txt", "ran"]
    box = Toolbox(workspace(tmp_path, approval=True))
    assert all(box.may_need_approval(each.name) and not box.is_idempotent(each.name) for each in box.schemas)


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        (
            {"approval": "run_command"},
            "approval: 'run_command' is not valid; use true for every tool, a list",
        ),
        (
            {"approval": ["run_command"], "commands": False},
            "approval: the workspace has no tool 'run_command'",
        ),
        ({"approval": {"search": "yes"}}, "approval.search: 'yes' is not valid"),
        ({"approval": [], "approval_seconds": 5}, "approval_seconds: no call waits"),
    ],
)
def test_a_workspace_refuses_an_approval_that_would_guard_nothing(tmp_path, settings, error):
    with pytest.raises(ConfigError, match=error):
        workspace(tmp_path, **settings)
