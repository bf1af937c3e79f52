"""A user's key: what it is kept from, and its cap, rate limit and mode."""

import logging

import anthropic
import openai
import pytest

from supervisor import ConfigError, Policy
from supervisor._config.gateway import read_gateway
from supervisor._config.providers import ProviderEntry, read_providers
from supervisor._config.tokens import KeyTable, access_warnings
from supervisor._gateway import users
from supervisor._gateway.headers import read_client
from supervisor._server.access import check_host_is_guarded
from supervisor.testing import Scripted
from tests.access.kit import ALICE, BOB, OPERATOR, PRICE, bearer, keys
from tests.gateway.kit import ANSWER, KEY, LOOP, User, asking, fetch, gateway
from tests.journal.conftest import path
from tests.servers import APIS, Call, Raw, Reply, serve

__all__ = ["path"]
pytestmark = pytest.mark.anyio

EMBED = {"model": "embedder", "input": "dog"}
READ = Reply(calls=[Call("read", {"path": "a"}, "call_1")])


async def runs(running):
    return {
        run["id"]: run for run in (await fetch(running, "/api/runs", None, bearer(OPERATOR))).json["runs"]
    }


async def test_a_key_goes_no_further_however_it_is_sent(journal, caplog):
    caplog.set_level(logging.DEBUG)
    async with (
        serve(f"Bob has {BOB}.") as server,
        gateway(journal, upstream=server.url, keys=keys()) as running,
    ):
        for api in APIS:
            await User(api, key=ALICE).say("Well?").ask(running)
        beside = {"X-Supervisor-Token": ALICE, "X-Mine": ALICE, "api-key": BOB}
        beside |= {"X-Other": f"Token {ALICE}", "X-Session-Affinity": f"session-{ALICE}"}
        await User("openai", headers=beside).say("Well?").ask(running, extra_query={"k": ALICE})
        listed = await runs(running)
    assert [request.headers.get("authorization") for request in server.requests] == [
        *[None] * 3,
        f"Bearer {KEY}",
    ]
    assert [run["user"] for run in listed.values()] == ["alice"] * 4
    assert {run["client"] for run in listed.values()} == {"AsyncOpenAI/Python", "AsyncAnthropic/Python"}
    ours = [
        record.getMessage() for record in caplog.records if record.name.startswith(("supervisor", "aiohttp"))
    ]
    for key in (ALICE, BOB):
        assert key not in str((server.requests, running.events, ours))
        assert key.encode() not in journal.read_bytes()


@pytest.mark.parametrize(
    ("headers", "program"),
    [
        ({"user-agent": "claude-cli/2.1.0 (external, cli)"}, "claude-cli"),
        ({"user-agent": "OpenAI/Python 2.8.1"}, "OpenAI/Python"),
        ({"user-agent": "GeminiCLI/v0.9.0/gemini-pro (linux)"}, "GeminiCLI"),
        ({"user-agent": "curl/8", "x-supervisor-agent": " nightly \x1breview "}, "nightly review"),
        ({"user-agent": "x" * 5000}, "x" * 64),
        ({"user-agent": "\udcff"}, None),
        ({}, None),
    ],
)
def test_a_client_is_named_without_its_version(headers, program):
    assert read_client(headers, "").program == program


async def test_names_and_conversations_follow_the_user_and_not_the_token(journal, monkeypatch):
    def user(token, **named):
        return User("openai", headers={"X-Supervisor-Token": token, **named}).say("Find the dog.")

    job = {"X-Supervisor-Run": "job"}
    async with serve(READ) as server:
        server.checking = False
        async with gateway(journal, server.provider("openai"), keys=keys()) as running:
            stuck = user(ALICE, **job)
            with pytest.raises(openai.BadRequestError, match="halted this agent"):
                await stuck.work(running)
            # The same name, upstream key, history and call ids are still another user's.
            bob = user(BOB, **job)
            bob.history = stuck.history[:3]
            assert (await bob.ask(running)).calls
            listed = await runs(running)
            assert {name: run["status"] for name, run in listed.items()} == {
                "alice:job": "halted",
                "bob:job": "waiting",
            }
        monkeypatch.setenv("ALICE_TOKEN", rotated := "alices-second-key-0123456789")
        async with gateway(journal, server.provider("openai"), keys=keys()) as running:
            again, asked = user(rotated, **job), len(server.requests)
            again.history = stuck.history
            with pytest.raises(openai.BadRequestError, match="halted this agent"):
                await again.ask(running)
            with pytest.raises(openai.AuthenticationError):
                await stuck.ask(running)
            assert len(server.requests) == asked


