"""Handing work to children: how far that may go, when it is a loop, and what comes back."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from supervisor._agents.outcome import RunResult, as_text
from supervisor._agents.prompts import as_prompt
from supervisor._agents.spec import AgentSpec
from supervisor._agents.state import RunState
from supervisor._guard.keys import image_urls
from supervisor.detect._types import Finding
from supervisor.errors import ConfigError, UsageError
from supervisor.messages import Message, ToolCall, ToolResult
from supervisor.tools._results import failure, fit

HOLDERS = 3
"""How many different agents may pass one task down unchanged. A router that does so once is good work."""
_HANDED_BACK = "an agent was to be given the very task that it is working on"
_HANDED_DOWN = f"the same task was to be handed down once more, after {HOLDERS} agents had had it"


def check_limits(parent: RunState, *, by_model: bool = False) -> None:
    """Raise `UsageError` if one more child would pass a limit of the parent's, or of one of its ancestors'.

    Code may get through any number of jobs in turn, but a model's choice to delegate has a total.
    """
    for depth, run in enumerate(parent.lineage, 1):
        policy, name = run.settings.policy, repr(run.agent.name)
        if depth > policy.max_depth:
            raise UsageError(
                f"a child would be {depth} levels below {name}, whose max_depth is {policy.max_depth}"
            )
        limit = f"its max_children is {policy.max_children}"
        if run.control.count_descendants() >= policy.max_children:
            raise UsageError(f"{name} has as many agents at work below it as it may: {limit}")
        if by_model and run.session.budget.state.delegations >= policy.max_children:
            raise UsageError(f"as many tasks have been handed out below {name} as may be: {limit}")


def circular(parent: RunState, agent: str, task: Any) -> Finding | None:
    """Find the loop in giving this task to this agent, if it is one."""
    if (wanted := _gist(task)) is None:
        return None
    holders = [run.agent.name for run in parent.lineage if _gist_of(run) == wanted]
    if agent not in holders and len(holders) < HOLDERS:
        return None
    return Finding(
        "circular_delegation", _HANDED_BACK if agent in holders else _HANDED_DOWN, "stop", "signature"
    )


def circular_calls(run: RunState, reply: Message) -> Finding | None:
    found = {}
    for call in reply.tool_calls:
        job = run.agent._toolbox.job(call)
        if job and (finding := circular(run, job.agent.name, job.task)):
            found[call.id] = finding
    first = next(iter(found.values()), None)
    return first and replace(first, call_ids=tuple(found))


def specialists(agent: AgentSpec) -> Iterator[AgentSpec]:
    """Yield, once each, the agents that are this one's tools, and theirs."""
    found = [agent]
    for each in found:
        for child in each._toolbox.agents:
            if isinstance(child, AgentSpec) and child not in found:
                found.append(child)
                yield child


def as_result(call: ToolCall, agent: str, result: RunResult, limit: int) -> ToolResult:
    if result.status != "completed":
        ended = "failed" if result.status == "failed" else f"was {result.status}"
        why = f": {result.detail}" if result.detail else ""
        return failure(call, f"The agent {agent!r} {ended} before it finished ({result.reason}){why}", limit)
    text = as_text(result.output) or "The agent finished, and gave no answer."
    if result.detail:
        text += f"\n[Note: {result.detail}.]"
    return ToolResult(call, fit(text, limit), value=result.output)


def _gist_of(run: RunState) -> object:
    if run.task and (run.gist is None or run.gist[0] is not run.task):
        run.gist = run.task, _gist(run.task.opened().body)
    return run.gist and run.gist[1]


def _gist(task: Any) -> tuple[str, list[str]] | None:
    """Case, spacing and a full stop at the end do not make a task new."""
    if task is None:
        return None
    try:
        message = as_prompt(task)
    except ConfigError:
        return None
    return " ".join(message.text.casefold().split()).rstrip("."), image_urls(message)
