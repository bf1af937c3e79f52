"""The history as providers see it, for a branch of a gateway's run."""

from collections.abc import Sequence

from msgspec.structs import replace

from supervisor._events.recorder import Recorder
from supervisor._gateway.history_tree import HistoryTree
from supervisor._turn.transcript import Transcript
from supervisor.messages import Message, Text


class BranchTranscript(Transcript):
    """What a turn adds goes into the run's tree, after `tip`. Following the client's edits stores nothing."""

    def __init__(self, recorder: Recorder, tree: HistoryTree) -> None:
        super().__init__(recorder)
        self._tree = tree
        self.tip: int | None = None
        """The position in the tree of the last message that the monitors have seen."""
        self._in_turn = False
        self._newest: Message | None = None
        """The message at `tip` as it was stored, if the request in hand stored it."""

    @property
    def position(self) -> int:
        return self._tree.length

    def begin_turn(self, newest: Message | None) -> None:
        self._in_turn, self._newest = True, newest

    def end_turn(self) -> None:
        self._in_turn, self._newest = False, None

    def store_context(self, intervention: int) -> None:
        self._recorder.put("context", intervention, self.tip)

    def _store_added(self, message: Message) -> None:
        if self._in_turn:
            self.tip, self._newest = self._tree.add([message], self.tip), message

    def _store_notes(self, notes: Sequence[str]) -> None:
        if not self._in_turn:
            return
        if self._newest is None or self.tip is None:  # It may have the notes of an earlier request.
            self._tree.add_aside([Message("user", note) for note in notes])
        else:
            self._newest = replace(self._newest, content=(*self._newest.parts, *map(Text, notes)))
            self._tree.add_notes(self.tip, self._newest)

    def _store_rewound(self, length: int) -> None:
        pass
