"""One branch of a gateway's run: a session that follows the history which its client sends."""

import asyncio
from collections.abc import Mapping

from msgspec.structs import replace

from supervisor._events.reporter import Reporter
from supervisor._gateway import images
from supervisor._gateway.branch_transcript import BranchTranscript
from supervisor._gateway.client_history import ClientHistory
from supervisor._gateway.finding import Found
from supervisor._gateway.history_copy import Copied
from supervisor._gateway.history_tree import HistoryTree
from supervisor._gateway.loading import Line, load_patches
from supervisor._gateway.pacing import Pace
from supervisor._gateway.placing import Placer, Recipient
from supervisor._guard.history import Checkpoint, HistorySync, News, SyncState, after_last_reply
from supervisor._guard.monitors import Evidence, Query, Snapshot
from supervisor._journal.journal import Journal
from supervisor._journal.records import ELSEWHERE, Node, Patch
from supervisor._turn.compaction import BYTES_PER_TOKEN
from supervisor._turn.session import Session
from supervisor._turn.transcript_sync import TranscriptSync
from supervisor.detect._pictures import sketch_url
from supervisor.events import ThinkingDropped
from supervisor.messages import Message, Reasoning
from supervisor.policy import Policy

_MESSAGES_PER_STEP = 32
_EMPTY_BYTES = 30_000
_BYTES_PER_MESSAGE = 400
_BYTES_PER_SAVED_BYTE = 8
"""How much more memory the monitors take than their saved state."""


