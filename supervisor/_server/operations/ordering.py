"""The routes that launch runs, and give them orders."""

import asyncio
from typing import get_args

from aiohttp import web
from msgspec import Struct

from supervisor._agents.approvals import MAX_REASON_CHARS
from supervisor._journal.journal import Journal
from supervisor._journal.records import Answer, Order, OrderAction
from supervisor._server.operations import asking
from supervisor._server.operations.asking import RUN, Route, answer, check_query
from supervisor._server.operations.controls import Controls
from supervisor._views import runs
from supervisor._wire.types import BadRequest
from supervisor.errors import UsageError


class _Launch(Struct, forbid_unknown_fields=True):
    agent: str
    task: str | None = None


class _Message(Struct, forbid_unknown_fields=True):
    text: str
    reopen: bool = True
    """False keeps a message that is slow to arrive from undoing a cancellation."""


class _Answer(Struct, forbid_unknown_fields=True):
    call_id: str
    reason: str | None = None


class _Nothing(Struct, forbid_unknown_fields=True):
    pass


class Ordering:
    def __init__(self, journal: Journal, controls: Controls) -> None:
        self._journal, self._controls = journal, controls
        self.routes = [
            Route("POST", "/api/runs", self._launch),
            Route("POST", f"{RUN}/({'|'.join(get_args(OrderAction))})", self._order),
            Route("POST", f"{RUN}/({'|'.join(get_args(Answer))})", self._answer),
            Route("GET", "/api/agents", self._agents),
        ]

    async def _launch(self, request: web.BaseRequest) -> web.Response:
        """Launches one of the config's agents, and answers 201 with the run.

        The body is `{"agent": NAME}`, with an optional `task`. An agent that has no task in the config needs
        one.
        """
        check_query(request)
        asked = await asking.body(request, _Launch)
        if asked.task is not None and not asked.task.strip():
            raise BadRequest("task: it is empty; leave it out to use the config's")
        if asked.task is None and (entry := self._controls.agents.get(asked.agent)) and not entry.is_launched:
            raise BadRequest(
                f"task: {asked.agent} is another agent's tool, and has no task of its own; give one"
            )
        run = await self._controls.launch(asked.agent, asked.task)
        return answer(runs.run_fields(await asking.stored(self._journal, run)), 201)

    async def _order(self, request: web.BaseRequest, run: str, action: OrderAction) -> web.Response:
        """Gives an order to a run or to a gateway's conversation, and answers with the run once that is
        stored.

        - `message` puts the text of `{"text": TEXT}` before the model, and reopens a run that has stopped.
          With `"reopen": false`, a cancelled run refuses it with 409.
        - `pause` holds the run and its children before their next request or tool call.
        - `continue` lets a paused run go on, or reopens one that failed or was cancelled.
        - `escalate` gives the next attempt to the next fallback.
        - `cancel` stops the run and its children now.

        On a fleet, 202 means that the order is kept for the run's next worker.
        """
        check_query(request)
        asked = await asking.body(request, _Message if action == "message" else _Nothing)
        text = asked.text if isinstance(asked, _Message) else ""
        if action == "message" and not text.strip():
            raise BadRequest("text: it is empty; say what the agent should do")
        may_reopen = not isinstance(asked, _Message) or asked.reopen
        return await self._carry_out(run, Order(action, text), may_reopen=may_reopen)

    async def _answer(self, request: web.BaseRequest, run: str, action: Answer) -> web.Response:
        """Answers a request for approval, and gives the run once the answer is stored, or 202 as an order
        does.

        The body is `{"call_id": ID}`, with an optional `reason` of up to 10,000 characters. The model reads
        the reason for a denial. The path may name the launched run or the child that made the call. The same
        answer again changes nothing. Any other late answer, or an unknown `call_id`, gets 409.
        """
        check_query(request)
        asked = await asking.body(request, _Answer)
        if not asked.call_id:
            raise BadRequest("call_id: it is empty; use that of one of the run's approval_requests")
        if len(reason := asked.reason or "") > MAX_REASON_CHARS:
            raise BadRequest(f"reason: it is too long; use at most {MAX_REASON_CHARS:,} characters")
        return await self._carry_out(run, Order(action, reason, call_id=asked.call_id))

    async def _carry_out(self, run: str, order: Order, *, may_reopen: bool = True) -> web.Response:
        # Its own task, since a client that leaves must not cut an order in half.
        giving = asyncio.ensure_future(self._give(run, order, may_reopen=may_reopen))
        giving.add_done_callback(lambda done: done.cancelled() or done.exception())
        done = await asyncio.shield(giving)
        stored = await asking.stored(self._journal, run)
        fields = await self._journal.call(lambda store: runs.marked_fields(store, stored))
        return answer(fields, 200 if done else 202)

    async def _give(self, run: str, order: Order, *, may_reopen: bool) -> bool:
        stored = await asking.stored(self._journal, run)
        if stored.status == "cancelled" and not may_reopen:
            raise UsageError(f"run {run} was cancelled before the message came")
        return await self._controls.give(stored, order)

    async def _agents(self, request: web.BaseRequest) -> web.Response:
        """Lists the config's `agents`, each with its `name`, `provider` and `task`."""
        # Specialists come last, so that the dashboard offers an agent with a task first.
        entries = sorted(self._controls.agents.items(), key=lambda named: not named[1].is_launched)
        agents = [{"name": name, "provider": one.agent.provider, "task": one.task} for name, one in entries]
        return answer({"agents": agents})
