"""Requests that are interrupted, cancelled or closed, and those that are made as a program ends."""

import asyncio
import sys
from contextlib import suppress

import anthropic
import openai
import pytest

from supervisor import ConfigError
from supervisor.integrations import supervise
from tests.gateway.kit import ANSWER, KEY
from tests.servers import Reply, serve_in_thread
from tests.supervise.kit import ASKED, Program, new_client, text_of
from tests.supervise.test_connections import until
from tests.supervise.test_life import ours, run

STALLED = Reply(ANSWER).failing("stall", 4)


@pytest.mark.timeout(60)
def test_ctrl_c_each_time_that_a_caller_wakes_the_engine():
    def interrupt(frame, event, argument):
        nonlocal calls_left
        if frame.f_code.co_name in ("call_soon", "call_soon_threadsafe"):
            calls_left -= 1
            if not calls_left:
                raise KeyboardInterrupt

    with serve_in_thread(ANSWER) as server, supervise(new_client(server)) as client:
        for calls in range(1, 6):
            calls_left, tracer = calls, sys.gettrace()
            with suppress(KeyboardInterrupt):
                sys.settrace(interrupt)
                client.chat.completions.create(**ASKED)
            sys.settrace(tracer)
            assert client.chat.completions.create(**ASKED).choices[0].message.content == ANSWER
        until(lambda: not client._client.supervision.engine().events)


@pytest.mark.anyio
async def test_a_task_that_is_cancelled_while_it_closes_its_stream_leaves_the_pool_empty():
    with serve_in_thread(Reply(ANSWER, delay=60)) as server:
        async with supervise(original := new_client(server, sync=False)) as client:
            for ticks in range(4):
                stream = await client.chat.completions.create(**ASKED, stream=True)
                closing = asyncio.create_task(stream.response.aclose())
                for _ in range(ticks):
                    await asyncio.sleep(0)
                closing.cancel()
                await asyncio.wait([closing])
                await stream.close()
            assert original._client._transport._pool._requests == []


@pytest.mark.anyio
@pytest.mark.parametrize("api", ["openai", "anthropic"])
async def test_closing_the_client_in_mid_read_is_the_sdks_usual_error(api):
    with serve_in_thread(STALLED) as server:
        client = supervise(new_client(server, api, sync=False))
        reading = asyncio.create_task(Program(api, "stream").say("Where?").ask(client))
        await asyncio.to_thread(until, lambda: server.requests and server.requests[0].sent == 4)
        await client.close()
        with pytest.raises((openai.APIConnectionError, anthropic.APIConnectionError)):
            await reading


def test_a_stream_that_was_closed_never_looks_complete():
    with serve_in_thread(STALLED) as server, supervise(new_client(server)) as client:
        stream = client.chat.completions.create(**ASKED, stream=True)
        next(stream)
        stream.response.close()
        with pytest.raises(openai.APIConnectionError):
            text_of(stream)


@pytest.mark.timeout(60)
def test_a_signal_handler_may_close_the_client_while_a_chunk_is_judged():
    before = ours()
    with serve_in_thread(ANSWER) as server:
        client = supervise(new_client(server))
        client.chat.completions.create(**ASKED)
        with client._client.supervision.engine().lock:
            client.close()
    until(lambda: ours() <= before)


@pytest.mark.parametrize("journal", [False, True])
def test_a_request_may_follow_the_clean_up_at_exit(journal, tmp_path):
    code = "import atexit\nask()\natexit._run_exitfuncs()\nprint(ask().choices[0].message.content)"
    with serve_in_thread(ANSWER) as server:
        assert run(server, code, tmp_path / "runs.db" if journal else "") == [ANSWER]


def test_a_daemon_threads_stream_is_not_broken_off_at_exit():
    code = """
import atexit
stream = ask(stream=True)
atexit._run_exitfuncs()
print("".join(choice.delta.content or "" for chunk in stream for choice in chunk.choices))
"""
    with serve_in_thread(ANSWER) as server:
        assert run(server, code) == [ANSWER]


def test_an_event_loop_may_end_with_streams_half_read(caplog):
    async def read_a_little():
        for _ in range(12):
            streams.append(await client.chat.completions.create(**ASKED, stream=True))
            await anext(streams[-1])

    with serve_in_thread(STALLED) as server:
        client, streams = supervise(new_client(server, sync=False)), []
        asyncio.run(read_a_little())
        until(lambda: all(request.disconnected_at for request in server.requests))
        asyncio.run(client.close())
    assert caplog.text == ""


class TakesNoOptions(openai.OpenAI):
    def __init__(self):
        super().__init__(api_key=KEY)


class DropsItsOptions(openai.OpenAI):
    def __init__(self, **options):
        super().__init__(api_key=KEY)


@pytest.mark.parametrize("kind", [TakesNoOptions, DropsItsOptions])
def test_a_subclass_that_would_go_unsupervised_is_refused(kind):
    with kind() as client, pytest.raises(ConfigError, match=f"{kind.__name__} cannot be copied"):
        supervise(client)
