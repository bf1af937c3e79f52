"""`transcripts = false`, with a real `supervisor serve`: no text is stored, and guarding goes on."""

import json
import re
from pathlib import Path

import pytest

from supervisor._config.loading import load_config, load_journal
from supervisor.errors import ConfigError
from tests.cli.harness import wait_for
from tests.gateway.kit import history_of
from tests.journal.conftest import path  # noqa: F401  (a journal in each store)
from tests.journal.serving import INSIST, SEARCH, ChainingClient, Client, model, run_command, serving
from tests.release.kit import tables
from tests.servers import Call, Raw, Reply, serve_in_thread

PRIVATE = "zebrafish"
CONFIG = """
journal = {journal}
transcripts = false
shutdown_seconds = 0.2

[providers.small]
kind = "openai"
base_url = "{url}/v1"
model = "small"

[gateway]
port = 0

[[webhooks]]
url = "{url}/down"
events = ["loop_detected", "run_finished", "turn_committed", "provider_failed"]
"""


def talkative(request):
    said = json.dumps(history_of(request))
    if "Fail" in said:
        return Raw(400, {"error": {"message": f"cannot read {PRIVATE}"}})
    if "Ramble" in said and "(Note" not in said:
        return Reply(reasoning=f"On {PRIVATE}.", loop=f"The {PRIVATE} swims in its tank all day. ")
    if "Step" in said:
        return Reply(f"Reading {PRIVATE}.", calls=[Call("read", {"path": f"{PRIVATE}.txt"})], size=100)
    if "Survey" in said:
        return Reply(
            calls=[Call("read", {"path": history_of(request)[-1]["content"]}, id="call_0")], size=100
        )
    return model(request)


@pytest.fixture
def upstream():
    with serve_in_thread(talkative) as upstream:
        upstream.otherwise = lambda _: Raw(503, {})
        yield upstream


@pytest.fixture
def config(path, upstream, tmp_path):  # noqa: F811
    (config := tmp_path / "team.toml").write_text(
        CONFIG.format(journal=json.dumps(str(path)), url=upstream.url)
    )
    return config


def stored_bytes(journal):
    """A file keeps what was deleted from it, too. PostgreSQL gives its records in hexadecimal."""
    if isinstance(journal, Path):
        return b"".join(file.read_bytes() for file in journal.parent.glob(f"{journal.name}*"))
    return json.dumps(tables(journal)).encode()


def test_nothing_that_was_said_is_stored_and_the_report_is_whole(config, path, upstream):  # noqa: F811
    with serving(config) as server:
        long = Client("long").say(f"Hello\n{f'{PRIVATE} tank ' * 20_000}")
        for _ in range(8):
            assert long.ask(server).status == 200
            long.say(f"And {len(long.history)} more {PRIVATE}?")
        assert Client().say(f"{SEARCH} for {PRIVATE}").work(server).status == 200
        assert Client().say(f"{INSIST} on {PRIVATE}").work(server).code == "supervisor_halted"
        assert Client().say(f"Ramble on {PRIVATE}").ask(server).status == 200
        assert Client().say(f"Fail on {PRIVATE}").ask(server).status == 400
        assert ChainingClient().say(f"Greet the {PRIVATE}").ask(server).status == 200
        wait_for(lambda: any(request.path == "/down" for request in upstream.requests))
        page = server.api("long")
        assert (page["transcripts"], page["task"], page["messages"], page["turns"]) == (False, None, [], 8)
        stored = stored_bytes(path)
    assert any(name in stored for name in (b"repeated_call", b"repeated_call".hex().encode()))
    assert not any(word in stored for word in (PRIVATE.encode(), PRIVATE.encode().hex().encode()))
    report = json.loads(run_command("report", config, "--json").stdout)
    assert [report[name] for name in ("conversations", "stopped", "recovered")] == [6, 3, 2]
    assert {row["name"]: row["stopped"] for row in report["by"]["tool"]} == {"read": 2, None: 1}
    assert "transcripts = false" in run_command("show", "long", config).stdout


@pytest.mark.parametrize("name", [None, "job"])
def test_a_loop_a_halt_and_a_cancel_outlast_a_restart(config, upstream, name):
    stepping, cancelled = Client(name).say("Step on"), Client(name and "other").say("Hello")
    with serving(config) as server:
        assert [stepping.ask(server).status for _ in range(2)] == [200, 200]
        server.api(cancelled.ask(server).run, "/cancel", {})
    with serving(config) as server:
        assert stepping.ask(server).code == "supervisor_halted"  # The third call is known to be the third.
        assert server.api(stepping.run)["status"] == "halted"
        sent = [request for request in upstream.requests if request.api][3]
        assert history_of(sent) == stepping.history
    with serving(config) as server:
        asked = sum(request.api is not None for request in upstream.requests)
        assert stepping.ask(server).code == "supervisor_halted"
        assert cancelled.say("Go on").ask(server).code == "supervisor_cancelled"
        assert sum(request.api is not None for request in upstream.requests) == asked


def test_a_sliding_window_with_reused_call_ids_is_no_loop_after_a_restart(config, upstream):
    upstream.checking, client = False, Client("job", window=3).say("Survey the farm")
    for places in ("attic barn cellar dairy den hall loft mill pen porch stable well", "pond"):
        with serving(config) as server:
            for place in places.split():
                assert client.ask(server).status == 200
                client.history[-1]["content"] = place
            page = server.api("job")
        assert page["interventions"] == 0
        assert page["loopy_value"] < 0.2


def test_a_conversation_is_stored_whole_once_transcripts_are_turned_on(config):
    client = Client("job")
    for setting in ("false", "true", "false", "true"):
        config.write_text(re.sub("transcripts = .*", f"transcripts = {setting}", config.read_text()))
        with serving(config) as server:
            assert client.say(f"Count to {len(client.history)}").ask(server).status == 200
            page = server.api("job")
    assert [each["follows"] for each in page["messages"]] == [None, *range(7)]
    assert "1 conversation read" in run_command("scan", load_journal(config)).stdout


def test_it_is_refused_beside_agents_which_are_resumed_from_their_transcripts(tmp_path):
    config = tmp_path / "agents.toml"
    config.write_text(
        CONFIG.format(journal="true", url="http://127.0.0.1:9")
        + '[agents.a]\nprovider = "small"\ntask = "Go"'
    )
    with pytest.raises(ConfigError, match="transcripts: it is false, but a launched agent"):
        load_config(config)
