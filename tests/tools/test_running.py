import asyncio
import contextvars
import datetime
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

import anyio
import pytest

from supervisor.messages import Image, ToolCall
from supervisor.tools import tool
from supervisor.tools._toolbox import Toolbox

pytestmark = pytest.mark.anyio


async def call(function, arguments="{}", **settings):
    return await Toolbox([tool(function, name="it", **settings)]).run(ToolCall("1", "it", arguments))


def add(a: int, b: int):
    return a + b


@dataclass
class Report:
    day: datetime.date
    path: Path


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ('say "é"', 'say "é"'),
        ("", ""),
        (None, "null"),
        ({"é": [1, True], 2: None}, '{"é":[1,true],"2":null}'),
        (Report(datetime.date(2020, 1, 2), Path("a")), '{"day":"2020-01-02","path":"a"}'),
        (b"output\n", "output\n"),
        ({(1, 2): 3}, "{(1, 2): 3}"),
        ("a\udc80b", "a\ufffdb"),
        (["a\udc80b"], '["a\ufffdb"]'),
    ],
    ids=ascii,
)
async def test_a_result_is_text_or_json(value, text):
    result = await call(lambda: value)
    assert (result.text, result.is_error) == (text, False)
    assert result.value is value


async def test_images_stay_images():
    image = Image("data:image/png;base64,AAAA")
    alone, mixed = await call(lambda: image), await call(lambda: ["A chart.", image])
    assert (alone.text, alone.images) == ("[1 image]", (image,))
    assert (mixed.text, mixed.images) == ("A chart.", (image,))


@pytest.mark.parametrize("limit", [100, 101, 5000])
async def test_a_long_result_keeps_its_head_and_tail(limit):
    assert (await call(lambda: "x" * limit, max_result_chars=limit)).text == "x" * limit
    text = (await call(lambda: "HEAD" + "x" * 9992 + "TAIL", max_result_chars=limit)).text
    assert (len(text), text[:4], text[-4:]) == (limit, "HEAD", "TAIL")
    assert "clipped: the middle of 10,000 characters" in text


async def test_an_unknown_tool_is_answered_with_the_known_ones():
    result = await Toolbox([add]).run(ToolCall("1", "sum"))
    assert (result.is_error, result.text) == (True, "There is no tool named 'sum'. The tools are: add.")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ('{"a": 1', "not valid JSON"),
        ('{"a": "\ud800"}', "not valid JSON"),
        ('{"a":' + "[" * 100_000, "not valid JSON"),
        ("[1, 2]", "one JSON object"),
        ("", "'a' is missing; 'b' is missing"),
        ('{"a": null, "c": 1}', "'a': Expected `int`, got `null`; 'c' is not a parameter; 'b' is missing"),
    ],
    ids=lambda text: ascii(text[:20]),
)
async def test_bad_arguments_are_explained(arguments, cause):
    result = await call(add, arguments)
    assert result.is_error
    assert cause in result.text
    assert result.text.endswith("Its parameters: a, b.")


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("error", "text"),
    [
        (ValueError("no"), "ValueError: no"),
        (TimeoutError("its own"), "TimeoutError: its own"),
        (SystemExit(3), "SystemExit: 3"),
        (asyncio.CancelledError(), "CancelledError"),
        (ExceptionGroup("", [OSError("a"), ExceptionGroup("", [KeyError(1)])]), "OSError: a; KeyError: 1"),
        (Unprintable(), "Unprintable"),
    ],
)
async def test_a_raised_error_goes_to_the_model(error, text, is_async):
    def fail():
        raise error

    async def fail_async():
        raise error

    result = await call(fail_async if is_async else fail)
    assert (result.is_error, result.text) == (True, text)


async def test_stop_iteration_in_a_thread_is_an_error_result():
    assert (await call(lambda: next(iter(())))).text == "StopIteration"


async def test_a_tool_that_cancels_its_own_task_leaves_the_caller_running():
    async def quit_():
        asyncio.current_task().cancel()
        await anyio.sleep_forever()

    assert (await call(quit_)).text == "CancelledError"
    assert asyncio.current_task().cancelling() == 0


async def test_a_slow_coroutine_is_cancelled_and_cleans_up():
    cleaned = []

    async def slow():
        try:
            await anyio.sleep_forever()
        finally:
            await anyio.sleep(0)
            cleaned.append(True)

    result = await call(slow, timeout_seconds=0.01)
    assert (result.is_error, cleaned) == (True, [True])
    assert "timed out after 0.01 s" in result.text


async def test_the_callers_cancellation_reaches_the_tool_and_is_raised():
    seen = []

    async def slow():
        scope.cancel()
        try:
            await anyio.sleep_forever()
        finally:
            seen.append("cancelled")

    with anyio.CancelScope() as scope:
        seen.append(await call(slow))
    assert (scope.cancelled_caught, seen) == (True, ["cancelled"])


async def test_a_cancelled_caller_starts_no_tool():
    ran = []
    with anyio.CancelScope() as scope:
        scope.cancel()
        await call(lambda: ran.append(1))
    await call(lambda: None)
    assert ran == []


async def test_hung_threads_starve_no_other_tool():
    release = threading.Event()
    try:
        hung = await asyncio.gather(*(call(lambda: release.wait(), timeout_seconds=0.01) for _ in range(100)))
        assert all("timed out" in result.text for result in hung)
        assert (await call(add, '{"a": 1, "b": 2}', timeout_seconds=30)).text == "3"
    finally:
        release.set()


async def test_sync_calls_run_in_parallel_with_the_callers_context():
    barrier, who = threading.Barrier(3, timeout=30), contextvars.ContextVar("who")
    who.set("me")
    results = await asyncio.gather(*(call(lambda: f"{who.get()}{barrier.wait()}") for _ in range(3)))
    assert sorted(result.text for result in results) == ["me0", "me1", "me2"]


def test_a_hung_tool_does_not_keep_the_process_alive():
    script = """
import asyncio, threading
from supervisor.messages import ToolCall
from supervisor.tools import tool
from supervisor.tools._toolbox import Toolbox
box = Toolbox([tool(lambda: threading.Event().wait(), name="hang", timeout_seconds=0.01)])
print(asyncio.run(box.run(ToolCall("1", "hang"))).is_error)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("True\n", "")
