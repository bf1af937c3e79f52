"""Follows text that copies what came a fixed distance before it."""

_PROBE = 48
_CONTEXT = 1024


class Period:
    """The last `run` characters of `text` equal those `lag` before them. Both are 0 if nothing repeats."""

    __slots__ = ("_broken", "_context", "_keep", "_longest", "lag", "run", "text")

    def __init__(self, longest: int, keep: int = 0) -> None:
        """Follow units of up to `longest` characters, and `keep` at least so much text."""
        self._longest = longest
        self._keep = max(longest, keep) + 2 * _CONTEXT
        self.text = ""
        self.lag = self.run = self._broken = self._context = 0

    def add(self, piece: str) -> None:
        """Take a piece, which carries the run on or ends it."""
        text = self.text
        if len(text) > self._keep + _CONTEXT:
            text = text[-self._keep :]
        self.text = text = text + piece
        if not self.lag:
            self._broken = 0
        elif text.endswith(piece, 0, -self.lag):
            self.run += len(piece)
        else:
            self._broken, self._context = self.run, min(self.run + len(piece), _CONTEXT)
            self.lag = self.run = 0

    def search(self) -> bool:
        """Look for a run that reaches the end of the text, and say whether there is one."""
        lag = self._nearest(_PROBE)
        if not lag:
            return False
        run = self._reach(lag)
        # A unit may have repeats inside it. The context of the run that just broke leads to the whole unit.
        if self._broken > run and (outer := self._nearest(self._context)):
            lag, run = outer, self._reach(outer)
        self.lag, self.run = lag, run
        return True

    def following(self, size: int) -> str:
        """The `size` characters that would carry the run on."""
        start = len(self.text) - self.lag
        return (self.text[start : start + size] * (size // self.lag + 1))[:size]

    def _nearest(self, size: int) -> int:
        text = self.text
        start = len(text) - size
        found = text.rfind(text[start:], max(0, start - self._longest), -1) if start > 0 else -1
        return start - found if found >= 0 else 0

    def _reach(self, lag: int) -> int:
        """How far back from the end the text equals itself `lag` earlier."""
        text = self.text
        end = len(text)
        reach, step = 0, 256
        while step:
            start = end - reach - step
            if start >= lag and text.startswith(text[start : end - reach], start - lag):
                reach += step
            else:
                step //= 2
        return reach
