"""One run of the OpenAI Agents SDK, as its hooks and its model see it."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakValueDictionary

from agents import Agent, Handoff, Usage
from msgspec.structs import replace

from supervisor._gateway.sized_cache import SizedCache
from supervisor._guard.history import REPLAYED
from supervisor._guard.hosted import Ruling
from supervisor._guard.keys import history_keys
from supervisor.integrations._frameworks import openai_agents_items as items
from supervisor.integrations._frameworks.conversations import Conversations, Entry, Origin, Place, keys_of
from supervisor.integrations._frameworks.notes import NOTHING, Carried, place_notes
from supervisor.messages import Message

_NOTE_BYTES = 1000

_senders: "WeakValueDictionary[int, Run]" = WeakValueDictionary()
"""The run of each request that is under way, by its `id`. A model gets the very list that the hooks did."""


class Run:
    """The SDK's items cannot carry notes, so `carried` has those of every run, by their replies' keys."""

    def __init__(self, conversations: Conversations, carried: SizedCache[Carried], usage: Usage) -> None:
        self._conversations, self._carried, self.usage = conversations, carried, usage
        self._request: list[Any] | None = None
        self._place: Place | None = None
        self._history: list[Entry] = []
        self._reply: Entry | None = None
        self._notes: list[str] = []
        self._ruling: Ruling | None = None
        """That of this turn's latest attempt."""

    @staticmethod
    def that_sent(request: object) -> "Run | None":
        run = _senders.get(id(request))
        return run if run and run._request is request else None

    @property
    def is_over(self) -> bool:
        is_halted = bool(self._ruling and self._ruling.halt)
        return is_halted or bool(
            self._reply and self._reply.message.text and not self._reply.message.tool_calls
        )

    def begin_turn(self, agent: Agent[Any], instructions: str | None, request: list[Any]) -> None:
        """Read a request, and put the notes into it."""
        self._agent, self._instructions, self._given, self._notes = agent, instructions, list(request), []
        last, self._ruling = self._ruling, None
        self._read = list(items.read_history(items.as_items(request)))
        history = [entry for entry, _ in self._read if entry]
        roles = {entry.message.role for entry in history}
        if self._reply and "assistant" not in roles and ("tool" in roles or not roles):
            # The server keeps this conversation, so a request has only what is new.
            history = [*self._history[-REPLAYED:], self._reply, *history]
        if last and last.note and last.note not in [each.after for each in self._carried_notes() if each]:
            self._notes.append(last.note)  # The request lacks the reply that carries it.
        self._history = history
        request[:] = self.next_request()
        self._request, _senders[id(request)] = request, self

    def end_turn(self, output: Sequence[Any]) -> Place | None:
        """Judge a reply, unless the model's wrapper has. Return None if its request was never seen."""
        if self._request is None:
            return None
        if self._ruling is None:
            self.judge(output, can_retry=False)
        del _senders[id(self._request)]
        self._request = None
        return self._place

    def next_request(self) -> list[Any]:
        request = list(self._given)
        if not (self._notes or len(self._carried)):
            return request
        for at, note in reversed(place_notes(self._carried_notes(), self._notes).items()):
            position = self._read[at][1]
            request[position : position + 1] = items.with_note(items.as_items([request[position]])[0], note)
        return request

    def judge(self, output: Sequence[Any], *, can_retry: bool) -> Ruling:
        agent, read = self._agent, items.as_items(output)
        reply = items.read_reply(read)
        guarded = {item.get("call_id") for item in read if _takes_guardrails(agent, item)}
        reply = replace(
            reply,
            is_free_form=reply.is_free_form and agent.output_type in (None, str),
            is_retry=self._ruling is not None,
            can_retry=can_retry,
            unblockable={call.id for call in reply.message.tool_calls} - guarded,
        )
        name = agent.model if isinstance(agent.model, str) else getattr(agent.model, "model", None)
        origin = Origin(agent=agent.name, model=name if isinstance(name, str) else None)
        system = [Entry(Message("system", self._instructions))] if self._instructions else []
        self._reply = Entry(reply.message, items.reply_id(read))
        self._place = self._conversations.judge(
            [*system, *self._history], reply, self._reply.id, origin, after=self._place
        )
        self._ruling = ruling = self._place.ruling
        if ruling.action == "abort":
            self._notes += [ruling.note] if ruling.note else []
        elif (carried := Carried(tuple(self._notes), ruling.note)) != NOTHING or len(self._carried):
            key = _reply_keys([*self._history, self._reply])[-1]
            if carried != NOTHING or self._carried.get(key):
                self._carried.put(key, carried, _NOTE_BYTES)
        return ruling

    def _carried_notes(self) -> list[Carried | None]:
        keys = iter(_reply_keys([entry for entry, _ in self._read if entry]))
        return [
            self._carried.get(next(keys)) or NOTHING if entry and entry.message.role == "assistant" else None
            for entry, _ in self._read
        ]


def _reply_keys(history: Sequence[Entry]) -> list[str]:
    requests = ["", *history_keys(entry.message for entry in history)]
    pairs = zip(history, requests, strict=False)
    return [keys_of(entry, request)[0] for entry, request in pairs if entry.message.role == "assistant"]


def _takes_guardrails(agent: Agent[Any], item: items.Item) -> bool:
    """Only function tools do. One whose result ends the run is left alone, or a note would be the answer."""
    name, behavior = item.get("name"), agent.tool_use_behavior
    final = behavior.get("stop_at_tool_names", ()) if isinstance(behavior, dict) else ()
    if item.get("type") != "function_call" or behavior == "stop_on_first_tool" or name in final:
        return False
    if any(tool.name == name for tool in agent.tools):
        return True
    handoffs = [
        each.tool_name if isinstance(each, Handoff) else Handoff.default_tool_name(each)
        for each in agent.handoffs
    ]
    return bool(agent.mcp_servers) and name not in handoffs
