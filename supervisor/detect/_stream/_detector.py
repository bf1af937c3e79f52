"""Finds loops in one channel of a reply while it arrives."""

from functools import cache
from math import ceil

from supervisor.detect._stream._bars import Bars
from supervisor.detect._stream._circling import Circling
from supervisor.detect._stream._counting import Counting
from supervisor.detect._stream._novelty import GRAM, Novelty
from supervisor.detect._stream._period import Period
from supervisor.detect._stream._reader import Reader
from supervisor.detect._stream._recycling import Recycling
from supervisor.detect._stream._shape import SAMPLE, WORDS, Shape, encoded, shape_of
from supervisor.detect._stream._vocabulary import STRETCH, Vocabulary, few_labels
from supervisor.detect._stream._windows import Windows
from supervisor.detect._types import Finding, Severity
from supervisor.messages import Channel
from supervisor.policy import Policy

_BLOCK = 128
# For text that is all new, or has long been all old.
_LARGE_BLOCK = 192
_LONG_STALE = 4096
_SMALLEST_BLOCK = 8
_RESHAPE = 480
_FAMILIAR = 0.6
_HOLD_AFTER = 96
_HOLD_LONG_UNITS_AFTER = 1280
_WARNING = 0.6
_RECYCLING = 600
_WORKING_FIGURES = 8
_default_policy = cache(Policy)


