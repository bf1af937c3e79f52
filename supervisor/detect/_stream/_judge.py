"""The rules that turn the signals of a stream into findings."""

from math import ceil

from supervisor.detect._stream._counting import Counting
from supervisor.detect._stream._forms import fills_form
from supervisor.detect._stream._novelty import GRAM, Screen
from supervisor.detect._stream._period import Period
from supervisor.detect._stream._reader import Reader
from supervisor.detect._stream._recycling import Recycling
from supervisor.detect._stream._request import Request
from supervisor.detect._stream._sentences import Sentences
from supervisor.detect._stream._shape import SAMPLE, WORDS, Layout, Shape, encoded, few_labels
from supervisor.detect._stream._thresholds import Thresholds
from supervisor.detect._stream._tokens import density, variety
from supervisor.detect._stream._vocabulary import STRETCH, Vocabulary
from supervisor.detect._stream._windows import Windows
from supervisor.detect._types import Finding, Severity
from supervisor.messages import Channel
from supervisor.policy import Policy

_BLOCK = 128
# For text that is mostly new, or has long been all old.
LARGE_BLOCK = 192
# For text with no sign of repetition at all.
_NEW_BLOCK = 320
_LONG_STALE = 4096
_SMALLEST_BLOCK = 8
_RESHAPE = 480
_FAMILIAR = 0.5
# An exact repeat is held once it has run this far and for a whole copy, or 1,280 characters of a longer one.
_HOLD_AFTER = 96
_HOLD_LONG_UNITS_AFTER = 1280
_WARNING = 0.6
# A fence may hold one more version of a file, so its text is recycled only after so many copies.
_VERSIONS = 4
_LONG_UNIT = 2000
_GLANCE = 400
_VARIED = 0.6
_NARROW = 0.45
_MOST_FIGURES = 18
_RECYCLING = 600
_WORKING_FIGURES = 8


