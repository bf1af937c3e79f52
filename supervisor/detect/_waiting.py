"""Tells a call that waits on something from one that only repeats. Waiting is bounded by time alone.

Strong evidence allows all of `poll_seconds`: a declared poll, a long sleep, or a pause of `wait_seconds`
after a success. Weak evidence allows a sixth of it: a shorter pause, a process that ran for a while in
silence, or a long pause after a failure, as when a service is down. The time that the model usually takes for
a turn is no pause, and nor is the time that a failing call took.
"""

from supervisor.detect._calls import Call
from supervisor.detect._memory import Memory, Use
from supervisor.policy import SignaturePolicy

_LEAST_GAP_SECONDS = 1
# A gap of this share of `wait_seconds` is weaker evidence, so it excuses only this share of `poll_seconds`.
_BRISK_GAP = 1 / 3
_BRISK_POLL = 1 / 6


def is_waiting(policy: SignaturePolicy, memory: Memory, call: Call, use: Use, now: float, step: int) -> bool:
    """Whether making a call again, as that step, is waiting: it is a poll, or the run has paused since."""
    clock = memory.clock
    if call.name in policy.poll_tools:
        return True
    if use.failed and use.step < memory.last_progress:
        return False  # It checks the work that was done since.
    if clock.last_sleep >= use.step or (clock.last_poll >= step - 1 and not use.failed):
        return True
    # A long cycle of ordinary turns also takes minutes, so each turn must have been slow.
    gap = (now - max(use.time, clock.blocked_at)) / max(1, step - use.step)
    own = policy.tools.get(call.name)
    wait_seconds = own.wait_seconds if own and own.wait_seconds else policy.wait_seconds
    poll_seconds = own.poll_seconds if own and own.poll_seconds is not None else policy.poll_seconds
    if use.failed and not use.pending:
        # A service that is down is waited for too, but only a model that is known to be quicker has paused.
        is_pause = gap >= wait_seconds and clock.knows_pace and clock.is_pause(gap)
    elif (is_pause := use.pending or clock.is_pause(gap)) and gap >= wait_seconds:
        return True
    is_brisk = is_pause and gap >= (_LEAST_GAP_SECONDS if use.pending else _BRISK_GAP * wait_seconds)
    return (is_brisk or use.lingered) and clock.waited(now) <= _BRISK_POLL * poll_seconds
