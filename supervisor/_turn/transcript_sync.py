"""Keeps what providers are sent in step with a list of messages that someone else owns."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from supervisor._guard.history import after_last_reply
from supervisor._journal.records import Node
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

    def follow(self, messages: Sequence[Message], keys: Sequence[str], nodes: Mapping[str, Node] = {}) -> int:
        """Return the position from which the messages were added anew.

        `nodes` has, by key, the notes and hidden turns of replies that are no longer in memory.
        """
        transcript = self._session.transcript
        pairs = enumerate(zip(keys, self.keys, strict=False))
        same = next((at for at, (new, old) in pairs if new != old), min(len(keys), len(self.keys)))
        start, changed = same, same < len(self.keys)
        if changed and self._is_edited_reply(messages, same) and keys[same] not in nodes:
            self._rewind(same, self.ends[same] - 1)  # The notes and hidden turns that led to it stay.
        elif changed:
            self.truncate(start := after_last_reply(messages, same))
        start = min(start, len(self.keys))

        for message, key in zip(messages[start:], keys[start:], strict=True):
            if node := nodes.get(key):
                if node.notes and transcript.messages:
                    transcript.append_to_last(node.notes)
                for each in node.messages:
                    transcript.add(each)
            else:  # Signed thinking is bound to all that came before it.
                self._session.add_message(replace(message, origin=None) if changed else message)
            self.mark(key)
        return start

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
