"""Finds loops in one channel of a reply while it arrives."""

from functools import cache

from supervisor.detect._types import Finding, Severity
from supervisor.detect.stream._bars import Bars
from supervisor.detect.stream._novelty import GRAM, Novelty
from supervisor.detect.stream._period import Period
from supervisor.detect.stream._reader import Reader
from supervisor.detect.stream._recycling import Recycling
from supervisor.detect.stream._sentences import Sentences
from supervisor.detect.stream._shape import Shape, shape_of, variation
from supervisor.messages import Channel
from supervisor.policy import Policy

_BLOCK = 64
_SAMPLE = 320
_LONGEST_TEMPLATE = 2000
_FAMILIAR = 0.6
_HOLD_AFTER = 96
_WARNING = 0.6
_default_policy = cache(Policy)


class StreamDetector:
    """Watches one channel of one attempt. It does no I/O, and its memory is bounded.

    Text is judged at fixed offsets, so findings do not depend on how it is cut into chunks. `prompt` is the
    last user message, and `loopy_value`, from 0 to 1, is how stuck the run already looks.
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
        self._policy = policy.stream
        self._channel = channel
        self._bars = Bars(policy, prompt, loopy_value)
        self._reader = Reader(_BLOCK - 16)
        self._novelty = Novelty()
        self._exact = Period(policy.stream.max_period)
        self._template = Period(_LONGEST_TEMPLATE)
        self._recycling = Recycling(policy.stream.similarity)
        self._sentences = Sentences()
        self._pending = ""
        self._offset = self._piece_start = self._shaped_at = self._template_due = 0
        self._exact_onset = self._template_onset = 0
        self._exact_bar = 0.0
        self._shape = Shape.PROSE
        self._fenced = self._holding = self._hinted = self._stopped = self._numbered = False

    def feed(self, text: str) -> Finding | None:
        """Take the next chunk. A stream gets at most one hint and one stop, and nothing after the stop."""
        if self._stopped:
            return None
        pending = self._pending + text
        found = None
        if len(pending) >= _BLOCK:
            whole = len(pending) - len(pending) % _BLOCK
            for start in range(0, whole, _BLOCK):
                found = self._read(pending[start : start + _BLOCK]) or found
                if self._stopped:
                    self._pending = ""
                    return found
                if not self._holding:
                    self.novel = self._offset
            pending = pending[whole:]
        self._pending = pending
        if not self._holding or self._departs(pending):
            self.novel = self._offset + len(pending)
        return found

    def close(self) -> Finding | None:
        """End the stream. One that ends by itself is no loop, so whatever was held is released."""
        if not self._stopped:
            self.novel = self._offset + len(self._pending)
        return None

    def _departs(self, pending: str) -> bool:
        return not self._numbered and not self._exact.predicts(self._reader.peek(pending))

    def _read(self, block: str) -> Finding | None:
        self._offset += _BLOCK
        pieces = self._reader.read(block)
        if pieces is None:
            return None
        plain, masked = pieces
        start, self._piece_start = self._piece_start, self._offset
        width = self._offset - start
        exact, template, recycling = self._exact, self._template, self._recycling

        once, twice = self._novelty.add(masked)
        if plain.isspace():
            once = twice = 1.0
        if exact.add(plain, once > _FAMILIAR):
            # Escapes make the raw text longer than the plain text in which a run is measured.
            stretch = width / len(plain) if width > len(plain) + 2 else 1
            self._exact_onset = max(0, self._offset - round(exact.run * stretch))
            self._exact_bar = 0.0
        if template.add(masked, once > _FAMILIAR and "0" in template.text[-_LONGEST_TEMPLATE:]):
            self._template_onset = max(0, self._offset - template.run * width // max(1, len(masked)))
            self._template_due, self._numbered = 0, False
        if "`" in plain and exact.text[-len(plain) - 2 :].count("```") % 2:
            self._fenced = not self._fenced

        if not recycling.score:
            recycling.onset = max(0, start - GRAM)
        if twice > _FAMILIAR or recycling.score:
            # The shape cannot change while the text repeats exactly.
            if self._offset >= self._shaped_at and not (self._exact_bar and exact.run):
                self._reshape()
            numbers = 0 if self._numbered else masked.count("0")
            recycling.add(len(plain), once, twice, self._shape, numbers)

        self._holding = exact.run >= _HOLD_AFTER and exact.run >= min(exact.lag, 4 * _SAMPLE)
        if once > _FAMILIAR and (found := self._verbatim() or self._counter() or self._recycled()):
            return found
        self._numbered = self._numbered and template.run > 0
        self._holding = self._holding or self._numbered
        return None if self._hinted or self._fenced or self._holding else self._circling(plain)

    def _reshape(self) -> Shape:
        self._shaped_at = self._offset + _SAMPLE
        self._shape = shape_of(self._exact.text[-_SAMPLE:], self._fenced or self._channel == "arguments")
        return self._shape

    def _verbatim(self) -> Finding | None:
        exact = self._exact
        if exact.run < self._bars.least(exact.lag):
            return None
        if not self._exact_bar:
            self._exact_bar = self._bars.repeat(exact.text[-exact.lag :], self._reshape())
        if exact.run < self._exact_bar:
            return None
        copies = exact.run // exact.lag + 1
        what = "one character" if exact.lag == 1 else f"the same {exact.lag} characters"
        return self._find("verbatim", f"the output repeated {what} {copies} times", self._exact_onset)

    def _counter(self) -> Finding | None:
        template, exact = self._template, self._exact
        lag = template.lag
        if template.run < max(lag, _HOLD_AFTER) or self._offset < self._template_due:
            return None
        fields = template.text[-lag:].count("0")
        length = self._offset - self._template_onset
        if not fields or exact.run + _BLOCK >= template.run or length < self._bars.least(lag):
            return None
        # Numbers make a copy longer than its template.
        unit = max(lag, lag * length // template.run)
        shape = self._reshape()
        varies = variation(exact.text[-min(length + unit, max(_SAMPLE, 4 * unit)) :], fields)
        self._numbered = varies == "labels" and shape in (Shape.PROSE, Shape.CODE)
        if self._numbered:
            bar = max(self._bars.repeat(exact.text[-unit:], shape), 2 * unit)
        else:
            bar = self._bars.counter(unit, shape)
        if length < bar or (varies == "data" and not self._numbered):
            self._template_due = self._offset + (int(min(bar - length, 1024)) if length < bar else 1024)
            return None
        evidence = f"the output repeated one passage {length // unit + 1} times with only its numbers changed"
        return self._find("counter", evidence, self._template_onset)

    def _recycled(self) -> Finding | None:
        recycling, exact = self._recycling, self._exact
        # A settled exact or numbered repeat has a bar of its own, which knows what the prompt asked for.
        if self._exact_bar and exact.run >= 3 * exact.lag > 0:
            recycling.score = min(recycling.score, self._policy.recycled_chars / 2)
            return None
        if recycling.score < _SAMPLE or self._numbered:
            return None
        if not self._holding:
            recycling.compare(exact.text)
        bar = self._bars.recycled()
        if recycling.score >= bar or recycling.strong * self._policy.recycled_chars >= 2 * bar:
            length = self._offset - recycling.onset
            evidence = f"the last {length} characters almost wholly repeated earlier output"
            return self._find("near", evidence, recycling.onset)
        if recycling.score >= _WARNING * bar and not self._hinted:
            return self._find("low_novelty", "the output was adding little new", recycling.onset, "hint")
        return None

    def _circling(self, plain: str) -> Finding | None:
        sentences = self._sentences
        sentences.add(plain)
        if sentences.matches < self._policy.sentence_matches:
            return None
        sentences.matches = 0
        if self._reshape() is not Shape.PROSE or self._bars.invited:
            return None
        onset = max(0, self._offset - sentences.span)
        return self._find("circling", "several sentences restated earlier ones", onset, "hint")

    def _find(self, kind: str, evidence: str, onset: int, severity: Severity = "stop") -> Finding:
        self._hinted = True
        self._stopped = severity == "stop"
        return Finding(
            kind,
            evidence,
            severity,
            monitor="stream",
            channel=self._channel,
            offset=self._offset,
            onset=onset,
            structured=self._channel == "arguments" or self._shape is not Shape.PROSE,
        )