class Branch:
    """The session's history is the client's, with what each response's patch adds: notes and hidden turns."""

    def __init__(self, journal: Journal, reporter: Reporter, tree: HistoryTree, policy: Policy) -> None:
        self._journal, self._tree = journal, tree
        self.policy = policy
        self.transcript = BranchTranscript(reporter.recorder, tree)
        self.session = Session(reporter, self.transcript)
        self.session.guard.configure(policy)
        self.sync = TranscriptSync(self.session)
        self.placer = Placer()
        self.node: Node | None = None
        """That of the response which the branch goes on from."""
        self.positions: dict[str, int] = {}
        """Where the tree has its latest replies, by their keys."""
        self.stem: str | None = None
        """For the node of the response that is being made."""
        self.instructions = ""
        self.evidence_bytes = 0
        self.copied = Copied()
        self._kept: tuple[str | None, int] = None, 0
        """The last request's base, and how many of its first messages the tree already had by that node."""
        self._stored = 0
        """How many of the first messages in `sync` this branch's tree has."""

    @property
    def head(self) -> str | None:
        """The key of the node that the branch goes on from."""
        return self.session.guard.history.head.key or None

    @property
    def size(self) -> int:
        """An estimate of the memory that it takes."""
        guard, transcript = self.session.guard, self.transcript
        history = BYTES_PER_TOKEN * transcript.tokens + _BYTES_PER_MESSAGE * transcript.length
        checkpoints = _BYTES_PER_MESSAGE * 2 * len(guard.history.checkpoints)
        saved = [snapshot.monitors.size for snapshot in guard.snapshots]
        monitors = sum(saved) + _BYTES_PER_SAVED_BYTE * sum(saved[-1:])
        return _EMPTY_BYTES + 2 * history + checkpoints + monitors + self.evidence_bytes

    def goes_on_to(self, history: ClientHistory) -> bool:
        """Whether a history is its unanswered request again, or its whole history and no other reply."""
        if self.instructions != history.instructions or self.session.halt_error:
            return False
        at, keys = history.last_reply, self.sync.keys
        extends = self.stem is None and len(keys) > at >= 0 and keys[at] == history.keys[at] == self.head
        return extends or self.session.guard.history.state.request == history.keys[-1]

    def has_passed(self, key: str | None) -> bool:
        return any(checkpoint.key == key for checkpoint in self.session.guard.history.checkpoints)

    # Where it starts from

    def restore(self, line: Line, found: Found, sync: SyncState) -> None:
        """Restore the ladder, notes and evidence of the line's last node, or of the halt that follows it."""
        guard, evidence = self.session.guard, Evidence()
        checkpoints: list[Checkpoint] = []
        snapshots: list[Snapshot] = []
        for key, node in line.nodes:
            evidence.add(node.evidence)
            if line.monitors and not snapshots:
                snapshots.append(Snapshot(key, evidence.total, self.policy, line.monitors, stored=True))
            checkpoint = Checkpoint.of(node.messages[-1], node.request, evidence.total, node.state.standing)
            checkpoints.append(replace(checkpoint, key=key))
            if node.run == self.session.reporter.run and node.position is not None:
                self.positions[key] = node.position
        self.node = line.nodes[-1][1] if line.nodes else None
        if (last := found.halt or self.node) is None:
            guard.history.state = sync
            return
        if found.halt:
            evidence.add(last.evidence)
            sync = last.state.sync or sync
        guard.restore(
            guard.state, last.state.notes, evidence, HistorySync(checkpoints, sync), None, snapshots
        )
        guard.stand_at(last.state.standing)
        if found.halt and last.state.halt:
            guard.halt(*last.state.halt)
        self.session.clock.set(last.state.clock_after(last.time))

    def fork(self, source: "Branch", key: str, node: Node, sync: SyncState) -> None:
        """Become a copy of another branch as it was after the response with that key and node."""
        self.session.guard.fork(source.session.guard, key, node.state.notes, sync)
        self.node, self.evidence_bytes = node, source.evidence_bytes
        if source._tree is self._tree:
            self.positions = dict(source.positions)
        self.session.clock.set(node.state.clock_after(node.time))

    def copy_history(self, source: "Branch") -> None:
        """Start from what providers were sent for another branch, to spare working all of it out again."""
        self.transcript.copy(source.transcript)
        self.sync.keys, self.sync.ends = list(source.sync.keys), list(source.sync.ends)
        self.placer, self.instructions = source.placer.copy(), source.instructions
        self.copied, (base, count) = source.copied, source._kept
        self._stored = source._stored if source._tree is self._tree else count if base == self.head else 0

    async def prepare(self, history: ClientHistory, to: Recipient) -> None:
        """Do ahead of time what the next request needs done, if it starts with this history."""
        guard = self.session.guard
        await self._follow_for_providers(history, Found(exact=history.last_reply), quiet=True)
        await self.placer.place(history, self.transcript.messages, self.sync.ends, to)
        guard.take_replies(guard.monitors.answer(Query(guard.evidence.total)))

    # A request

    async def follow(self, history: ClientHistory, found: Found) -> News:
        """Take a request: for the providers, then for the journal, and then for the monitors."""
        session, transcript = self.session, self.transcript
        same = await self._follow_for_providers(history, found)
        news = session.guard.follow(history.messages, history.keys, background=False)
        if news.fork:
            self.node = found.nodes.get(news.fork.key)
            transcript.tip = self.positions.get(news.fork.key, ELSEWHERE) if news.fork.key else None

        def as_stored(at: int) -> Message:
            return history.with_images(session.as_sent(history.messages[at]), at)

        start, length = len(history.messages) - len(news.messages), self._tree.length
        stored = max(min(same, self._stored), found.exact + 1)
        transcript.tip, kept = await self._tree.add_request(
            history, stored, start - news.skipped, transcript.tip, as_stored, detached=self.stem == ""
        )
        if self._kept[0] == self.head:  # What an earlier try stored came after the base too.
            kept = min(kept, self._kept[1])
        self._kept, self._stored = (self.head, kept), len(history.keys) + 1
        if history.prefill:
            await self._tree.add_once(history.prefill)
        is_newest = transcript.tip is not None and transcript.tip >= length
        transcript.begin_turn(as_stored(len(history.messages) - 1) if is_newest else None)

        sketched = [await _sketched(history, at) for at in range(start, len(history.messages))]
        await session.observe_news(replace(news, messages=sketched))
        return replace(news, interrupted=True) if _only_changes_tools(news) else news

    async def _follow_for_providers(
        self, history: ClientHistory, found: Found, *, quiet: bool = False
    ) -> int:
        """Return how many messages at the start are those of the last request."""
        sync, messages, keys = self.sync, history.messages, history.keys
        if found.own_patch and self.instructions != history.instructions:
            sync.truncate(0)  # That history was another user's.
        self.instructions = history.instructions
        # A patch holds only the notes of its own request, so those of one that failed are dropped.
        if sync.keys and sync.keys[-1] != self.head:
            sync.truncate(after_last_reply(messages, min(len(sync.keys), len(messages))))
        start = sync.go_back(
            messages, keys, found.exact + 1 if found.edited is None else history.last_reply + 1
        )

        patches = await self._patches(history, start, found)
        unknown = (reply for key, reply in history.replies_of_ours(start) if key not in patches)
        if not quiet and (dropped := sum(Reasoning in map(type, reply.parts) for reply in unknown)):
            self.session.reporter.emit(ThinkingDropped, replies=dropped)
        pace = Pace()
        for at in range(start, len(messages), _MESSAGES_PER_STEP):
            sync.extend(messages[at : at + _MESSAGES_PER_STEP], keys[at : at + _MESSAGES_PER_STEP], patches)
            await pace()
        return start

    async def _patches(self, history: ClientHistory, start: int, found: Found) -> Mapping[str, Patch]:
        patches: dict[str, Patch] = {}
        if wanted := [history.keys[at] for at in history.replies(start, found.exact + 1)]:
            patches = await self._journal.look(
                lambda lookup: load_patches(lookup, wanted, history.instructions)
            )
        if found.edited:
            patches[history.keys[history.last_reply]] = Patch(found.edited.notes, found.edited.messages)
        return patches


def _only_changes_tools(news: News) -> bool:
    """With nothing new said, the model has the same question before it, and may give the same answer."""
    return bool(news.messages) and all(each.role == "system" and not each.text for each in news.messages)


async def _sketched(history: ClientHistory, position: int) -> Message:
    """Return a message for the monitors. Of a result's image, they need only a sketch."""
    message = history.messages[position]
    if message.role != "tool" or (whole := history.with_images(message, position)) == message:
        return message
    return await asyncio.to_thread(images.with_urls, whole, sketch_url)
