"""Follows text that copies what came a fixed distance before it."""

_PROBE = 48
_CONTEXT = 1024


class Period:
    """The last `run` characters of `text` equal those `lag` before them. Both are 0 if nothing repeats."""

    __slots__ = ("_keep", "_longest", "lag", "run", "text")

    def __init__(self, longest: int) -> None:
        self._longest = longest
        self._keep = longest + 2 * _CONTEXT
        self.text = ""
        self.lag = self.run = 0

    def add(self, piece: str, familiar: bool) -> bool:
        """Take a piece, and say whether it began a new run. Only a `familiar` piece is searched for."""
        text = self.text
        if len(text) > self._keep + _CONTEXT:
            text = text[-self._keep :]
        self.text = text = text + piece
        if self.lag and text.endswith(piece, 0, -self.lag):
            self.run += len(piece)
            return False
        broken = self.run
        self.lag = self.run = 0
        if not familiar:
            return False
        lag = self._nearest(_PROBE)
        if not lag:
            return False
        run = self._reach(lag)
        # A unit may have repeats inside it. The context of the run that just broke leads to the whole unit.
        if broken > run and (outer := self._nearest(min(broken + len(piece), _CONTEXT))):
            lag, run = outer, self._reach(outer)
        self.lag, self.run = lag, run
        return True

    def predicts(self, text: str) -> bool:
        """Whether `text` would carry the run on."""
        start = len(self.text) - self.lag
        return (self.text[start : start + len(text)] + text).startswith(text)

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