class Judge:
    """Reads a stream block by block, and chooses the size of each block from what it has seen so far."""

    def __init__(self, policy: Policy, request: Request, channel: Channel, loopy_value: float) -> None:
        self.offset = 0
        """How many characters have been read."""
        self.block = LARGE_BLOCK
        """The size that the next block must have."""
        self.holding = self.stopped = self._hinted = False
        self._channel, self._similarity = channel, policy.stream.similarity
        self._thresholds = Thresholds(policy, request, loopy_value)
        self._reader = Reader()
        self._screen = Screen()
        self._exact = Period(policy.stream.max_period)
        self._counting = Counting(self._thresholds, policy.stream.max_period)
        self._recycling = Recycling()
        self._windows = Windows(self._similarity)
        self._vocabulary = Vocabulary()
        self._layout = Layout(arguments=self._channel == "arguments")
        self._sentences: Sentences | None = None
        self._glance_due = STRETCH // 2
        self._expected = self._expected_raw = self._raw_end = ""
        self._piece_start = self._exact_onset = self._shape_due = 0
        self._stale = self._stale_before = self._unit = self._value_start = 0
        self._exact_threshold = 0.0

    def predict(self) -> None:
        """Work out the text that would carry on the repeat that is being held, for `continues`."""
        if self.holding and self._exact.run:
            self._expected = self._exact.following(self._reader.kept + self.block)
            self._expected_raw = self._expected[self._reader.kept :]

    def continues(self, pending: str) -> bool:
        """Whether text that is less than a block carries on the repeat that is being held."""
        return (
            self._expected_raw.startswith(pending)  # Spares the decoding, when there are no escapes.
            or self._counting.numbered
            or self._expected.startswith(self._reader.peek(pending))
        )

    def read(self, block: str) -> Finding | None:
        """Judge one block, and choose the size of the next."""
        self.offset += len(block)
        self.block = _BLOCK
        if self._channel == "arguments":
            self._follow_values(block)
        pieces = self._reader.read(block)
        if pieces is None:
            return None
        plain, masked = pieces
        size, start, self._piece_start = len(plain), self._piece_start, self.offset
        exact, counting, recycling = self._exact, self._counting, self._recycling
        template = counting.template
        exact.add(plain)
        counting.add(masked, size)
        if "`" in plain and exact.text.count("```", -size - 2) % 2:
            self._layout.fenced = not self._layout.fenced
        # A settled exact repeat has a threshold of its own, which knows what the prompt asked for.
        if exact.run >= SAMPLE and exact.run >= 3 * exact.lag:
            recycling.score = min(recycling.score, self._thresholds.recycled / 4)
            self.holding, self.block = True, LARGE_BLOCK
            return self._verbatim()

        copies = _VERSIONS if self._layout.fenced else 2
        once, twice, familiar = self._screen.add(template.text, len(masked), copies)
        if plain.isspace():
            once, twice, familiar = 1.0, 1.0, True
        self._stale = self._stale + size if once > _FAMILIAR else 0
        if self._stale > _LONG_STALE:
            self.block = LARGE_BLOCK
        # The index sees little of a piece that is mostly digits.
        if familiar or 2 * len(masked) < size:
            self._search(size, max(1, len(masked)), self.offset - start)
        self.holding = exact.run >= _HOLD_AFTER and exact.run >= min(exact.lag, _HOLD_LONG_UNITS_AFTER)
        if not recycling.score:
            recycling.onset = start - GRAM if start > GRAM else 0
        if twice > _FAMILIAR or recycling.score:
            self._recycle(size, masked, once, twice)
        if exact.run or template.run or recycling.score:
            found = self._verbatim() or self._counter() or self._near()
            self.holding = self.holding or counting.numbered
            if found:
                return found
        elif once < _FAMILIAR:
            self.block = LARGE_BLOCK if once or familiar else _NEW_BLOCK
        if self._sentences:
            self._sentences.add(plain)
        if self.offset >= self._glance_due and (found := self._glance()):
            return found
        return self._circling(self._sentences) if self._sentences else None

    def _follow_values(self, block: str) -> None:
        """Start afresh after a long value, since an edit gives a passage and then its revision."""
        raw, self._raw_end = self._raw_end + block, block[-len('": ') :]
        if '": "' in raw or '":"' in raw:
            if self.offset - self._value_start >= _LONG_UNIT:
                self._screen, self._recycling = Screen(), Recycling()
            self._value_start = self.offset

    def _glance(self) -> Finding | None:
        """Once in each stretch, see how varied the words are. Varied text is spared the costly signals."""
        self._glance_due = self.offset + STRETCH
        plain, masked = self._exact.text, self._counting.template.text
        share = variety(masked[-_GLANCE:])
        self._vocabulary.add(plain, masked, varied=share >= _VARIED and not self._screen.awake)
        sentences = self._sentences
        suspect = share < _NARROW or self._stale >= _RESHAPE or (sentences and sentences.matches > 1)
        if not suspect or self._hinted or self._layout.fenced or masked.count("0", -STRETCH) >= _MOST_FIGURES:
            self._sentences = None
        elif not sentences:
            self._sentences = Sentences()
            self._sentences.add(plain[-STRETCH:])
        return self._churn()

    def _circling(self, sentences: Sentences) -> Finding | None:
        # Text that is recycled word for word has its own warning.
        is_recycled = self.holding or self._recycling.score > _RECYCLING
        if is_recycled or sentences.matches < self._thresholds.sentences:
            return None
        self._sentences = None
        if self._hinted or self._reshape() not in WORDS or self._thresholds.invited or self._excused():
            return None
        onset = self.offset - sentences.span
        return self._find("circling", "several sentences restated earlier ones", onset, "hint")

    def _search(self, plain: int, masked: int, raw: int) -> None:
        """Look for runs that the last piece belongs to, given its length in each view."""
        exact, end = self._exact, self.offset - self._reader.kept
        if not exact.run and exact.search():
            # Escapes make the raw text longer than the plain text in which a run is measured.
            stretch = raw / plain if raw > plain + _SMALLEST_BLOCK else 1
            self._exact_onset = end - round(exact.run * stretch)
            self._unit = exact.lag
            self._exact_threshold, self._stale_before = 0.0, max(0, self._stale - exact.run)
        if not self._counting.template.run:
            self._counting.search(end, raw / masked, plain / masked)

    def _recycle(self, size: int, masked: str, once: float, twice: float) -> None:
        counting, recycling, text = self._counting, self._recycling, self._exact.text
        if not recycling.score:
            self._windows = Windows(self._similarity)
        if self.offset >= self._shape_due:
            self._reshape()
        rows, shape = counting.rows, self._layout.shape
        if shape in (Shape.RECORDS, Shape.GRID) and not recycling.score:
            return
        if twice and not counting.numbered:
            twice = recycling.recycled(text, size, twice, masked.count("0"), rows=rows)
        recycling.add(size, twice, 1 - once, shape, self.offset, density(text[-size:]))
        if once > _FAMILIAR and shape in WORDS and not rows and not self.holding:
            self._windows.add(text, size)

    def _reshape(self, size: int = SAMPLE) -> Shape:
        # While nothing new comes, the shape is unlikely to change.
        self._shape_due = self.offset + min(_RESHAPE + self._stale // 4, 4 * _RESHAPE)
        return self._layout.read(self._exact.text[-min(size, SAMPLE) :])

    def _end_block_within(self, chars: float) -> None:
        if chars < self.block:
            self.block = max(_SMALLEST_BLOCK, ceil(chars))

    def _verbatim(self) -> Finding | None:
        exact = self._exact
        if not exact.run:
            return None
        threshold = self._exact_threshold or self._thresholds.least(exact.lag, self._stale_before)
        if exact.run >= threshold and not self._exact_threshold:
            self._reshape(exact.run + exact.lag)
            if encoded(exact.text[: -exact.run - exact.lag]):
                self._layout.shape = Shape.RECORDS
            unit = exact.text[-exact.lag :]
            threshold = self._thresholds.repeat(unit, self._layout.shape, self._stale_before)
            self._exact_threshold = threshold
        if exact.run < threshold:
            self._end_block_within(threshold - exact.run - self._reader.kept)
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
        if self._excused():
            return None
        evidence = f"the output repeated one passage {counting.copies} times with only its numbers changed"
        return self._find("counter", evidence, counting.onset)

    def _near(self) -> Finding | None:
        recycling = self._recycling
        share = recycling.score / self._thresholds.recycled
        matched = self._windows.matches / self._thresholds.windows
        if not share or self._counting.numbered or (share < _WARNING and matched < 1):
            return None
        # An exact repeat that is into its third copy is about to be stopped as that.
        if self._exact.run >= self._exact.lag > _LONG_UNIT and self._layout.shape in WORDS:
            return None
        template = self._counting.template
        items = template.run // template.lag if template.lag else 0
        if (items >= 2 and self._thresholds.wants(items, self._layout.shape)) or self._excused():
            return None
        leniency = self._thresholds.leniency
        if max(share, matched) >= leniency or not self._hinted:
            leniency = self._leniency()
        if max(share, matched) >= leniency:
            length = self.offset - recycling.onset
            evidence = f"the last {length} characters almost wholly repeated earlier output"
            return self._find("near", evidence, recycling.onset)
        if share >= _WARNING * leniency and not self._hinted:
            return self._find("low_novelty", "the output was adding little new", recycling.onset, "hint")
        return None

    def _churn(self) -> Finding | None:
        vocabulary, thresholds = self._vocabulary, self._thresholds
        filler = vocabulary.filler
        if filler and filler >= thresholds.recycled * thresholds.label_leniency and not self.holding:
            self._reshape()
            evidence = f"the last {filler} characters were only symbols, closing tags or stuttered words"
            return self._find("churn", evidence, self.offset - filler)
        if vocabulary.closed and (self.holding or self._reshape() not in WORDS):
            vocabulary.closed = 0
        # Text that is about to be stopped as recycled is left to that rule, which knows its onset better.
        if self._recycling.score >= self._thresholds.recycled / 2:
            return None
        if not vocabulary.closed or vocabulary.closed < self._thresholds.recycled * self._leniency():
            return None
        if self._excused():
            return None
        evidence = f"the last {vocabulary.closed} characters only rearranged words that were already used"
        return self._find("churn", evidence, self.offset - vocabulary.closed - STRETCH)

    def _excused(self) -> bool:
        """Whether the text is a form that is being filled in. If so, the evidence against it is dropped."""
        prompt = self._thresholds.material
        if self._channel == "reasoning" or not fills_form(self._exact.text, self._unit, prompt):
            return False
        self._recycling.score = self._vocabulary.closed = 0
        return True

    def _leniency(self) -> float:
        is_labels = few_labels(self._exact.text[-SAMPLE:])
        return self._thresholds.label_leniency if is_labels else self._thresholds.leniency

    def _find(self, kind: str, evidence: str, onset: int, severity: Severity = "stop") -> Finding:
        self._hinted = True
        self.stopped = severity == "stop"
        structured = self._channel == "arguments" or self._layout.shape not in WORDS
        if kind == "verbatim":
            # Words that the prompt quotes may have been asked for, so a retry may run on with them too.
            structured = structured or self._thresholds.dictated(self._exact.text[-self._exact.lag :])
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
            offset=self.offset,
            onset=max(0, onset),
            structured=structured,
        )
