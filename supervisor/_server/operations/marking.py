"""The routes for marks."""

import anyio
from aiohttp import web
from msgspec import Struct

from supervisor._agents.runtime import Runtime
from supervisor._journal.codec import encode
from supervisor._journal.journal import Journal
from supervisor._journal.marks import Verdict
from supervisor._journal.store import Store
from supervisor._scan.false_alarm.process import Question, ask
from supervisor._server.operations import asking, streams
from supervisor._server.operations.asking import INTERVENTION, Route, answer, check_query
from supervisor._views import marks


class _Mark(Struct, forbid_unknown_fields=True):
    verdict: Verdict | None


class Marking:
    def __init__(self, runtime: Runtime, journal: Journal) -> None:
        self._runtime, self._journal = runtime, journal
        self._replaying = anyio.Lock()
        self.routes = [
            Route("POST", f"{INTERVENTION}/mark", self._mark),
            Route("GET", f"{INTERVENTION}/setting", self._setting),
            Route("GET", "/api/marks", self._export),
        ]

    async def _mark(self, request: web.BaseRequest, run: str, which: str) -> web.Response:
        """Marks an intervention as right or wrong.

        The body is `{"verdict": "right"}` or `{"verdict": "wrong"}`, and a verdict of `null` deletes the
        mark. If no recording can be kept for the mark, the answer's `missing` says why.
        """
        check_query(request)
        verdict = (await asking.body(request, _Mark)).verdict
        journal, number = self._journal, int(which)
        marked = {"number": number, "verdict": verdict}

        def forget(store: Store) -> bool:
            return not store.run(run) and store.forget_pruned_mark(run, number)

        if verdict is None and asking.is_storable(run) and await journal.call(forget):
            return answer(marked)
        await asking.intervention(self._journal, run, which)
        recorded = await journal.browse(lambda store: marks.record(store, run, number)) if verdict else None

        def mark(store: Store) -> bool:
            store.mark(run, number, verdict)
            if isinstance(recorded, marks.Recorded):
                store.keep_recording(run, number, encode(recorded))
            return (run, number) in store.unrecorded_marks()

        return answer(marked | ({"missing": recorded} if await journal.call(mark) else {}))

    async def _export(self, request: web.BaseRequest) -> web.StreamResponse:
        """Exports the marked interventions as JSON Lines, for `supervisor calibrate`.

        The header `X-Supervisor-Left-Out` counts the marks that it leaves out, and
        `X-Supervisor-Left-Out-Why` is a JSON object with the count for each reason.
        """
        return await streams.marked(request, self._journal)

    async def _setting(self, request: web.BaseRequest, run: str, which: str) -> web.Response:
        """Finds the smallest change to the policy that would have let this stop pass.

        It gives the change as `toml` and as `changes`, with `why`, and its `effect` on the stored runs. This
        can take 15 seconds of CPU time, and gives 504 after two minutes.
        """
        check_query(request)
        await asking.intervention(self._journal, run, which)
        async with self._replaying:  # However many ask, replays take one core.
            return answer(await ask(Question(self._journal._location, run, int(which), self._runtime.policy)))
