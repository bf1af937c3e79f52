"""Secrets are hidden where an event is made, so no outlet shows one."""

import json
import logging
import re
import urllib.request

import pytest

from supervisor import Agent, Text
from supervisor._cli.panes import Pane
from supervisor._secrets import Secrets
from supervisor.tools import MCP, tool
from tests.cli.harness import PATH, events, model_server
from tests.cli.test_live import drawn
from tests.gateway.kit import asking, fetch, gateway
from tests.runtime.kit import read, supervising
from tests.servers import APIS, Call, Reply, serve
from tests.telemetry.kit import CONFIG
from tests.tools.mcp_support import command as mcp_command

KEY = "sk-Zq81xw7Lm3Vb9Tt2Rr5"
OTHER = "other-Jk40pp6Hd1"
TOKEN = "token-0123456789abcdef"


def stored(folder):
    return b"".join(file.read_bytes() for file in folder.glob("runs.db*")).decode(errors="replace")


def test_serve_shows_no_outlet_a_secret_that_the_model_quotes(spawn, project, receiver):
    inbox, collector, signing = receiver(), receiver(), "hook-9Yy3Uu8Ii2"
    secrets = [KEY, OTHER, TOKEN, signing]
    tables = f"""
[[webhooks]]
url = "{inbox.url}"
secret_env = "HOOK_SECRET"
events = ["turn_committed"]
[otel]
endpoint = "{collector.origin}/v1/traces"
content = true
"""
    headers = {"authorization": f"Bearer {KEY}", "x-api-key": OTHER, "x-supervisor-token": TOKEN}
    with model_server(Reply(" ".join(secrets), calls=[Call(KEY, id=OTHER)])) as (url, _):
        (project / "agents.toml").write_text(CONFIG.format(url=url) + tables)
        env = {"SUPERVISOR_TOKEN": TOKEN, "HOOK_SECRET": signing}
        process = spawn("serve", PATH, "--port", "0", "--json", "--journal", "runs.db", env=env)
        address = re.search(r"listening on (\S+)", process.stderr.readline())[1]
        body = json.dumps(asking("openai", model="small")).encode()
        request = urllib.request.Request(f"{address}/v1/chat/completions", body, headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            assert KEY in json.load(response)["choices"][0]["message"]["content"]
        process.terminate()
        out, _ = process.communicate()
    [turn] = [event for event in events(out) if event["type"] == "turn_committed"]
    assert (turn["text"], turn["tools"]) == (" ".join(["[hidden]"] * 4), ["[hidden]"])
    posted = [b"".join(post.body for post in each.posts).decode("latin-1") for each in (inbox, collector)]
    for outlet in (out, *posted, stored(project.parent)):
        assert "[hidden] [hidden]" in outlet
        assert [secret for secret in secrets if secret in outlet] == []


@pytest.mark.anyio
@pytest.mark.parametrize("api", APIS)
async def test_every_key_of_a_client_is_hidden_in_its_own_runs(api, tmp_path):
    keys = [KEY, OTHER, "azure-4Ff7Gg1", "dXNlcjpwYXNzd29yZDE=", "AIza-5Nn2Mm8"]
    headers = {
        "x-api-key": KEY,
        "x-goog-api-key": OTHER,
        "api-key": keys[2],
        "authorization": f"Basic {keys[3]}",
    }
    path = {"openai": "chat/completions", "anthropic": "messages", "responses": "responses"}[api]
    async with (
        serve(" ".join(keys), "Set your_api_key to ollama.") as server,
        gateway(tmp_path / "runs.db", server.provider(api)) as running,
    ):
        await fetch(running, f"/v1/{path}?key={keys[4]}", asking(api), headers)
        await fetch(running, api, asking(api), {"x-api-key": "your_api_key", "api-key": "ollama"})
    said = [event.text for event in running.of("turn_committed")]
    assert said == [" ".join(["[hidden]"] * 5), "Set your_api_key to ollama."]
    assert [key for key in keys if key in stored(tmp_path)] == []


@pytest.mark.anyio
@pytest.mark.parametrize("key", [KEY, 'a"quoted\\key-123'])
async def test_subscribers_and_logs_get_no_key_without_a_journal(key, caplog):
    caplog.set_level(logging.DEBUG, "supervisor")

    async def main(ctx):
        return {"answer": (await ctx.answer("What is the key?")).text}

    async with (
        serve(f"It is {key}.") as server,
        supervising(server.provider("openai", api_key=key), log_content=True) as sup,
    ):
        run = await sup.launch(Agent("a", provider="p0", main=main))
        seen = await read(run.subscribe())
    assert (await run.result()).output == {"answer": f"It is {key}."}
    assert seen[-1].output == '{"answer":"It is [hidden]."}'
    assert ("It is [hidden]" in caplog.text, key[-7:] in caplog.text + repr(seen)) == (True, False)


@pytest.mark.anyio
async def test_an_mcp_servers_secrets_are_hidden_and_its_settings_are_not(tmp_path):
    (key_file := tmp_path / "key-1.pem").touch()
    secret = {"SERVICE_TOKEN": OTHER, "UNNAMED": KEY, "DATABASE": "postgres://me:pw-7Cc3Xx9Zz1@db/shop"}
    plain = {"REGION": "eu-central-1", "AUTH": "disabled", "TLS_KEY": str(key_file), "MAX_TOKENS": "10000000"}
    tools = [MCP(mcp_command(tmp_path), env=secret | plain)]

    def quote(request):
        return request.body["messages"][-1]["content"]

    async with (
        serve(Reply(calls=[Call("environment")]), quote) as server,
        supervising(server.provider("openai"), journal=tmp_path / "runs.db") as sup,
    ):
        seen = await read((await sup.launch(Agent("a", provider="p0", tools=tools), "Look.")).subscribe())
    told = json.loads(seen[-1].output)
    assert {name: told[name] for name in plain} == plain
    assert [told[name] for name in secret] == ["[hidden]", "[hidden]", "postgres://me:[hidden]@db/shop"]
    assert [each for each in (OTHER, KEY, "pw-7Cc3Xx9Zz1") if each in stored(tmp_path)] == []


def test_the_credentials_of_an_mcp_address_or_command_line_are_known():
    url = f"http://127.0.0.1:9/customer-support-v2/{OTHER}/mcp?api_key=query-3Dd8&team=platform-1"
    remote = MCP(url=url, headers={"Authorization": f"Bearer {KEY}", "X-Client": "supervisor-1"})
    local = MCP(["server", "--api-key", "flag-6Ss1Aa", "--no-auth", "--log-level=warning-1"])
    assert set(Agent("a", provider="p", tools=[remote, local])._toolbox.secrets) == {
        *(KEY, OTHER, "query-3Dd8", "flag-6Ss1Aa")
    }


@pytest.mark.anyio
async def test_clipping_leaves_no_piece_of_a_key(tmp_path):
    @tool(max_result_chars=200)
    def dump(pad: int) -> str:
        return "." * pad + KEY + "." * 500 + KEY + "." * pad

    calls = [Call("dump", {"pad": pad}) for pad in range(45, 75)]
    async with (
        serve(Reply(calls=calls), "Done.") as server,
        supervising(server.provider("openai", api_key=KEY), journal=tmp_path / "runs.db") as sup,
    ):
        await (await sup.launch(Agent("a", provider="p0", tools=[dump]), "Look.")).result()
    kept = stored(tmp_path)
    assert "[hidden]\\n[... clipped" in kept
    assert (KEY[:4] in kept, KEY[-4:] in kept) == (False, False)


def test_the_live_view_shows_no_key_as_it_arrives():
    (secrets := Secrets()).add([KEY])
    pane = Pane("fixer", secrets)
    for character in f"It is {KEY}.":
        pane.read(Text(character))
        assert KEY[:4] not in drawn([pane])
    assert "It is [hidden]." in drawn([pane])


def test_a_secret_that_holds_another_is_hidden_whole():
    (secrets := Secrets()).add([OTHER])
    own = [f"{OTHER}-and-more"]
    assert secrets.hide(f"{own[0]}, {OTHER}", own) == "[hidden], [hidden]"
    assert secrets.hide_in_json(json.dumps(own).encode(), own) == b'["[hidden]"]'
