"""What a custom agent has done since its checkpoint, so that it does not do that twice.

A resume replays every step. A restart, which follows a failure or a halt, must take a new path, so it
replays only the calls that had an effect.
"""

import logging
from collections import Counter, deque
from collections.abc import Collection

from msgspec.structs import replace

from supervisor._agents.effects import KEPT_STEPS, Effects
from supervisor._events.recorder import Recorder
from supervisor._journal.records import CHECKPOINT, Checkpoint, Packed, Step
from supervisor.errors import ProviderError, ProvidersUnavailable

HISTORY = "history "
"""The prefix of the keys of steps that change the history. They are replayed only in their order."""
LAUNCH = "launch "
_OUTAGE = f"{HISTORY}outage"
_log = logging.getLogger("supervisor")


class Steps:
    """A resumed agent runs from the top. The n-th time that it asks for a thing, it gets the n-th outcome."""

    def __init__(self, run: str, recorder: Recorder, custom: bool) -> None:
        self._run = run
        self._recorder = recorder
        self._custom = custom
        self._count = 0
        self._live: dict[int, Step] = {}
        """The steps that a checkpoint may not cover: calls in flight, launches, and any not recalled."""
        self._unrecalled: dict[str, deque[int]] = {}
        self._effects = Effects()
        self._prompts: Counter[str] = Counter()
        self.prompt: str | None = None
        """Names the last prompt that this start has given since the checkpoint, in the same way each time."""
        self._has_message = False
        self.saved: Packed | None = None
        """The value of the last checkpoint."""
        self.prompted = False
        """Whether the task has been put to the model. It is stored with the checkpoint."""

    @property
    def enabled(self) -> bool:
        return self._custom and self._recorder.active

    @property
    def replaying_history(self) -> bool:
        return HISTORY in self._unrecalled

    def restore(self, steps: list[tuple[int, Step]], checkpoint: Checkpoint) -> None:
        self.saved, self.prompted = checkpoint.value, checkpoint.opened
        self._count = steps[-1][0] + 1 if steps else 0
        self._replay(dict(steps))

    def recall(self, key: str) -> tuple[int, Step] | None:
        """Take the next recorded step with this key, and its number."""
        queue = self._unrecalled.get(_queue(key))
        if not queue or self._live[queue[0]].key != key:
            return None
        number = queue.popleft()
        if not queue:
            del self._unrecalled[_queue(key)]
        step = self._live[number]
        self._track(number, step)
        return number, step

    def recall_restarted(self, key: str) -> Step | None:
        """As `recall`, but only a step from before a restart, which a mere resume must not be given."""
        queue = self._unrecalled.get(key)
        recalled = self.recall(key) if queue and self._live[queue[0]].restarted else None
        return recalled[1] if recalled else None

    def prompt_given(self, digest: str) -> None:
        self._prompts[digest] += 1
        self.prompt = f"{digest}.{self._prompts[digest]}"

    def recall_outage(self) -> ProvidersUnavailable | None:
        """Take a recorded provider outage, unless it was the last step, which is worth another try."""
        if not (recalled := self.recall(_OUTAGE)) or not (outcome := recalled[1].outcome):
            return None
        if not self.replaying_history:
            self._recorder.drop("step", recalled[0])
            return None
        return ProvidersUnavailable(
            {name: ProviderError(kind, text, status=status) for name, kind, text, status in outcome.data}
        )

    def record_outage(self, outage: ProvidersUnavailable) -> None:
        errors = [[name, error.kind, str(error), error.status] for name, error in outage.errors.items()]
        self.record(_OUTAGE, Packed(errors))

    def diverge(self) -> None:
        """Drop the recorded history steps, because the agent has done something that they do not fit."""
        for number in self._unrecalled.pop(HISTORY, ()):
            del self._live[number]
            self._recorder.drop("step", number)

    def message_received(self, *, is_new: bool) -> None:
        """A restart replays no message, so after a new one, calls that followed an old one are new work."""
        self._has_message = True
        for key, queue in list(self._unrecalled.items()) if is_new else ():
            for number in [n for n in queue if self._live[n].follows_message and self._live[n].restarted]:
                queue.remove(number)
                del self._live[number]
                self._effects.drop(number)
                self._recorder.drop("step", number)
            if not queue:
                del self._unrecalled[key]

    def record(
        self,
        key: str,
        outcome: Packed | None,
        number: int | None = None,
        *,
        child: str | None = None,
        has_effect: bool = False,
    ) -> int:
        """Add a step, or give the one with that `number` its outcome."""
        if number is None:
            number, self._count = self._count, self._count + 1
        step = Step(key, outcome, child=child, has_effect=has_effect, follows_message=self._has_message)
        self._effects.put(number, step)
        if self.enabled:
            self._recorder.put("step", number, step)
            self._track(number, step)
        return number

    def checkpoint(self, saved: Packed, children: Collection[str]) -> None:
        """Forget the steps that `saved` covers. Launches stay for as long as their `children` run."""
        # A resumed agent may save again what it was just given, before it repeats the steps that followed.
        replaying = saved == self.saved
        waiting = {number for queue in self._unrecalled.values() for number in queue}
        self._live = {
            number: step
            for number, step in self._live.items()
            if (number in waiting and (replaying or step.key.startswith(LAUNCH)))
            or (number not in waiting and (step.outcome is None or step.outcome.data in children))
        }
        self._unrecalled = {key: queue for key, queue in self._unrecalled.items() if queue[0] in self._live}
        self._start_from(self._live)
        self.saved = saved
        self._save()

    def rewind(self, *, repeat_task: bool = False) -> None:
        """Let the agent's next start be from its checkpoint, with the results of the calls with effects."""
        if self._effects.dropped:
            _log.warning(
                "run %s made more than %d calls since its checkpoint, so a restart repeats the first %d; "
                "save one more often, with ctx.checkpoint",
                self._run,
                KEPT_STEPS,
                self._effects.dropped,
            )
        self._replay(
            {number: replace(step, restarted=True) for number, step in self._effects.steps().items()}
        )
        self.prompted = self.prompted and not repeat_task
        self._save()

    def clear(self, *, repeat_task: bool = False) -> None:
        """Let the agent's next start be a fresh one, from its checkpoint."""
        self._effects = Effects()
        self.rewind(repeat_task=repeat_task)

    def _replay(self, steps: dict[int, Step]) -> None:
        self._live, self._unrecalled, self._has_message = steps, {}, False
        for number, step in steps.items():
            self._unrecalled.setdefault(_queue(step.key), deque()).append(number)
        self._start_from(steps)

    def _start_from(self, steps: dict[int, Step]) -> None:
        self._effects, self._prompts, self.prompt = Effects(), Counter(), None
        for number, step in steps.items():
            self._effects.put(number, step)

    def _save(self) -> None:
        if self.enabled:
            self._recorder.put("value", CHECKPOINT, Checkpoint(self.saved, self.prompted))
            self._recorder.drop("step")
            for number, step in self._live.items():
                self._recorder.put("step", number, step)

    def _track(self, number: int, step: Step) -> None:
        if step.outcome is None or step.key.startswith(LAUNCH):
            self._live[number] = step
        else:
            self._live.pop(number, None)


def _queue(key: str) -> str:
    return HISTORY if key.startswith(HISTORY) else key