@pytest.mark.parametrize("route", ["/v1/responses", "/v1/responses/input_tokens", "/v1/responses/compact"])
async def test_one_users_ids_are_never_resolved_for_another(journal, route):
    async with (
        serve(ANSWER) as server,
        gateway(journal, server.provider("responses"), keys=keys()) as running,
    ):
        server.checking, server.otherwise = False, lambda _: Raw(200, {})
        first = (await fetch(running, "responses", asking("responses", "My secret."), bearer(ALICE))).json
        item, more = first["output"][0]["id"], {"role": "user", "content": "And?"}
        following = [
            {"previous_response_id": first["id"]},
            {"input": [{"type": "item_reference", "id": item}, more]},
            {"input": [{"id": item}, more]},
        ]
        disguised = [
            {"input": [{"type": "item_reference", "id": item, "padding": "\ud800" * 999}, more]},
            {"input": [{"id": item, "type": None, "call_id": "1"}, more]},
            {"previous_response_id": first["id"], "input": [{"role": "unknown"}]},
            {"previous_response_id": first["id"], "input": 5},
        ]
        for fields in following + disguised:
            assert (await fetch(running, route, asking("responses", **fields), bearer(BOB))).status == 400, (
                fields
            )
        for fields in ({"conversation": "conv_1"}, {"background": True}):
            assert (await fetch(running, route, asking("responses", **fields), bearer(BOB))).status == 403
        thread = asking("anthropic", thread={"type": "continue"})
        assert (await fetch(running, "anthropic", thread, bearer(BOB))).status == 403
        assert len(server.requests) == 1
        for fields in following:
            assert (await fetch(running, route, asking("responses", **fields), bearer(ALICE))).status == 200
            assert ANSWER in server.requests[-1].raw.decode()


@pytest.mark.parametrize(("mode", "asked"), [("enforce", "observe"), ("observe", "enforce")])
async def test_a_keys_mode_holds_whatever_the_policy_or_the_request_says(journal, mode, asked):
    policy = Policy(observe_only=asked == "observe")
    async with (
        serve(lambda request: ANSWER if b"(Note" in request.raw else LOOP * 40) as server,
        gateway(journal, server.provider("openai"), policy=policy, keys=keys(mode=mode)) as running,
    ):
        for token, in_force in ((ALICE, mode), (BOB, asked)):
            headers = bearer(token, x_supervisor_mode=asked, x_supervisor_preset="code")
            answer = await fetch(running, "openai", asking("openai"), headers)
            assert (ANSWER.encode() in answer.raw) == (in_force == "enforce"), answer.raw[:200]
        several = await fetch(running, "openai", asking("openai", n=2), bearer(ALICE))
        assert several.status == (403 if mode == "enforce" else 200)
    presets = [event.preset for event in running.of("run_started")]
    assert presets == [policy.preset, "code"]


@pytest.mark.parametrize("api", APIS)
async def test_a_cap_stops_only_its_user_and_is_not_retried(journal, api):
    async with (
        serve(ANSWER) as server,
        gateway(
            journal,
            *(server.provider(api, price=PRICE) for _ in range(2)),
            keys=keys(spend_cap=20, requests_per_minute=4),
        ) as running,
    ):
        for model in ("p0", "p1"):
            await User(api, key=ALICE, model=model).say("Well?").ask(running)
        for _ in range(2):  # A retry would meet the rate limit.
            with pytest.raises(
                (openai.APIStatusError, anthropic.APIStatusError), match=r"'alice'.* 22 "
            ) as e:
                await User(api, "stream", key=ALICE, retries=2).say("Well?").ask(running)
            assert e.value.status_code == 402
        assert (await User(api, key=BOB).say("Well?").ask(running)).text == ANSWER
    assert (len(server.requests), running.of("provider_failed")) == (3, [])


async def test_forwarded_requests_count_in_every_process_and_after_a_restart(path):
    async with serve(ANSWER) as server:
        server.routes["/v1/embeddings"] = Raw(200, {"usage": {"prompt_tokens": 30}})
        server.routes["/v1/models"] = Raw(200, {"data": []})

        def started():
            return gateway(path, server.provider("openai", price=PRICE), keys=keys(spend_cap=40))

        async with started() as one, started() as other:
            assert (await fetch(one, "/v1/embeddings", EMBED, bearer(ALICE))).status == 200
            assert (await fetch(other, "openai", asking("openai"), bearer(ALICE))).status == 200
            assert (await fetch(one, "/v1/embeddings", EMBED, bearer(ALICE))).status == 402
        async with started() as restarted:
            for route, body in (("openai", asking("openai")), ("openai", asking("openai", n=2))):
                assert (await fetch(restarted, route, body, bearer(ALICE))).json["error"][
                    "code"
                ] == "spend_cap"
            assert (await fetch(restarted, "/v1/models", None, bearer(ALICE))).status == 200
            assert (await fetch(restarted, "/v1/embeddings", EMBED, bearer(BOB))).status == 200


