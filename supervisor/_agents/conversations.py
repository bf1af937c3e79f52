"""Finding a conversation by its name, in memory or in the journal."""

from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from supervisor._agents.conversation import Conversation
from supervisor._agents.outcome import RunResult
from supervisor._agents.runtime import Runtime
from supervisor._journal.store import Store, storable
from supervisor._turn import snapshot
from supervisor._turn.interruption import is_interruption
from supervisor._turn.settings import Settings
from supervisor.errors import ConfigError, ProvidersUnavailable, UsageError, describe

KEPT = 1000
_NAME_CHARS = 500


class Conversations:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.open: dict[str, Conversation] = {}
        self._opening: set[str] = set()
        self._closed: OrderedDict[str, Conversation] = OrderedDict()

    @asynccontextmanager
    async def opened(self, name: str, settings: Settings) -> AsyncIterator[Conversation]:
        self._runtime.task_group()
        if name in self.open or name in self._opening:
            raise UsageError(f"conversation {name!r} is already open; take its turns one at a time")
        self._opening.add(name)
        try:
            conversation = await self._find(name)
        finally:
            self._opening.discard(name)
        conversation._begin(settings)
        self.open[name] = conversation
        result = RunResult("completed", None)
        try:
            yield conversation
        except BaseException as error:
            result = _ended_by(error)
            raise
        finally:
            try:
                await conversation._end(result)
            finally:
                self._closed[name] = self.open.pop(name)
                if len(self._closed) > KEPT:
                    self._closed.popitem(last=False)

    async def shut_down(self) -> None:
        for conversation in tuple(self.open.values()):
            await conversation._end(RunResult("cancelled", None, reason="shutdown"))

    async def _find(self, name: str) -> Conversation:
        kept, journal = self._closed.pop(name, None), self._runtime.journal
        if journal is None:
            return kept or Conversation(self._runtime, name)
        if storable(name) != name or len(name) > _NAME_CHARS:
            wanted = f"valid Unicode of up to {_NAME_CHARS} characters, with no NUL"
            raise ConfigError(f"a conversation's name must be {wanted}, and {name!r:.80} is not")
        recorder = kept._session.recorder if kept else None

        def claim(store: Store) -> object:
            """Return the new version alone if what is in memory is current."""
            if (stored := store.run(name)) is None:
                return None
            if not stored.head.conversation:
                raise ConfigError(f"{name!r} is the id of a launched run; choose another name")
            if recorder and not recorder.error and stored.version == recorder.version:
                claimed = store.claim(name)
                if claimed and claimed[0].version == recorder.version + 1:
                    return claimed[0].version
            return snapshot.claim(store, name)

        found = await journal.call(claim)
        if isinstance(found, int) and kept:
            kept._session.recorder.version = found
            return kept
        return Conversation(self._runtime, name, found if isinstance(found, snapshot.Saved) else None)


def _ended_by(error: BaseException) -> RunResult:
    if is_interruption(error):
        return RunResult("cancelled", None, reason="cancelled")
    reason = "providers_unavailable" if isinstance(error, ProvidersUnavailable) else "error"
    return RunResult("failed", None, reason=reason, detail=describe(error))
