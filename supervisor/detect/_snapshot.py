"""The state of the turn and progress detectors, as plain data.

The signature detector has none of its own while it reads the progress detector's ledger.
"""

from msgspec import Struct

from supervisor.detect import _memory, _progress, _replies, _turn
from supervisor.policy import Policy


class ProgressState(Struct, frozen=True):
    ledger: _memory.Memory
    account: _progress._Account
    replies: _replies.State

    @classmethod
    def of(cls, detector: _progress.ProgressDetector) -> "ProgressState":
        return cls(detector._ledger.memory, detector._account, detector._replies.state)

    def detector(self, policy: Policy) -> _progress.ProgressDetector:
        detector = _progress.ProgressDetector(policy)
        detector._ledger.memory = self.ledger
        detector._account = self.account
        detector._replies.state = self.replies
        return detector


class TurnState(Struct, frozen=True):
    memory: _turn._Memory
    replies: _replies.State

    @classmethod
    def of(cls, detector: _turn.TurnDetector) -> "TurnState":
        return cls(detector._memory, detector._replies.state)

    def detector(self, policy: Policy) -> _turn.TurnDetector:
        detector = _turn.TurnDetector(policy)
        detector._memory = self.memory
        detector._replies.state = self.replies
        return detector