async def test_a_rate_limit_says_when_to_come_back(journal):
    async with gateway(journal, Scripted([ANSWER] * 3), keys=keys(requests_per_minute=2)) as running:
        answers = [await fetch(running, "openai", asking("openai"), bearer(t)) for t in (*[ALICE] * 3, BOB)]
    assert [answer.status for answer in answers] == [200, 200, 429, 200]
    assert 1 <= int(answers[2].headers["retry-after"]) <= 60


def test_the_rate_limits_minute_slides_and_refusals_do_not_count():
    def wait(now):
        try:
            user.admit(now)
        except users.Refusal as refusal:
            return int(refusal.headers["retry-after"])
        return 0

    user = users.User("alice", None)
    user.configure(KeyTable(requests_per_minute=2))
    assert list(map(wait, (0, 30, 31, 59.5, 60, 61))) == [0, 0, 29, 1, 0, 29]
    user.configure(KeyTable(requests_per_minute=1))
    assert list(map(wait, (62, 120))) == [58, 0]


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"keys": {"alice": {}}}, "keys.alice.token_env: missing"),
        ({"keys": {"alice": "ALICE_TOKEN"}}, "keys.alice: a string does not fit"),
        ({"keys": {"alice": {"token": ALICE}}}, "did you mean 'token_env'"),
        ({"keys": keys(token_env="UNSET")}, "keys.alice.token_env: UNSET is not set"),
        ({"keys": keys(token_env=ALICE)}, "give the name, not the value"),
        ({"keys": keys(token_env="SHORT")}, "keys.alice.token_env: the token is too weak"),
        (
            {"keys": keys(token_env="BOB_TOKEN")},
            "keys.bob.token_env: gateway.keys.alice.token_env has the same",
        ),
        ({"keys": keys(token_env="SUPERVISOR_TOKEN")}, "SUPERVISOR_TOKEN has the same token"),
        ({"read_token_env": "SUPERVISOR_TOKEN"}, "read_token_env: SUPERVISOR_TOKEN has the same token"),
        ({"keys": keys(token_file="key")}, "keep one of them"),
        ({"token_file": ALICE}, "gateway.token_file: there is no such file"),
        ({"token_file": "."}, "gateway.token_file: it cannot be read .it is a folder"),
        ({"read_token_file": "empty"}, "gateway.read_token_file: the file is empty"),
        ({"token_file": "two-lines"}, "one line of ASCII text"),
        ({"keys": {"a:b": {"token_env": "BOB_TOKEN"}}}, "the name is not valid"),
        ({"keys": keys(mode="off")}, "keys.alice.mode: 'off' is unknown"),
        ({"keys": keys(requests_per_minute=0)}, "at least 1"),
        ({"keys": keys(spend_cap=-1)}, "at least 0"),
        ({"keys": keys(spend_cap=5)}, "keys.alice.spend_cap: no provider has a price"),
    ],
)
def test_a_bad_key_is_named_and_not_shown(tmp_path, monkeypatch, table, words):
    monkeypatch.setenv("SHORT", "hunter2")
    (tmp_path / "empty").write_text("\n")
    (tmp_path / "two-lines").write_text(f"{ALICE}\n{BOB}\n")
    with pytest.raises(ConfigError, match=words) as raised:
        read_gateway({"upstream": "http://127.0.0.1:9", **table}, {}, folder=tmp_path)
    assert ALICE not in str(raised.value)


def test_what_a_valid_config_leaves_undone_is_said(monkeypatch):
    for name in ("SUPERVISOR_TOKEN", "SUPERVISOR_READ_TOKEN"):
        monkeypatch.delenv(name)
    providers = {
        "paid": ProviderEntry(Scripted([""], price=PRICE), ()),
        "free": ProviderEntry(Scripted([""]), ()),
    }
    table = {"host": "0.0.0.0", "keys": keys(spend_cap=5), "upstream": "http://127.0.0.1:9"}
    config = read_gateway(table, providers)
    check_host_is_guarded(config)
    closed, unpriced = access_warnings(config.tokens, config.keys, providers, config.named)
    assert "no one can use the dashboard" in closed
    assert unpriced.endswith("no price: free, upstream")


@pytest.mark.parametrize("ending", ["", "\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_secrets_may_be_in_files_beside_the_config(tmp_path, encoding, ending):
    (tmp_path / "key").write_bytes((KEY + ending).encode(encoding))
    table = {"kind": "openai", "model": "m", "api_key_file": "key"}
    [entry] = read_providers({"big": table}, tmp_path).values()
    assert (entry.provider._keys, KEY in repr(entry)) == ((KEY,), False)
    config = read_gateway({"keys": {"carol": {"token_file": "key"}}}, {"big": entry}, folder=tmp_path)
    assert (config.tokens[KEY].user, KEY in repr(config)) == ("carol", False)
    with pytest.raises(ConfigError, match="keep one of them"):
        read_providers({"big": table | {"api_key_env": "BOB_TOKEN"}}, tmp_path)
