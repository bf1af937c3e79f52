"""Keeps what providers are sent in step with a list of messages that someone else owns."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from supervisor._guard.history import after_last_reply
from supervisor._journal.records import Patch
from supervisor._turn.session import Session
from supervisor.messages import Message


class TranscriptSync:
    """The owner's list lacks our notes, hidden turns and signatures.

    As far as that list still starts as it did, providers get what they got before. From the first change on
    they get the owner's version. What the monitors make of the change is the Guard's business.
    """

    def __init__(self, session: Session, entries: Sequence[tuple[str, int]] = ()) -> None:
        self._session = session
        self.keys = [key for key, _ in entries]
        """One for each of the owner's messages."""
        self.ends = [end for _, end in entries]
        """The length of the session's history after each of them."""
        self._edited = False

    def follow(self, messages: Sequence[Message], keys: Sequence[str]) -> None:
        start = self.go_back(messages, keys)
        self.extend(messages[start:], keys[start:])

    def go_back(self, messages: Sequence[Message], keys: Sequence[str], patched: int = 0) -> int:
        """Drop what the owner has changed, and return the position from which to `extend`.

        The replies before position `patched` have patches of their own.
        """
        start = same = min(len(keys), len(self.keys))
        if keys[:same] != self.keys[:same]:
            start = same = next(at for at in range(same) if keys[at] != self.keys[at])
        self._edited = same < len(self.keys)
        if self._edited and self._is_edited_reply(messages, same) and same >= patched:
            self._rewind(same, self.ends[same] - 1)  # The notes and hidden turns that led to it stay.
        elif self._edited:
            self.truncate(start := after_last_reply(messages, same))
        return min(start, len(self.keys))

    def extend(
        self, messages: Sequence[Message], keys: Sequence[str], patches: Mapping[str, Patch] = {}
    ) -> None:
        """`patches` has, by key, the notes and hidden turns of replies that are no longer in memory."""
        transcript = self._session.transcript
        for message, key in zip(messages, keys, strict=True):
            if patch := patches.get(key):
                if patch.notes and transcript.messages:
                    transcript.append_to_last(patch.notes)
                for each in patch.messages:
                    transcript.add(each)
            elif self._edited and message.origin:  # Signed thinking is bound to all that came before it.
                self._session.add_message(replace(message, origin=None))
            else:
                self._session.add_message(message)
            self.mark(key)

    def replace_instructions(self, messages: Sequence[Message], keys: Sequence[str]) -> None:
        """Take a changed system prompt, such as one with a clock in it, and keep all that follows it."""
        transcript = self._session.transcript
        history = list(transcript.messages)
        for at, (new, old, _) in enumerate(zip(messages, history, self.keys, strict=False)):
            if not new.role == old.role == "system":
                break
            history[at], self.keys[at] = new, keys[at]
        if history != transcript.messages:
            transcript.rewrite([replace(each, origin=None) if each.origin else each for each in history])

    def mark(self, key: str) -> None:
        """Note that the session's history now ends with the owner's message of this key."""
        self.keys.append(key)
        self.ends.append(self._session.transcript.length)

    def truncate(self, count: int) -> None:
        """Keep the owner's first `count` messages, or none if compaction has since gone past them."""
        self._rewind(count, self.ends[count - 1] if count else 0)

    def _rewind(self, count: int, length: int) -> None:
        transcript = self._session.transcript
        if length < transcript.compacted:
            count = length = 0
        if length < transcript.length or not count:
            transcript.rewind(length)
        del self.keys[count:], self.ends[count:]

    def _is_edited_reply(self, messages: Sequence[Message], at: int) -> bool:
        transcript = self._session.transcript
        if at >= len(messages) or messages[at].role != "assistant" or self.ends[at] <= transcript.compacted:
            return False
        return transcript.messages[self.ends[at] - 1 - transcript.length].role == "assistant"
