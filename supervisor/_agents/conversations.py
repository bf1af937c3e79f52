"""Finding a conversation by its name, in memory or in the journal."""

from collections import OrderedDict

from supervisor._agents.conversation import Conversation
from supervisor._agents.runtime import Runtime
from supervisor._journal.store import Store, storable
from supervisor._turn import snapshot
from supervisor._turn.settings import Settings
from supervisor.errors import ConfigError, UsageError

KEPT = 1000
_NAME_CHARS = 500


class Conversations:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.open: dict[str, Conversation] = {}
        self._opening: set[str] = set()
        self._closed: OrderedDict[str, Conversation] = OrderedDict()

    async def begin(self, name: str, settings: Settings) -> Conversation:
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
        return conversation

    async def end(self, conversation: Conversation, error: BaseException | None) -> None:
        try:
            await conversation._end(error)
        finally:
            self._closed[conversation.id] = self.open.pop(conversation.id)
            if len(self._closed) > KEPT:
                self._closed.popitem(last=False)

    async def shut_down(self) -> None:
        for conversation in tuple(self.open.values()):
            await conversation._end(None, shutdown=True)

    async def _find(self, name: str) -> Conversation:
        kept, journal = self._closed.pop(name, None), self._runtime.journal
        if journal is None:
            return kept or Conversation(self._runtime, self._runtime.session(name, name))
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
        conversation = Conversation(self._runtime, self._runtime.session(name, name))
        if isinstance(found, snapshot.Saved):
            conversation._restore(found)
        return conversation
