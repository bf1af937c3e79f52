"""The gateway's CPU for a request, as a history grows, is set aside, slides, or outlives the process."""

import asyncio
import sqlite3
import statistics
from contextlib import closing

import aiohttp

from benchmarks.gateway.agent import Agent
from benchmarks.gateway.clients import connect, opening, request_body, warm_up
from benchmarks.gateway.processes import Bench, Server
from benchmarks.gateway.targets import at_most

LONG_TURNS = 1000
TURNS = 400
SAMPLE = 20
RESTARTS = 5
_QUIET_SECONDS = 0.02
_IDLE_CPU_SECONDS = 0.001
_PATIENCE = 250


async def _cpu_at_rest(server: Server) -> float:
    """Wait until the server is idle, so that work which it does after a response is counted too."""
    used = server.cpu_seconds()
    for _ in range(_PATIENCE):
        await asyncio.sleep(_QUIET_SECONDS)
        before, used = used, server.cpu_seconds()
        if used - before < _IDLE_CPU_SECONDS:
            break
    return used


async def _timed_turn(server: Server, session: aiohttp.ClientSession, agent: Agent) -> float:
    """Take a turn, and return the server's CPU for it in milliseconds."""
    before = await _cpu_at_rest(server)
    await agent.go_on(session)
    return 1e3 * (await _cpu_at_rest(server) - before)


async def _median_turn(server: Server, session: aiohttp.ClientSession, agent: Agent) -> float:
    return statistics.median([await _timed_turn(server, session, agent) for _ in range(SAMPLE)])


async def _after_restart(bench: Bench, agent: Agent, *, quiet: bool) -> float:
    """With `quiet`, the conversation's last request is made to look an hour old."""
    costs = []
    for _ in range(RESTARTS):
        for journal in bench.folder.glob("*.db") if quiet else ():
            with closing(sqlite3.connect(journal, isolation_level=None)) as db:
                db.execute("UPDATE runs SET updated = updated - 3600")
        with bench.gateway() as server:
            async with connect(server) as session:
                costs.append(await _timed_turn(server, session, agent))
    return statistics.median(costs)


async def long_conversation(bench: Bench, *, with_note: bool = False) -> None:
    agent = Agent()
    with bench.gateway() as server:
        await warm_up(server)
        async with connect(server) as session:
            early = await _median_turn(server, session, agent)
            if with_note:
                await agent.earn_note(session)
            await agent.go_on(session, LONG_TURNS - len(agent.messages) // 2 + 1)
            late = await _median_turn(server, session, agent)
    restarted, unloaded = [await _after_restart(bench, agent, quiet=quiet) for quiet in (False, True)]
    assert len(agent.runs) == 1, "the gateway lost track of the conversation"
    assert agent.has_note == with_note, "the upstream's history was not as intended"
    print(
        f"{early:.1f} ms in the first {SAMPLE} turns, {late:.1f} ms after {LONG_TURNS} "
        f"({agent.request_bytes / 1e3:.0f} kB), and {restarted:.1f} ms after a restart."
    )
    at_most(f"A request at turn {LONG_TURNS}, over an early one", late / early, 3)
    at_most("The first request after a restart, over a warm one", restarted / late, 2)
    at_most("The same, if it was quiet for too long to be preloaded", unloaded / late, 2)


async def long_conversation_with_note(bench: Bench) -> None:
    await long_conversation(bench, with_note=True)


async def side_request(bench: Bench) -> None:
    agent, costs = Agent(named=True), []
    with bench.gateway() as server:
        async with connect(server) as session:
            await agent.go_on(session, TURNS)
            warm = await _median_turn(server, session, agent)
            for number in range(SAMPLE):
                await agent.send(session, request_body(opening(f"answer {number}", system_chars=100)))
                costs.append(await _timed_turn(server, session, agent))
    after = statistics.median(costs)
    print(f"After {TURNS} turns: {warm:.1f} ms when warm, and {after:.1f} ms after a side request.")
    at_most("A turn after a side request, over a warm one", after / warm, 2)


async def sliding_window(bench: Bench) -> None:
    for name, agent in (("named", Agent(named=True)), ("unnamed", Agent())):
        slides, resends = [], []
        with bench.gateway(name) as server:
            async with connect(server) as session:
                await agent.go_on(session, TURNS)
                warm = await _median_turn(server, session, agent)
                for _ in range(SAMPLE):
                    del agent.messages[2:4]  # The oldest turn. The system prompt and the task stay.
                    before = await _cpu_at_rest(server)
                    await agent.send(session, agent.body())
                    slides.append(1e3 * (await _cpu_at_rest(server) - before))
                    resends.append(await _timed_turn(server, session, agent))
        slide, resend = statistics.median(slides), statistics.median(resends)
        print(
            f"After {TURNS} turns, {name}: {warm:.1f} ms when warm, {slide:.1f} ms when the window slides, "
            f"and {resend:.1f} ms when that is sent again."
        )
        at_most(f"A resend in a sliding window, over a warm turn, {name}", resend / warm, 2)
