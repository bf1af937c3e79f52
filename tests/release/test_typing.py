"""What a user's type checker makes of a program."""

import inspect
import subprocess
import sys
from pathlib import Path

import pytest

from supervisor._agents.agent import Agent, _Settings

PROGRAM = """
from dataclasses import dataclass
from typing import Any, Literal, TypedDict, assert_type

import msgspec
import pydantic

from supervisor import Agent, Context, Run, RunResult, Supervisor
from supervisor.temporal import Fleet, FleetRun


@dataclass
class Data:
    title: str

class Struct(msgspec.Struct):
    title: str

class Dict(TypedDict):
    title: str

class Model(pydantic.BaseModel):
    title: str


async def typed(sup: Supervisor, ctx: Context, fleet: Fleet) -> None:
    agent = Agent("a", provider="p", output_type=Data)
    assert_type((await (await sup.launch(agent)).result()).output, Data)
    assert_type((await (await sup.resume(agent))[0].result()).output, Data)
    assert_type((await (await sup.resume([agent]))[0].result()).output, Data)
    assert_type((await (await ctx.launch(agent)).result()).output, Data)
    assert_type((await (await fleet.submit(agent)).result()).output, Data)
    assert_type((await (await fleet.get_run("id", agent)).result()).output, Data)
    assert_type(Agent("a", provider="p", output_type=Struct), Agent[Struct])
    assert_type(Agent("a", provider="p", output_type=Dict), Agent[Dict])
    assert_type(Agent("a", provider="p", output_type=Model), Agent[Model])
    assert_type(Agent("a", provider="p", output_type=list[Data]), Agent[list[Data]])
    assert_type(Agent("a", provider="p", output_type={"type": "object"}), Agent[Any])
    either = assert_type(Agent("a", provider="p", output_type=Data | Model), Agent[Data | Model])
    choice = assert_type(Agent("a", provider="p", output_type=Literal["y", "n"]), Agent[Literal["y", "n"]])
    await sup.resume([agent, either, choice, Agent("lead", provider="p", tools=[agent])])


async def untyped(sup: Supervisor, fleet: Fleet, given: Agent) -> tuple[Run, RunResult, FleetRun]:
    agent = Agent("a", provider="p")
    run = await sup.launch(agent)
    result = await run.result()
    assert_type(result.output, Any)
    assert_type((await (await sup.launch(given)).result()).output, Any)
    assert_type((await (await sup.resume([agent, given]))[0].result()).output, Any)
    remote = await fleet.submit("a")
    assert_type((await remote.result()).output, Any)
    return run, result, remote


def made(**settings: Any) -> Agent:
    return Agent("a", provider="p", **settings)


class Clerk(Agent):
    def __init__(self) -> None:
        super().__init__("clerk", provider="p")


Clerk()
"""
SETTINGS = """
[mypy]
strict = True
follow_imports = silent
cache_dir = .mypy_cache/program

# These take most of the time to read, and none of the types above comes from them.
[mypy-aiohttp.*,httpx2.*,mcp.*,opentelemetry.*,rich.*,temporalio.*]
follow_imports = skip
follow_imports_for_stubs = True
"""


def test_the_overloads_of_agent_have_all_its_arguments():
    arguments = inspect.get_annotations(Agent.__init__)
    others = {name: kind for name, kind in arguments.items() if name not in ("name", "output_type", "return")}
    assert others == _Settings.__annotations__


@pytest.mark.timeout(300)
def test_the_output_has_its_type_and_bare_annotations_still_pass(tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    (settings := tmp_path / "mypy.ini").write_text(SETTINGS)
    root = Path(__file__).parents[2]
    command = [sys.executable, "-m", "mypy", "--config-file", settings, program]
    checked = subprocess.run(command, cwd=root, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
    subprocess.run([sys.executable, program], cwd=root, check=True)
