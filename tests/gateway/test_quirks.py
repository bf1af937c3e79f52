"""What real clients and servers do that the vendors' documentation does not lead one to expect."""

import json
from dataclasses import dataclass

import openai
import pytest

from supervisor._wire.responses.api import Responses
from supervisor._wire.served import Placed
from supervisor.messages import Message
from tests.gateway.kit import ANSWER, LOOP, SCHEMA, STYLES, User, gateway
from tests.servers import Call, Reply, serve
from tests.servers.replies import named_event

pytestmark = pytest.mark.anyio


@dataclass(frozen=True)
class Unnumbered(Reply):
    """Responses events as llama.cpp writes them: with no numbers or indexes, and every item closed last."""

    def events(self, api, serial=0):
        closing = []
        for event in super().events(api, serial):
            payload = json.loads(event.partition(b"data: ")[2])
            for key in ("sequence_number", "output_index", "content_index", "summary_index"):
                payload.pop(key, None)
            kind = payload.pop("type")
            if kind == "response.created":
                del payload["response"]["output"]
            if kind.endswith(".done"):
                closing.append(named_event(kind, **payload))
            else:
                yield from closing if kind == "response.completed" else ()
                yield named_event(kind, **payload)


@pytest.mark.parametrize("style", STYLES[::2])
@pytest.mark.parametrize("looping", [False, True])
async def test_responses_events_without_indexes_suit_the_sdks_helper(journal, style, looping):
    calls = [Call("read", {"path": name}) for name in ("dog.txt", "cat.txt")]
    script = [Unnumbered("Once. ", "A story.", loop=LOOP)] * looping + [Unnumbered(ANSWER, "Look.", calls)]
    async with serve(*script) as server, gateway(journal, server.provider("responses")) as running:
        said = await User("responses", style).say("Where is the dog?").ask(running)
    assert said.text.endswith(ANSWER)
    assert said.text.startswith("Once. ") == (looping and style != "whole")
    assert [made[2] for made in said.calls] == [call.arguments for call in calls]


@dataclass(frozen=True)
class Edited(Reply):
    """A reply whose Responses call items have `fields` laid over them."""

    fields: tuple = ()

    def events(self, api, serial=0):
        def edit(table):
            return table | dict(self.fields) if table.get("type") == "function_call" else table

        for event in super().events(api, serial):
            payload = json.loads(event.partition(b"data: ")[2], object_hook=edit)
            yield named_event(payload.pop("type"), **payload)


READ = [Call("read", {"path": "dog.txt"})]
FUNCTION = {"type": "function", "name": "read", "description": "Reads.", "parameters": SCHEMA}
FILES = {"type": "namespace", "name": "files", "description": "On disk.", "tools": [FUNCTION]}
ADDITIONAL = {"type": "additional_tools", "role": "developer", "tools": [FILES]}


@pytest.mark.parametrize("item", [ADDITIONAL, {"type": "not_yet_invented", "role": "developer"}])
async def test_an_item_with_a_role_need_not_be_a_message(journal, item):
    script = Reply(loop=LOOP), ANSWER
    async with serve(*script) as server, gateway(journal, server.provider("responses")) as running:
        user = User("responses")
        user.history.append(item)
        assert (await user.say("Where is the dog?").ask(running)).text == ANSWER
    assert [request.body["input"][0] for request in server.requests] == [item, item]


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("in_history", [False, True])
async def test_a_function_in_a_namespace_is_translated(journal, style, in_history):
    async with (
        serve(Reply(calls=READ), ANSWER) as server,
        gateway(journal, server.provider("openai")) as running,
    ):
        user = User("responses", style, tools=[] if in_history else [FILES])
        user.history += [ADDITIONAL] * in_history
        assert (await user.say("Where is the dog?").work(running)).text == ANSWER
    [tool] = server.requests[0].body["tools"]
    assert (tool["function"]["name"], tool["function"]["description"]) == ("read", "On disk.\n\nReads.")
    assert [item["namespace"] for item in user.history if item.get("type") == "function_call"] == ["files"]
    assert len(running.of("run_started")) == 1


async def test_one_name_in_two_namespaces_is_refused_by_name(journal):
    async with serve(ANSWER) as server, gateway(journal, server.provider("openai")) as running:
        with pytest.raises(openai.BadRequestError, match="in two namespaces"):
            await User("responses", tools=[FILES, FUNCTION]).say("Where is the dog?").ask(running)


async def test_a_hidden_call_keeps_its_namespace(journal):
    stuck = Edited(calls=READ, fields=(("namespace", "files"),))
    async with (
        serve(*[stuck] * 3, ANSWER) as server,
        gateway(journal, server.provider("responses")) as running,
    ):
        await User("responses", tools=[FILES]).say("Where is the dog?").work(running)
    calls = [item for item in server.requests[-1].body["input"] if item.get("type") == "function_call"]
    assert ([call.get("namespace") for call in calls], running.actions) == (["files"] * 3, ["block"])


def test_a_tool_search_is_answered_in_its_own_kind():
    search = {
        "type": "tool_search_call",
        "call_id": "c1",
        "execution": "client",
        "arguments": {"query": "dog"},
    }
    found = {"type": "tool_search_output", "call_id": "c1", "execution": "client", "tools": [FUNCTION]}
    body = {"input": [{"role": "user", "content": "Where is the dog?"}, search, found]}
    api, rewritten = Responses(), {}
    entries = api.read(body).entries
    assert (entries[2].message.role, entries[2].message.tool_call_id) == ("tool", "c1")
    placed = [Placed(entry.message, entry) for entry in entries]
    api.write_history(rewritten, placed, None)
    assert rewritten == body

    api.write_history(rewritten, [*placed[:2], Placed(Message("tool", "Not run.", "c1"))], None)
    output, note = rewritten["input"][2:]
    assert (output["type"], output["tools"], note["content"][0]["text"]) == (found["type"], [], "Not run.")


async def test_a_noted_result_is_the_same_as_a_string_and_as_a_block(journal):
    script = Reply(calls=READ), Reply(loop=LOOP), ANSWER, "Goodbye."
    async with serve(*script) as server, gateway(journal, server.provider("anthropic")) as running:
        user = User("anthropic").say("Where is the dog?")
        user.give(await user.ask(running), [{"type": "text", "text": "No such file."}])
        await user.ask(running)
        user.history[2]["content"][0]["content"] = "No such file."
        await user.say("Thanks.").ask(running)
    noted, later = (request.body["messages"][2] for request in server.requests[2:])
    assert ("(Note " in str(noted), later) == (True, noted)


async def test_the_id_on_each_of_codexs_results_is_no_progress(journal):
    script = *[Reply(calls=READ)] * 3, ANSWER
    async with serve(*script) as server, gateway(journal, server.provider("responses")) as running:
        user = User("responses").say("Where is the dog?")
        for chunk in ("befbd0", "db5c78"):
            head = f"Chunk ID: {chunk}\nWall time: 0.0000 seconds\nProcess exited with code 1\n"
            user.give(await user.ask(running), f"{head}Output:\ncat: dog.txt: No such file or directory\n")
        await user.ask(running)
    assert running.actions == ["block"]
