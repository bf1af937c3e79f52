"""History that is in more than one log, as after a fork or a resume.

It is counted in the first log that is read, and the monitors still see it in the others. A log with nothing
new is left out.
"""

from supervisor._scan.chat import Chat


class Copies:
    """Remembers one number for each reply that has been read."""

    def __init__(self) -> None:
        self._seen: set[int] = set()

    def mark(self, chat: Chat) -> bool:
        """Extend `chat.copied` over the leading replies that were read before. Say whether any is new."""
        if not chat.keys:
            return True
        digests = {at: _digest(chat, at) for at in chat.keys}
        for at in range(chat.copied, len(chat.messages)):
            role = chat.messages[at].role
            if role == "assistant" and digests.get(at) not in self._seen:
                self._seen.update(digests.values())
                return True
            if role == "assistant" or (role == "tool" and chat.copied):
                chat.copied = at + 1
        return False


def _digest(chat: Chat, at: int) -> int:
    reply = chat.messages[at]
    return hash((chat.keys[at], reply.text, *((call.name, call.arguments) for call in reply.tool_calls)))
