"""Recent replies that had no tool call, and the questions that they answered."""

import re
from collections import deque
from difflib import SequenceMatcher

from msgspec import Struct

from supervisor.detect._dialogue import command, weight
from supervisor.detect._measures import jaccard, levenshtein
from supervisor.detect._outcome import masked
from supervisor.detect._text import clip, digest, terms, tokens
from supervisor.detect._types import Prompt
from supervisor.policy import Policy

KEPT_CHARS = 4_000
_NORMALISED_CHARS = 16_000
_QUESTION_TOKENS = 80
_PROMPTS = 64
_GO_ON = re.compile(
    r"\b(?:continu\w*|proceed|go|going|on|next|more|and|yes|no|ok|okay|sure|weiter|sigue|да|дальше|продолж\w*)\b"
    r"|继 续|繼 續|続|次|계속"
)
_SAY_AGAIN = re.compile(
    r"\brepeat\b|\b(?:say|read|tell|send|show|give|come)\b.*\b(?:again|once more|one more time)|pardon"
    r"|n t (?:catch|hear)\b|^(?:what|huh|sorry|eh|wie bitte|comment|qué|что)$"
    r"|\brep[ie]t[aei]|répét|répèt|wiederhol|ripet|повтори|再 说|再 說|重 复|も う 一 度|다시 말"
)
_COMPLAINT = re.compile(r"\b(?:don t|do not|stop|never|why|keep|always|no|nicht|pas|не)\b|不 要|别")
_REQUEST_WORDS = 12


class Wording(Struct, frozen=True):
    """A text without differences of case, spacing and punctuation."""

    key: bytes
    tokens: tuple[str, ...]
    """Only those of a short text."""


class Reply(Struct, frozen=True):
    text: str
    """The first `KEPT_CHARS` characters, as they were written."""
    key: bytes
    terms: frozenset[str]
    question: Wording | None = None
    """The person's message that this reply first answered."""


class Replies:
    """Knows which replies would be duplicates, and when the person has asked for one."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy.turn
        self._chat = policy.preset == "chat"
        self.kept: deque[Reply] = deque(maxlen=policy.turn.window)
        self.question: Wording | None = None
        """A person's message that has no answer yet."""
        self._asked_again: set[bytes] = set()
        self._prompts: deque[bytes] = deque(maxlen=_PROMPTS)
        self._changed = False
        self.news = False
        """The unanswered message is none of the recent ones."""

    @property
    def forbidden(self) -> tuple[str, ...]:
        texts = dict.fromkeys(reply.text for reply in self.kept if reply.key not in self._asked_again)
        return tuple(text for text in texts if not self.excused(text))

    @property
    def new_question(self) -> bool:
        return self.question is not None and not self._asked_again

    def prompted(self, prompt: Prompt) -> bool:
        """Take in a prompt, and say whether the model should be told that it is a re-ask."""
        self.question, self._asked_again = None, set()
        heard = digest(masked(clip(prompt.text, _NORMALISED_CHARS)))
        self._changed = not self._prompts or heard != self._prompts[-1]
        self.news = heard not in self._prompts
        self._prompts.append(heard)
        if not prompt.person:
            return False
        key, sequence = _normalise(prompt.text)
        asked = self.question = Wording(key, tuple(sequence) if len(sequence) <= _QUESTION_TOKENS else ())
        bare = weight(sequence) <= 2 and not any(mark in prompt.text for mark in "?？؟")
        # "Continue" asks for what comes next, however often it is said.
        if not (bare and _GO_ON.search(" ".join(sequence))):
            self._asked_again = {r.key for r in self.kept if r.question and _same_question(r.question, asked)}
        said = " ".join(sequence)
        if (
            self.kept
            and weight(sequence) <= _REQUEST_WORDS
            and _SAY_AGAIN.search(said)
            and not _COMPLAINT.search(said)
        ):
            self._asked_again.add(self.kept[-1].key)
        return bool(self._asked_again) and not bare

    def add(self, text: str) -> bool:
        """Keep a reply, and say whether it is new."""
        reply = self.parse(text)
        earlier = self._matches(reply, len(text))
        # A copy does not become the answer to a second question, or asking that again would excuse a loop.
        copied = next((old for old in earlier if not new_numbers(old, reply)), None)
        self.kept.append(Reply(reply.text, reply.key, reply.terms, (copied or self).question))
        self.question, self._asked_again = None, set()
        self._changed = self.news = False
        return not earlier

    def excused(self, text: str) -> bool:
        """Whether a reply is a label or a move that may well be right again. None is, under `chat`."""
        if self._chat or (said := command(text)) is None:
            return False
        # As with a call, a person or an environment gets two tries at the same thing.
        tries = 1 if self.question is None else 2
        return self._changed or [command(old.text) for old in self.kept][-tries:] != [said] * tries

    def duplicated(self, reply: Reply, chars: int) -> list[Reply]:
        """The kept replies that this one duplicates, unless there is a reason to give it again."""
        matches = self._matches(reply, chars)
        if not matches or any(old.key in self._asked_again for old in matches) or self.excused(reply.text):
            return []
        if self._changed and not self._chat:
            # A batch job fills one form of words with each input's own facts.
            return [old for old in matches if not new_numbers(old, reply)]
        return matches

    def parse(self, text: str) -> Reply:
        key, sequence = _normalise(text)
        comparable = len(text) <= 2 * self._policy.short_chars
        return Reply(text[:KEPT_CHARS], key, terms(sequence) if comparable else frozenset())

    def _matches(self, reply: Reply, chars: int) -> list[Reply]:
        short = chars <= self._policy.short_chars and bool(reply.terms)
        return [
            old
            for old in self.kept
            if old.key == reply.key or (short and jaccard(old.terms, reply.terms) >= self._policy.similarity)
        ]


def new_numbers(old: Reply, new: Reply) -> bool:
    return any(char.isdigit() for word in new.terms - old.terms for char in word)


def _normalise(text: str) -> tuple[bytes, list[str]]:
    text = text.strip()
    sequence = tokens(clip(text, _NORMALISED_CHARS))
    middle = text[_NORMALISED_CHARS // 2 : -_NORMALISED_CHARS // 2]
    return digest((" ".join(sequence) or text) + middle), sequence


def _same_question(a: Wording, b: Wording) -> bool:
    """Equal, but for a typo or a word or two such as "please". Another name or number is another question."""
    if a.key == b.key:
        return True
    if jaccard(set(a.tokens), set(b.tokens)) < 0.5 or not a.tokens:
        return False
    extra = 0.0
    for tag, i, j, k, m in SequenceMatcher(None, a.tokens, b.tokens, autojunk=False).get_opcodes():
        old, new = "".join(a.tokens[i:j]), "".join(b.tokens[k:m])
        if tag == "equal":
            continue
        if not (old + new).isalpha() or (tag == "replace" and not _respelt(old, new)):
            return False
        if tag != "replace":
            extra += weight(a.tokens[i:j] + b.tokens[k:m])
    return extra <= min(2, min(weight(a.tokens), weight(b.tokens)) / 2)


def _respelt(a: str, b: str) -> bool:
    short, long = sorted((a, b), key=len)
    if len(short) <= 2:
        return long.isascii() and len(long) <= 3 and long.endswith(short)  # "what's" for "what is"
    return len(short) >= 5 and len(long) <= 32 and levenshtein(a, b) <= 1
