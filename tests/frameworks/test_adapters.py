"""What every adapter does, besides the conformance suite."""

import asyncio
import gc
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from supervisor import ConfigError, Halted, Policy
from supervisor._guard.history import DELIVERIES
from supervisor._guard.hosted import HostedGuard
from supervisor.detect._turn import TurnDetector
from supervisor.integrations._frameworks import conversations
from supervisor.testing import Reply, call
from tests.conformance.test_cases import HALTED, PLACES, STORY, news
from tests.frameworks.kit import EAGER, MARK, QUESTION, STALLING, STUCK, Script, asked
from tests.frameworks.langchain_host import Middleware, ToolNode
from tests.frameworks.openai_agents_host import Guardrails
from tests.frameworks.pydantic_ai_host import Capability
from tests.runtime.kit import ANSWER

pytestmark = pytest.mark.anyio

every_host = pytest.mark.parametrize("kind", [Middleware, ToolNode, Capability, Guardrails])
every_retrying_host = pytest.mark.parametrize("kind", [Middleware, Capability, Guardrails])
every_way = pytest.mark.parametrize("way", ["run", "run_sync", "run_streamed"])


async def run(host, way, history):
    if way != "run_sync":
        return await getattr(host, way)(history)

    def with_a_loop():
        with asyncio.Runner():  # Two of the frameworks would leave their own open.
            return host.run_sync(history)

    return await asyncio.to_thread(with_a_loop)


def steps(count, result):
    history = asked()
    for n in range(count):
        function = {"name": "look", "arguments": STUCK.arguments}
        calls = [{"id": f"call_old_{n}", "type": "function", "function": function}]
        history.append({"role": "assistant", "content": "", "tool_calls": calls})
        history.append({"role": "tool", "tool_call_id": f"call_old_{n}", "content": result})
    return history


@every_host
@every_way
async def test_a_stuck_model_is_blocked_and_then_halted(kind, way):
    host = kind([STUCK])
    with pytest.raises(Halted, match="same call") as halt:
        await run(host, way, asked())
    assert (halt.value.reason, host.ran, host.verdicts) == ("loop", ["porch"] * 2, HALTED)
    assert host.script.notes[-1] == ["tool"] * 3
    assert [event.type for event in host.events] == [*["loop_detected", "tool_blocked"] * 4, "run_finished"]
    assert [event.seq for event in host.events] == list(range(1, 10))
    assert len({event.run for event in host.events}) == 1


@every_host
async def test_a_model_that_takes_the_hint_finishes(kind):
    host = kind([*[STUCK] * 3, call("look", at="barn"), ANSWER], news)
    assert (await host.run(asked()), host.ran) == (ANSWER, ["porch", "porch", "barn"])


@every_retrying_host
@every_way
async def test_a_looping_reply_is_dropped_and_its_note_stays_in_place(kind, way):
    host = kind([STORY, call("look", at="barn"), Reply(STORY, [STUCK]), ANSWER], news, temperature=0)
    assert (await run(host, way, asked()), host.ran) == (ANSWER, ["barn"])
    _, retry, later, last = host.script.requests
    assert host.script.notes == [[], ["user"], ["user"], ["user", "tool"]]
    assert retry[0].text.startswith(f"{QUESTION}\n\n{MARK}")
    assert retry[0] == later[0] == last[0]
    assert [seen.role for seen in last] == ["user", "assistant", "tool"]
    assert host.script.temperatures == [0, 0.7, 0, 0.7]
    assert [event.type for event in host.events] == ["loop_detected", "turn_aborted"] * 2


@pytest.mark.parametrize("kind", [Middleware, Guardrails])
async def test_a_retry_has_its_note_though_the_request_ends_in_another_agents_reply(kind):
    host = kind([STORY, ANSWER])
    assert (
        await host.run([*asked(), {"role": "assistant", "id": "msg_1", "content": "Over to you."}]) == ANSWER
    )
    assert (host.script.notes, len(host.script.requests[1])) == ([[], ["user"]], 3)


@every_retrying_host
async def test_a_model_that_only_ever_loops_is_halted_and_gets_no_temperature_it_never_had(kind):
    host = kind([STORY])
    with pytest.raises(Halted):
        await host.run(asked())
    assert host.script.temperatures == [None] * 4
    assert host.script.requests[-1][0].text.count(MARK) == 2


@every_retrying_host
async def test_a_model_that_copies_a_note_for_ever_is_halted(kind):
    host = kind([STORY, lambda seen: seen[0].text])
    with pytest.raises(Halted):
        await host.run(asked())
    assert [kind for kind, _ in host.verdicts[1:]] == ["echoed_note"] * 3


@every_host
async def test_a_hint_goes_at_the_end_of_a_result_and_stays_there(kind):
    host = kind(STALLING, policy=EAGER)
    assert await host.run(asked()) == ANSWER
    first, *_ = (event for event in host.events if event.type == "steered")
    noted = [seen for request in host.script.requests for seen in request if first.note in seen.text]
    assert len(noted) > 1
    assert {(seen.role, seen.text) for seen in noted} == {("tool", f"No such place.\n\n{first.note}")}
    assert len(host.ran) == 5


@every_host
async def test_observing_changes_nothing(kind):
    host = kind([*[STUCK] * 7, Reply(STORY, [STUCK]), STORY], policy=Policy(observe_only=True), temperature=0)
    assert (await host.run(asked()), len(host.ran)) == (STORY, 8)
    assert (host.script.notes, 0.7 in host.script.temperatures) == ([[]] * 9, False)
    assert {(event.type, event.enforced) for event in host.events} == {("loop_detected", False)}
    assert host.verdicts[:4] == HALTED


