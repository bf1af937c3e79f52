"""A typed output, read back from the journal."""

import subprocess
import sys
from contextlib import suppress
from datetime import date

import pydantic
import pytest

from supervisor import Agent
from supervisor.testing import Scripted
from tests.runtime.kit import supervising
from tests.runtime.test_typed_results import BAD, GOOD, REPORT, Remark, Report

pytestmark = pytest.mark.anyio


class Shouted(pydantic.BaseModel):
    """It changes on every pass through its validator, and does not write all that it reads."""

    model_config = pydantic.ConfigDict(strict=True)
    title: str
    day: date
    pin: pydantic.SecretStr

    @pydantic.field_validator("title")
    @classmethod
    def shout(cls, title):
        return f"{title}!"


async def suspended_after(reply, kind, journal):
    async with supervising(Scripted([reply]), journal=journal) as sup:
        run = await sup.launch(Agent("a", provider="p0", output_type=kind, interactive=True), "Count.")
        async with run.subscribe("run_waiting") as waits:
            await anext(waits)


async def resumed(provider, kind, journal):
    async with supervising(provider, journal=journal) as sup:
        [run] = await sup.resume(Agent("a", provider="p0", output_type=kind, interactive=True))
        run.finish()
        return (await run.result()).output


async def test_a_value_that_does_not_survive_serialising_is_the_same_after_a_resume(tmp_path):
    reply = '{"title": "Dogs", "day": "2030-01-02", "pin": "1234"}'
    await suspended_after(reply, Shouted, tmp_path / "runs.db")
    assert await resumed(Scripted([BAD]), Shouted, tmp_path / "runs.db") == Shouted.model_validate_json(reply)


async def test_after_a_change_of_type_the_model_is_asked_again(tmp_path):
    await suspended_after('{"title": "Dogs"}', Remark, tmp_path / "runs.db")
    provider = Scripted([GOOD])
    assert await resumed(provider, Report, tmp_path / "runs.db") == REPORT
    assert '"count":{"type":"integer"}' in provider.requests[0].messages[-1].text


class Renamed(pydantic.BaseModel, extra="forbid"):
    """It cannot read what it writes."""

    title: str = pydantic.Field(validation_alias="Title")
    count: int = pydantic.Field(0, serialization_alias="Count")

    @pydantic.computed_field
    @property
    def twice(self) -> int:
        return 2 * self.count


async def test_a_model_that_main_made_is_read_back_whatever_its_aliases(tmp_path):
    made, outputs = Renamed(Title="Dogs", count=3), []

    async def make(ctx):
        return made

    async def main(ctx):
        outputs.append((await (await ctx.launch(maker)).result()).output)
        with suppress(EOFError):
            await ctx.receive()

    maker, lead = Agent("maker", main=make, output_type=Renamed), Agent("lead", main=main)
    async with supervising(journal=tmp_path / "runs.db", shutdown_seconds=0) as sup:
        run = await sup.launch(lead)
        async with run.subscribe("run_waiting") as waits:
            await anext(waits)
    async with supervising(journal=tmp_path / "runs.db") as sup:
        [run] = await sup.resume(lead)
        run.finish()
        await run.result()
    assert outputs == [made, made]


PROGRAM = """
import os, sys
from dataclasses import dataclass
from datetime import date

import anyio, pydantic

from supervisor import Agent, Supervisor
from supervisor.testing import Scripted


async def program(is_first):
    class Dog(pydantic.BaseModel, strict=True):
        born: date

    @dataclass
    class Kennel:
        dogs: list[Dog]

    async def main(ctx):
        launched = await (await ctx.launch(finder, "Find them.")).result()
        called = await ctx.call("finder", task="Look again.")
        if is_first:
            os._exit(0)
        assert type(launched.output) is type(called.value) is Kennel
        return [launched.output, called.value]

    finder = Agent("finder", provider="p", output_type=Kennel)
    lead = Agent("lead", main=main, tools=[finder], output_type=list[Kennel])
    async with Supervisor(journal=sys.argv[1]) as sup:
        reply = '{"dogs": [{"born": "2030-01-02"}]}' if is_first else "Nothing is to be asked again."
        sup.register_provider("p", Scripted([reply]))
        [run] = [await sup.launch(lead)] if is_first else await sup.resume(lead)
        assert (await run.result()).output == [Kennel([Dog(born=date(2030, 1, 2))])] * 2
        print("typed")


anyio.run(program, not os.path.exists(sys.argv[1]))
"""


def test_the_outputs_of_children_have_their_type_in_a_new_process(tmp_path):
    command = [sys.executable, "-c", PROGRAM, tmp_path / "runs.db"]
    subprocess.run(command, check=True, timeout=60)
    assert "typed" in subprocess.run(command, check=True, timeout=60, capture_output=True, text=True).stdout
