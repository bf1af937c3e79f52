"""The settings that bear on a stop, and the tables that change them."""

import glob
import math
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import reduce
from typing import Any, Literal

import msgspec
from msgspec import Struct

from supervisor._scan.calibration_space import TUNABLE
from supervisor._scan.false_alarm.cases import Case, Stop
from supervisor.policy import Policy
from supervisor.policy._section import merged

Table = dict[str, Any]
Reach = Literal["poll", "pause", "tool", "structure", "all"]
"""What a setting loosens: a tool's polls, its pauses or its counts; code and data; or everything."""

POLL_TOOLS = ("signature", "poll_tools")
_WAITS = (30.0, 20.0, 15.0, 10.0, 5.0, 3.0, 2.0, 1.0)
_STEPS: dict[str, tuple[float, float]] = {
    "repeats": (1, 1000),
    "narrations": (1, 1000),
    "budget": (1, 1000),
    "window_matches": (1, 1000),
    "patience": (0.5, 1000),
    "poll_seconds": (600.0, 7 * 86_400),
    "structured_factor": (0.25, 10),
    "repeat_chars": (50, 200_000),
    "counter_chars": (50, 200_000),
    "recycled_chars": (50, 200_000),
    "max_reply_chars": (1_000_000, 64_000_000),
    "similarity": (0.05, 1),
}
"""The step in which each threshold is raised, and the most that is tried."""


class Setting(Struct, frozen=True):
    """`path` is its key under `[policy]`. `values` are those to try, each more lenient than the last."""

    path: tuple[str, ...]
    reach: Reach
    old: Any
    values: tuple[Any, ...]
    model: str | None = None
    """The pattern of the table in `[policy.models]` that it must be set in, if there is one."""

    @property
    def key(self) -> tuple[str, ...]:
        return self.path if self.model is None else ("models", self.model, *self.path)


Proposal = Mapping[Setting, Any]
"""New values. That of `poll_tools` is the names to add."""


def bearing_on(case: Case, stop: Stop, policy: Policy) -> list[Setting]:
    """Return the settings that might let a stop pass, the narrowest first."""
    own = msgspec.to_builtins(case.policy_for(stop.line, policy))
    tools = dict.fromkeys(call.name for call in stop.reply.tool_calls)
    settings = []
    for path, reach in _paths(stop, list(tools)):
        old = _value(own, path)
        if old is None:  # A tool that has no threshold of its own.
            old = own["progress" if path[-1] == "budget" else "signature"][path[-1]]
        if path == POLL_TOOLS:
            values: Sequence[Any] = [(tool,) for tool in tools if tool not in old]
            model = _overriding(policy, stop, path)
            settings += [Setting(path, reach, tuple(old), (value,), model) for value in values]
        elif values := _laxer(path[-1], old, doubled=stop.line.is_cut and stop.found.monitor == "stream"):
            settings.append(Setting(path, reach, old, tuple(values), _overriding(policy, stop, path)))
    return settings


def _paths(stop: Stop, tools: Sequence[str]) -> Iterator[tuple[tuple[str, ...], Reach]]:
    if stop.found.kind == "runaway":
        yield ("max_reply_chars",), "all"
    elif stop.found.monitor == "stream":
        yield ("stream", "structured_factor"), "structure"
        yield from ((path, "all") for path in (*TUNABLE, ("stream", "window_matches")) if path[0] == "stream")
    else:
        yield POLL_TOOLS, "poll"
        for tool in tools:
            yield ("signature", "tools", tool, "wait_seconds"), "pause"
            for name in ("repeats", "patience", "budget", "poll_seconds"):
                yield ("signature", "tools", tool, name), "tool"
        yield from ((path, "all") for path in TUNABLE if path[0] != "stream")
        if not tools:
            yield from ((path, "all") for path in (("turn", "similarity"), ("signature", "wait_seconds")))
            yield ("preset",), "all"


def _laxer(name: str, old: Any, *, doubled: bool) -> Sequence[Any]:
    """A reply that was cut ends just past its threshold, so the least rise would only move the cut."""
    if name == "preset":
        return ["agent"] if old == "chat" else []
    if name == "wait_seconds":
        return [each for each in _WAITS if each < old]
    step, most = _STEPS[name]
    first = math.ceil(2 * old / step) if doubled else math.floor(old / step + 1e-9) + 1
    return [round(count * step, 2) for count in range(first, round(most / step) + 1)]


def _overriding(policy: Policy, stop: Stop, path: tuple[str, ...]) -> str | None:
    """The last pattern that fits the run and sets that key, since it would undo a change made elsewhere."""
    names = [name.lower() for name in stop.line.names if name]
    for pattern, table in reversed(policy.models.items()):
        if _value(table, path) is not None and any(fnmatchcase(name, pattern.lower()) for name in names):
            return pattern
    return None


def _value(table: Table, path: tuple[str, ...]) -> Any:
    for name in path[:-1]:
        table = table.get(name, {})
    return table.get(path[-1])


def for_one_model(proposal: Proposal, model: str) -> Proposal:
    pattern = glob.escape(model)
    return {msgspec.structs.replace(each, model=each.model or pattern): new for each, new in proposal.items()}


def table_of(proposal: Proposal) -> Table:
    """Return what to lay over `[policy]`. A list keeps its present members."""
    table: Table = {}
    for setting, new in proposal.items():
        if setting.path == POLL_TOOLS:
            new = [*(_value(table, setting.key) or setting.old), *new]
        table = merged(table, reduce(lambda inner, name: {name: inner}, reversed(setting.key), new))
    return table


def applied(policy: Policy, proposal: Proposal) -> Policy:
    return msgspec.convert(merged(msgspec.to_builtins(policy), table_of(proposal)), Policy)
