"""A lead agent with two specialists. One call needs a person's approval, and the result is typed.

On a terminal it asks you. Anywhere else, `--yes` approves, and without that the call is denied.
"""

import sys
from dataclasses import dataclass

import anyio
from models import model

from supervisor import Agent, Supervisor, tool
from supervisor.events import ApprovalRequested
from supervisor.providers import Request
from supervisor.testing import call

DAYS_UNUSED = {"orders": 0, "import_2024": 412}


@dataclass
class Report:
    dropped: list[str]
    summary: str


def table_usage() -> dict[str, int]:
    """Say for how many days each table has not been read."""
    return DAYS_UNUSED


@tool(approval=True)
def drop_table(name: str) -> str:
    """Delete a table for good."""
    del DAYS_UNUSED[name]
    return f"{name} is dropped"


def report(request: Request) -> str:
    if request.messages[-1].text == "import_2024 is dropped":
        return '{"dropped": ["import_2024"], "summary": "One stale table is gone."}'
    return '{"dropped": [], "summary": "One table is stale, but I was not allowed to drop it."}'


SCRIPTS = {
    "lead": [call("auditor", task="Which tables are unused?"), call("dba", task="Drop import_2024."), report],
    "auditor": [call("table_usage"), "Only import_2024, for 412 days."],
    "dba": [call("drop_table", name="import_2024"), lambda request: request.messages[-1].text],
}


async def is_approved(request: ApprovalRequested) -> bool:
    print(f"{request.caller} wants to call {request.tool} with {request.arguments!a}")
    if "--yes" in sys.argv or not sys.stdin.isatty():
        return "--yes" in sys.argv
    return await anyio.to_thread.run_sync(input, "Approve? [y/N] ") == "y"


async def main() -> None:
    auditor = Agent("auditor", provider="auditor", description="Finds unused tables.", tools=[table_usage])
    dba = Agent("dba", provider="dba", description="Drops a table.", tools=[drop_table])
    lead = Agent("lead", provider="lead", tools=[auditor, dba], output_type=Report)
    async with Supervisor() as sup:
        for name, script in SCRIPTS.items():
            sup.register_provider(name, model(script=script))
        run = await sup.launch(lead, "Drop the tables that no one has read for a year.")
        async with run.subscribe(ApprovalRequested) as events:
            async for _ in events:
                for request in run.approvals:
                    if await is_approved(request):
                        await run.approve(request.call_id)
                    else:
                        await run.deny(request.call_id, "No one has agreed to that.")
        result = await run.result()
        print(f"{result.status}: {result.output or result.detail}")


anyio.run(main)