class StreamDetector:
    """Watches one channel of one attempt. It does no I/O, and its memory is bounded.

    The text alone decides where it is judged, so findings do not depend on how it is cut into chunks.
    `prompt` is the last user message, and `loopy_value`, from 0 to 1, is how stuck the run already looks.
    """

    def __init__(
        self,
        policy: Policy | None = None,
        *,
        prompt: str = "",
        channel: Channel = "text",
        loopy_value: float = 0.0,
    ) -> None:
        policy = policy or _default_policy()
        self.novel = 0
        """Characters before this offset may be released. Those after it repeat the stream. It never falls."""
        self._channel = channel
        self._bars = Bars(policy, prompt, loopy_value)
        self._reader = Reader()
        self._novelty = Novelty()
        self._exact = Period(policy.stream.max_period)
        self._counting = Counting(self._bars)
        self._recycling = Recycling()
        self._windows = Windows(policy.stream.similarity)
        self._vocabulary = Vocabulary()
        self._circling = Circling(policy.stream.sentence_matches)
        self._pending = self._expected = self._expected_raw = ""
        self._block = _LARGE_BLOCK
        self._offset = self._piece_start = self._exact_onset = self._shape_due = 0
        self._stale = self._stale_before = 0
        self._exact_bar = 0.0
        self._shape = Shape.PROSE
        self._coded = self._fenced = self._holding = self._hinted = self._stopped = False

    def feed(self, text: str) -> Finding | None:
        """Take the next chunk. A stream gets at most one hint and one stop, and nothing after the stop."""
        if self._stopped:
            return None
        self._pending = pending = self._pending + text
        found = None
        if len(pending) >= self._block:
            start = 0
            while (end := start + self._block) <= len(pending):
                found = self._read(pending[start:end]) or found
                if self._stopped:
                    self._pending = ""
                    return found
                if not self._holding:
                    self.novel = self._offset
                start = end
            self._pending = pending = pending[start:]
            if self._holding and self._exact.run:
                self._expected = self._exact.following(self._reader.kept + self._block)
                self._expected_raw = self._expected[self._reader.kept :]
        if not self._holding or not (
            self._expected_raw.startswith(pending)  # Spares the decoding, when there are no escapes.
            or self._counting.numbered
            or self._expected.startswith(self._reader.peek(pending))
        ):
            self.novel = self._offset + len(pending)
        return found

    def close(self) -> Finding | None:
        """End the stream. One that ends by itself is no loop, so whatever was held is released."""
        if not self._stopped:
            self.novel = self._offset + len(self._pending)
        return None

    def _read(self, block: str) -> Finding | None:
        """Judge one block, and choose the size of the next."""
        self._offset += len(block)
        self._block = _BLOCK
        pieces = self._reader.read(block)
        if pieces is None:
            return None
        plain, masked = pieces
        size, start, self._piece_start = len(plain), self._piece_start, self._offset
        exact, counting, recycling = self._exact, self._counting, self._recycling
        template = counting.template
        exact.add(plain)
        counting.add(masked, size)
        if "`" in plain and exact.text.count("```", -size - 2) % 2:
            self._fenced = not self._fenced
        # A settled exact repeat has a bar of its own, which knows what the prompt asked for.
        if exact.run >= SAMPLE and exact.run >= 3 * exact.lag:
            recycling.score = min(recycling.score, self._bars.recycled / 4)
            self._holding, self._block = True, _LARGE_BLOCK
            return self._verbatim()

        once, twice, familiar = self._novelty.add(template.text, len(masked))
        if plain.isspace():
            once, twice, familiar = 1.0, 1.0, True
        self._stale = self._stale + size if once > _FAMILIAR else 0
        if self._stale > _LONG_STALE:
            self._block = _LARGE_BLOCK
        # The index sees little of a piece that is mostly digits.
        if familiar or 2 * len(masked) < size:
            self._search(size, max(1, len(masked)), self._offset - start)
        self._holding = exact.run >= _HOLD_AFTER and exact.run >= min(exact.lag, _HOLD_LONG_UNITS_AFTER)
        if not recycling.score:
            recycling.onset = max(0, start - GRAM)
        if twice > _FAMILIAR or recycling.score:
            self._recycle(size, masked, once, twice)
        if exact.run or template.run or recycling.score:
            found = self._verbatim() or self._counter() or self._near()
            self._holding = self._holding or counting.numbered
            if found:
                return found
        elif once < _FAMILIAR:
            self._block = _LARGE_BLOCK
        if self._offset >= self._vocabulary.due and (found := self._churn(once > _FAMILIAR)):
            return found
        # Text that is recycled word for word has its own warning.
        if self._hinted or self._fenced or self._holding or recycling.score > _RECYCLING:
            return None
        span = self._circling.add(plain, self._offset, exact.text, template.text, familiar=once > _FAMILIAR)
        if not span or self._reshape() not in WORDS or self._bars.invited:
            return None
        return self._find("circling", "several sentences restated earlier ones", self._offset - span, "hint")

    def _search(self, plain: int, masked: int, raw: int) -> None:
        """Look for runs that the last piece belongs to, given its length in each view."""
        exact, end = self._exact, self._offset - self._reader.kept
        if not exact.run and exact.search():
            # Escapes make the raw text longer than the plain text in which a run is measured.
            stretch = raw / plain if raw > plain + _SMALLEST_BLOCK else 1
            self._exact_onset = end - round(exact.run * stretch)
            self._exact_bar, self._stale_before = 0.0, max(0, self._stale - exact.run)
        if not self._counting.template.run:
            self._counting.search(end, raw / masked, plain / masked)

    def _recycle(self, size: int, masked: str, once: float, twice: float) -> None:
        counting, recycling, text = self._counting, self._recycling, self._exact.text
        if not recycling.score:
            self._windows.reset()
        if self._offset >= self._shape_due:
            self._reshape()
        rows = counting.rows
        if twice and not counting.numbered:
            twice = recycling.recycled(text, size, twice, masked.count("0"), rows=rows)
        recycling.add(size, twice, 1 - once, self._shape, self._offset)
        if once > _FAMILIAR and self._shape in WORDS and not rows and not self._holding:
            self._windows.add(text, size)

    def _reshape(self, size: int = SAMPLE) -> Shape:
        # While nothing new comes, the shape is unlikely to change.
        self._shape_due = self._offset + min(_RESHAPE + self._stale // 4, 4 * _RESHAPE)
        sample = self._exact.text[-min(size, SAMPLE) :]
        shape = shape_of(sample, self._fenced or self._channel == "arguments")
        # Words that follow code are its comments.
        self._coded = shape is Shape.CODE or (self._coded and shape not in WORDS)
        self._shape = Shape.CODE if self._coded and shape is Shape.FENCED else shape
        return self._shape

    def _end_block_within(self, chars: float) -> None:
        if chars < self._block:
            self._block = max(_SMALLEST_BLOCK, ceil(chars))

    def _verbatim(self) -> Finding | None:
        exact = self._exact
        if not exact.run:
            return None
        bar = self._exact_bar or self._bars.least(exact.lag, self._stale_before)
        if exact.run >= bar and not self._exact_bar:
            self._reshape(exact.run + exact.lag)
            if encoded(exact.text[: -exact.run - exact.lag]):
                self._shape = Shape.RECORDS
            unit = exact.text[-exact.lag :]
            bar = self._exact_bar = self._bars.repeat(unit, self._shape, self._stale_before)
        if exact.run < bar:
            self._end_block_within(bar - exact.run - self._reader.kept)
            return None
        copies = exact.run // exact.lag + 1
        what = "one character" if exact.lag == 1 else f"the same {exact.lag} characters"
        return self._find("verbatim", f"the output repeated {what} {copies} times", self._exact_onset)

    def _counter(self) -> Finding | None:
        counting = self._counting
        if not counting.template.run:
            return None
        if wait := counting.wait(self._exact, self._reshape):
            self._end_block_within(wait)
            return None
        evidence = f"the output repeated one passage {counting.copies} times with only its numbers changed"
        return self._find("counter", evidence, counting.onset)

    def _near(self) -> Finding | None:
        recycling = self._recycling
        share, matched = recycling.score / self._bars.recycled, self._windows.matches / self._bars.windows
        if not share or self._counting.numbered or (share < _WARNING and matched < 1):
            return None
        template = self._counting.template
        if template.run >= 2 * template.lag > 0 and self._bars.wants(template.run // template.lag):
            return None
        leniency = self._bars.leniency
        if max(share, matched) >= leniency or not self._hinted:
            leniency = self._leniency()
        if max(share, matched) >= leniency:
            evidence = (
                f"the last {self._offset - recycling.onset} characters almost wholly repeated earlier output"
            )
            return self._find("near", evidence, recycling.onset)
        if share >= _WARNING * leniency and not self._hinted:
            return self._find("low_novelty", "the output was adding little new", recycling.onset, "hint")
        return None

    def _churn(self, familiar: bool) -> Finding | None:
        vocabulary = self._vocabulary
        vocabulary.add(self._exact.text, self._counting.template.text, self._offset, familiar=familiar)
        if vocabulary.filler >= self._bars.recycled * self._bars.label_leniency and not self._holding:
            self._reshape()
            evidence = f"the last {vocabulary.filler} characters were only symbols or closing tags"
            return self._find("churn", evidence, self._offset - vocabulary.filler)
        if vocabulary.closed and (self._holding or self._reshape() not in WORDS):
            vocabulary.closed = 0
        # Text that is about to be stopped as recycled is left to that rule, which knows its onset better.
        if self._recycling.score >= _WARNING * self._bars.recycled:
            return None
        if not vocabulary.closed or vocabulary.closed < self._bars.recycled * self._leniency():
            return None
        evidence = f"the last {vocabulary.closed} characters only rearranged words that were already used"
        return self._find("churn", evidence, self._offset - vocabulary.closed - STRETCH)

    def _leniency(self) -> float:
        return self._bars.label_leniency if few_labels(self._exact.text[-SAMPLE:]) else self._bars.leniency

    def _find(self, kind: str, evidence: str, onset: int, severity: Severity = "stop") -> Finding:
        self._hinted = True
        self._stopped = severity == "stop"
        structured = self._channel == "arguments" or self._shape not in WORDS
        if kind == "verbatim":
            structured = structured or self._bars.dictated(self._exact.text[-self._exact.lag :])
        elif not self._counting.numbered:
            # Working with figures, or a column of labels, may be a long answer that will end by itself.
            figures = self._counting.template.text.count("0", -SAMPLE)
            structured = structured or figures >= _WORKING_FIGURES or few_labels(self._exact.text[-SAMPLE:])
        return Finding(
            kind,
            evidence,
            severity,
            monitor="stream",
            channel=self._channel,
            offset=self._offset,
            onset=max(0, onset),
            structured=structured,
        )