@every_host
@pytest.mark.parametrize("way", ["run", "run_sync"])
async def test_runs_at_once_are_kept_apart_though_they_begin_alike(kind, way):
    """All make one call twice, in step. Any that had another's evidence would be blocked."""
    runs = 4
    together = threading.Barrier(runs, timeout=30)

    def step(seen):
        replies = [each.role for each in seen].count("assistant")
        if way == "run_sync" and replies < 2:
            together.wait()
        return STUCK if replies < 2 or seen[0].text == "Stay." else ANSWER

    # A tool node has only the ids of messages to go by, and LangChain's own are random.
    host = kind(Script([step], counted_ids=kind is not ToolNode))
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(2 * runs))
    prompts = [QUESTION, "Stay.", QUESTION, QUESTION]
    ends = await asyncio.gather(*(run(host, way, asked(each)) for each in prompts), return_exceptions=True)
    assert [getattr(end, "reason", end) for end in ends] == [ANSWER, "loop", ANSWER, ANSWER]
    assert (host.verdicts, len(host.ran)) == (HALTED, 2 * runs)


@every_host
async def test_runs_that_fork_from_one_history_are_kept_apart(kind):
    host = kind(Script([lambda seen: ANSWER if seen[-1].role == "tool" else STUCK], counted_ids=True))
    await host.run(asked())
    _, result = host.script.requests[-1][-2:]
    past = [*steps(1, result.text), {"role": "assistant", "id": "msg_3", "content": ANSWER}]
    past[1]["tool_calls"][0]["id"] = past[2]["tool_call_id"] = result.call_id
    await asyncio.gather(*(host.run([*past, *asked(f"And the {at}?")]) for at in PLACES))
    assert (len(host.ran), [each for each in host.verdicts if each[1] != "steer"]) == (9, [])


@every_host
async def test_many_runs_at_once_from_one_history_may_all_make_the_same_call(kind):
    def step(seen):
        return "Hello." if len(seen) == 1 else ANSWER if seen[-1].role == "tool" else STUCK

    host = kind(Script([step], counted_ids=kind is not ToolNode))
    await host.run(asked("Hi."))
    past = [*asked("Hi."), {"role": "assistant", "id": "msg_1", "content": "Hello."}]
    await asyncio.gather(*(host.run([*past, *asked()]) for _ in range(3 * DELIVERIES)))
    assert (len(host.ran), host.events) == (3 * DELIVERIES, [])


@every_host
async def test_after_a_restart_a_long_poll_goes_on(kind):
    host = kind([STUCK, ANSWER], lambda at: "The search is still running.")
    assert (await host.run(steps(200, "The search is still running.")), host.ran) == (ANSWER, ["porch"])


@every_host
async def test_after_a_restart_a_failing_call_is_still_blocked(kind):
    host = kind([STUCK, ANSWER])
    assert (await host.run(steps(3, "Error: no such place.")), host.ran) == (ANSWER, [])


@every_host
async def test_memory_is_bounded_and_a_run_at_work_is_not_forgotten(kind, monkeypatch):
    def guards():
        gc.collect()
        return sum(type(each) is HostedGuard for each in gc.get_objects())

    monkeypatch.setattr(conversations, "KEPT_TURNS", 20)
    host, before = (
        kind([lambda seen: ANSWER if len(seen) > 1 and seen[0].text != "Stay." else STUCK]),
        guards(),
    )
    runs = [host.run(asked(prompt)) for prompt in ("Stay.", *PLACES)]
    stuck, *others = await asyncio.gather(*runs, return_exceptions=True)
    assert (stuck.reason, others) == ("loop", [ANSWER] * 8)
    del stuck
    assert guards() - before <= 4


@every_host
async def test_a_failing_listener_does_not_end_the_run(kind, caplog):
    host = kind([*[STUCK] * 3, ANSWER])
    host.settings["on_event"] = lambda event: 1 / 0
    host.restart()
    assert await host.run(asked()) == ANSWER
    assert "on_event failed" in caplog.text


@pytest.mark.parametrize("strict", [False, True])
async def test_a_crashed_monitor_is_reported(strict, monkeypatch):
    monkeypatch.setattr(TurnDetector, "check", lambda self, draft: 1 / 0)
    host = Middleware([STUCK, call("look", at="barn"), ANSWER], policy=Policy(strict=strict))
    [end] = await asyncio.gather(host.run(asked()), return_exceptions=True)
    outcomes = [event.outcome for event in host.events if event.type == "monitor_failed"]
    assert (getattr(end, "reason", end), outcomes) == (
        ("monitor_failed", ["restarted", "halted"]) if strict else (ANSWER, ["restarted", "bypassed"])
    )


@every_host
@pytest.mark.parametrize(
    ("name", "value"), [("policy", "chat"), ("on_event", []), ("on_event", asyncio.sleep)]
)
def test_a_wrong_argument_is_named(kind, name, value):
    host = kind([ANSWER])
    host.settings[name] = value
    with pytest.raises(ConfigError, match=f"{name}: expected"):
        host.new_adapter()


def test_a_missing_package_names_its_extra_and_the_others_do_not_load():
    code = """
import importlib, sys
import supervisor.integrations
packages = ["langchain", "langchain_core", "langgraph", "pydantic_ai", "agents"]
assert not sys.modules.keys() & packages
sys.modules.update(dict.fromkeys(packages))
for name in ("langchain", "pydantic_ai", "openai_agents"):
    try:
        importlib.import_module(f"supervisor.integrations.{name}")
    except ImportError as error:
        print(str(error).split('"')[1])
"""
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.split() == [f".[{extra}]" for extra in ("langchain", "pydantic-ai", "openai-agents")]
