"""An agent that edits its history as real ones do, and checks each response that it gets."""

from collections import Counter
from dataclasses import dataclass, field

import anthropic
import openai

from tests.gateway.kit import STYLES, Said, User
from tests.gateway.simulation.model import Plan
from tests.gateway.simulation.texts import fact, sentence, tags_in

_LONGEST_LOOP = 20


class Interrupted(Exception):
    """The gateway was killed. The history is left as it was sent, so the next step sends it again."""


@dataclass(frozen=True, eq=False)
class Turn:
    """A `prompt`, a `reply` or a `result`, as the items of its API."""

    kind: str
    fact: str
    items: list
    said: Said | None = None
    """For a result, the reply that it answers."""
    notes: Counter = field(default_factory=Counter)
    """Those that the upstream had been sent when it wrote a reply."""
    response_id: str | None = None


class Client:
    def __init__(self, tag, rng, gateway, model, ledger, *, api, provider, key, name):
        self._tag, self._rng, self._gateway, self._model, self._ledger = tag, rng, gateway, model, ledger
        headers = {"X-Supervisor-Run": name} if name else None
        self._user = User(api, key=key, model=provider, headers=headers)
        self._system = self._sentence()
        self._stores = api == "responses" and rng.random() < 0.5
        self._history = []
        self._answered = set()
        """Each history that ends in a reply, as it was when that reply came."""
        self._halted = False
        self._halted_after = set()
        """The last reply of each request that was halted, or may have been before a kill."""
        self._halted_for_another = set()
        """Those among them whose halt was another client's, which that client may lift."""
        self._requests = 0
        self.identity = (key, name) if name else None
        self.shares_run = False
        self.log = [f"{tag}: {api} to {provider}, key {key}, name {name}"]

    async def act(self, action=None):
        if self._halted:
            actions = [self.resend] * 3 + [self.ask_for_title] * 2 + [self.reopen] * 2
        else:
            edits = [self.trim, self.slide, self.summarise, self.fork, self.retry, self.ask_for_title]
            actions = [self.step] * 5 + [*edits, self.babble, self.loop_until_blocked, self.loop_until_halted]
        action = action or self._rng.choice(actions)
        self.log.append(action.__name__)
        await action()

    def pruned(self):
        """Expect nothing more of what the gateway knew."""
        self._answered.clear()
        self._halted = False

    # Work

    async def step(self):
        await self._go_on(Plan((self._rng.choice(("call", "call", "answer")),)))

    async def babble(self):
        await self._go_on(Plan(("babble", "answer")))

    async def loop_until_blocked(self):
        await self._loop(("repeat", "call"))

    async def loop_until_halted(self):
        await self._loop(("repeat",))

    async def _loop(self, steps):
        path, failure = self._sentence(), self._sentence()
        for _ in range(_LONGEST_LOOP):
            await self._go_on(plan := Plan(steps, path), failure)
            if self._halted or (len(steps) > 1 and len(plan.written) > 1):
                return
        # Another client under the same name may keep the monitors from seeing the calls side by side.
        self._ledger.counts["loops that went on"] += 1

    # Edits

    async def trim(self):
        """Replace the text of old results."""
        for at, turn in enumerate(self._history[:-2]):
            if turn.kind == "result" and self._rng.random() < 0.5:
                self._history[at] = self._result(turn.said, self._sentence())
        await self.step()

    async def slide(self):
        """Drop the oldest turns. A window that starts at a reply keeps the task."""
        starts = [at for at, turn in enumerate(self._history) if turn.kind != "result" and at > 1]
        if starts:
            window = self._history[self._rng.choice(starts) :]
            self._history = window if window[0].kind == "prompt" else [self._history[0], *window]
        await self.step()

    async def summarise(self):
        if self._history and self._history[-1].kind == "reply" and self._rng.random() < 0.5:
            said = self._history[-1].said
            results = [self._result(said, self._sentence())] if said.calls else []
            await self._ask([*self._history, *results, self._prompt()], Plan(("answer",)))
        replies = [at for at, turn in enumerate(self._history) if turn.kind == "reply"]
        kept = self._history[replies[-1] :] if replies and self._rng.random() < 0.5 else []
        self._history = [self._prompt(), *kept]
        await self.step()

    async def fork(self):
        if replies := [at for at, turn in enumerate(self._history) if turn.kind == "reply"]:
            del self._history[self._rng.choice(replies) + 1 :]
        await self.step()

    async def retry(self):
        if self._history and self._history[-1].kind == "reply":
            self._history.pop()
        await self.step()

    async def ask_for_title(self):
        system = self._rng.choice((self._system, self._sentence()))
        assert await self._ask([self._prompt()], Plan(("answer",)), system), "a side request was halted"

    # After a halt

    async def resend(self):
        if self._history[-1].kind == "result" and self._history[-2] not in self._halted_for_another:
            reply = await self._ask(self._history, plan := Plan(("answer",)))
            assert (reply, plan.notes) == (None, []), "a halt was lifted without a prompt"
            self._ledger.counts["halts that held"] += 1

    async def reopen(self):
        if self._history[-1].kind == "prompt":
            self._history.pop()
        self._history.append(self._prompt())
        self._halted = False
        await self._go_on(Plan(("answer",)))
        assert not self._halted, "a new prompt did not lift the halt"

    # Requests

    async def _go_on(self, plan, result=None):
        last = self._history[-1] if self._history else None
        if last is None or (last.kind == "reply" and not last.said.calls):
            self._history.append(self._prompt())
        elif last.kind == "reply":
            self._history.append(self._result(last.said, result or self._sentence()))
        reply = await self._ask(self._history, plan)
        self._halted = reply is None
        self._history += [reply] if reply else []

    async def _ask(self, history, plan, system=None):
        """Return the reply, or None for a halt."""
        self._requests += 1
        self._model.plans[self._tag], system = plan, system or self._system
        request = f"request {self._requests} of {self._tag}"
        end = max((at + 1 for at, turn in enumerate(history) if turn.kind == "reply"), default=0)
        last = history[end - 1] if end else history[0]
        unedited = tuple(history[:end]) in self._answered
        halted_before = last in self._halted_after
        self._halted_after.add(last)
        previous = last.response_id if unedited and self._stores else None
        said, items = await self._send(history[end:] if previous else history, system, previous)
        self.log.append(
            f"  {request}: {len(history)} turns to a {history[-1].kind}; "
            f"{len(plan.notes)} attempts; {'answered' if said else 'halted'}"
        )

        if not (plan.notes or halted_before):
            # Under one name and key, an unknown history is taken for a summary of the halted one.
            assert self.shares_run, "a history that was never halted did not reach the upstream"
            assert not unedited, "a known history got another client's halt"
            self._halted_for_another.add(last)
        if unedited and plan.notes and last.notes:
            assert not last.notes - plan.notes[0], "a note was not sent again"
            self._ledger.counts["notes sent again"] += 1
        sent = [fact("system", system), *(turn.fact for turn in history)]
        notes = [note for attempt in plan.notes for note in attempt]
        self._ledger.expect(request, [*sent, *plan.written, *notes], [sent[-1], *plan.written])
        self._ledger.counts.update(requests=1, blocked=len(plan.written[: -1 if said else None]))
        if said is None:
            return None

        assert tags_in(str(items)) == {self._tag}
        self._check_delivered(said, plan.written[-1])
        if not halted_before:
            self._halted_after.remove(last)
        response_id = self._user.response_id if self._stores else None
        reply = Turn("reply", plan.written[-1], items, said, plan.notes[-1], response_id)
        self._answered.add((*history, reply))
        return reply

    async def _send(self, turns, system, previous):
        """Return what was said and its items, which are None for a halt."""
        user, options = self._user, {"previous_response_id": previous} if previous else {}
        user.style, user.history = self._rng.choice(STYLES), [item for turn in turns for item in turn.items]
        if user.api == "openai":
            user.history.insert(0, {"role": "system", "content": system})
        else:
            options["system" if user.api == "anthropic" else "instructions"] = system
        length = len(user.history)
        try:
            return await user.ask(self._gateway, **options), user.history[length:]
        except Exception as error:
            refusal = error.body if isinstance(error, openai.APIError | anthropic.APIError) else None
            if self._gateway.killed and not refusal:
                self.log.append("  interrupted")
                raise Interrupted from None
            if "supervisor_halted" not in str(refusal):
                raise
        assert tags_in(str(refusal)) <= {self._tag}
        return None, None

    def _check_delivered(self, said, written):
        if said.calls:
            assert [fact("call", given["path"], call_id) for call_id, _, given in said.calls] == [written]
        else:
            assert written.removeprefix("assistant ") in said.text

    def _prompt(self):
        text = self._sentence()
        return Turn("prompt", fact("user", text), User(self._user.api).say(text).history)

    def _result(self, said, text):
        items = User(self._user.api).give(said, text).history
        return Turn("result", fact("tool", text, said.calls[0][0]), items, said)

    def _sentence(self):
        return sentence(self._rng, self._tag)
