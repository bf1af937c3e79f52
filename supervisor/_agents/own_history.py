"""The history of a caller's own loop, as the Guard, the providers and the journal each need it."""

import hashlib
from collections.abc import Sequence

from supervisor._guard.history import CHECKPOINTS
from supervisor._guard.keys import history_keys, image_urls
from supervisor._guard.markers import without_markers
from supervisor._turn.session import Session
from supervisor._turn.transcript_sync import TranscriptSync
from supervisor.messages import Message


class OwnHistory:
    def __init__(self, session: Session, entries: Sequence[tuple[str, int]] = ()) -> None:
        self._session = session
        self._sync = TranscriptSync(session, entries)

    async def follow(self, given: Sequence[Message], background: bool) -> bool:
        """Take the caller's list. Return whether the caller heard only part of the last reply."""
        session, sync = self._session, self._sync
        messages = [each for each in map(without_markers, given) if each.role != "assistant" or each.parts]
        keys = [_exact_key(message) for message in messages]
        before = list(zip(sync.keys, sync.ends, strict=True))
        sync.replace_instructions(messages, keys)
        sync.follow(messages, keys)
        for at, entry in enumerate(zip(sync.keys, sync.ends, strict=True)):
            if before[at : at + 1] != [entry]:
                session.recorder.put("mirror", at, entry)
        if len(keys) < len(before):
            session.recorder.drop_from("mirror", len(keys))

        news = session.guard.follow(messages, history_keys(messages), background=background)
        if news.fork:
            session.recorder.drop_from("evidence", news.fork.evidence)
            session.recorder.drop_from("reply", news.fork.evidence + 1)
        await session.observe_news(news, "background" if background else "person")
        return news.interrupted

    def replied(self, reply: Message) -> None:
        session, sync, checkpoints = self._session, self._sync, self._session.guard.history.checkpoints
        if len(checkpoints) >= CHECKPOINTS:
            session.recorder.drop("reply", checkpoints[0].evidence)
        checkpoint = session.guard.replied(reply, session.clock())
        session.recorder.put("reply", checkpoint.evidence, checkpoint)
        sync.mark(_exact_key(reply))
        session.recorder.put("mirror", len(sync.keys) - 1, (sync.keys[-1], sync.ends[-1]))


def _exact_key(message: Message) -> str:
    """Digest all that survives a trip through a caller's dicts, so that providers get any edit to it."""
    calls = tuple((call.id, call.name, call.arguments) for call in message.tool_calls)
    rest = ascii((message.role, tuple(image_urls(message)), calls, message.tool_call_id))
    return hashlib.sha256((rest + message.text.strip()).encode(errors="surrogatepass")).hexdigest()[:32]
