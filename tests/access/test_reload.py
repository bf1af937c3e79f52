"""SIGHUP, sent to a real `supervisor serve`."""

import http.client
import json
import os
import pty
import signal
import subprocess
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import tomli_w

from tests.access.kit import ALICE, BOB, OPERATOR, PRICE, READER, bearer, keys
from tests.cli.harness import wait_for
from tests.gateway.kit import ANSWER, asking
from tests.journal.serving import INSIST, Client, command_line, model, serving
from tests.servers import Raw, Reply, serve_in_thread
from tests.tools import mcp_support

CHAT = "/v1/chat/completions"


class Team:
    """A config, which `reload` writes, and the server that has it."""

    def __init__(self, folder, upstream):
        self.path, self.server = folder / "team.toml", None
        self.gateway = {"port": 0, "token_env": "TEAM_TOKEN", "keys": keys()}
        self.providers = {"small": provider(upstream)}
        self.config = {"shutdown_seconds": 0.2, "gateway": self.gateway, "providers": self.providers}

    @contextmanager
    def started(self, *flags):
        self.path.write_text(tomli_w.dumps(self.config))
        with serving(self.path, *flags) as self.server:
            yield self.server

    def reload(self, text=None):
        """Return the one line that says how it went."""
        self.path.write_text(tomli_w.dumps(self.config) if text is None else text)
        return hang_up(self.server)

    def ask(self, token, name="small"):
        return self.server.fetch(CHAT, asking("openai", model=name), bearer(token))

    def get(self, path, body=None):
        return self.server.fetch(path, body, bearer(OPERATOR)).json

    @contextmanager
    def opened(self, path, body, token):
        with closing(http.client.HTTPConnection(self.server._address, timeout=60)) as connection:
            connection.request("POST" if body else "GET", path, body and json.dumps(body), bearer(token))
            with connection.getresponse() as response:
                assert response.status == 200
                yield response


def hang_up(server):
    def outcomes():
        return [
            line for line in server.log[:] if line.startswith(("note: reloaded", "error: reload refused"))
        ]

    before = len(outcomes())
    server.process.send_signal(signal.SIGHUP)
    wait_for(lambda: len(outcomes()) > before)
    return outcomes()[before].strip()


def provider(upstream, **more):
    return {"kind": "openai", "base_url": f"{upstream.url}/v1", "model": "small", "price": PRICE, **more}


def client_of(token, name):
    client = Client(name)
    client._headers |= bearer(token)
    return client


@pytest.fixture(autouse=True)
def _team_token(monkeypatch):
    monkeypatch.setenv("TEAM_TOKEN", OPERATOR)


@contextmanager
def pausing_upstream():
    """It sends half of each reply, and the rest once `go_on` is set. `open` counts its connections."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def handle(self):
            server.open.add(self)
            try:
                super().handle()
            finally:
                server.open.remove(self)

        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            events = list(Reply(ANSWER).events("openai"))
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.send_header("content-length", str(sum(map(len, events))))
            self.end_headers()
            self.wfile.write(b"".join(events[:6]))
            server.asked.release()
            server.go_on.wait()
            self.wfile.write(b"".join(events[6:]))

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.open = f"http://127.0.0.1:{server.server_port}", set()
        server.go_on, server.asked = threading.Event(), threading.Semaphore(0)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.go_on.set()
            server.shutdown()


def streamed_text(response):
    chunks = [json.loads(line[6:]) for line in response if line.startswith(b"data: {")]
    return "".join(choice["delta"].get("content") or "" for chunk in chunks for choice in chunk["choices"])


def test_work_in_flight_ends_on_its_old_provider_and_new_work_gets_the_new(tmp_path):
    with pausing_upstream() as old, serve_in_thread("From the new one.") as new:
        team = Team(tmp_path, old)
        team.config["agents"] = {"first": {"provider": "small", "task": "Greet."}}
        streaming = asking("openai", model="small", stream=True)
        with (
            team.started() as server,
            team.opened(CHAT, streaming, BOB) as supervised,
            team.opened(CHAT, streaming | {"n": 2}, ALICE) as forwarded,
        ):
            launched = team.get("/api/runs", {"agent": "first"})["id"]
            assert all(old.asked.acquire(timeout=60) for _ in range(3))
            team.providers["small"] = provider(new)
            team.config["agents"] = {"second": {"provider": "small", "task": "Greet."}}
            del team.gateway["keys"]["bob"]
            assert team.reload() == f"note: reloaded {team.path}"

            assert (team.ask(BOB).status, "From the new one." in team.ask(ALICE).text) == (401, True)
            second = team.get("/api/runs", {"agent": "second"})["id"]
            wait_for(lambda: team.get(f"/api/runs/{second}")["output"] == "From the new one.")
            old.go_on.set()
            assert (streamed_text(supervised), streamed_text(forwarded)) == (ANSWER, ANSWER)
            wait_for(lambda: team.get(f"/api/runs/{launched}")["output"] == ANSWER)
            wait_for(lambda: not old.open)
            assert (server.stop(), len(server.log)) == (0, 2), server.log


def test_a_conversation_goes_on_from_observed_to_enforced(tmp_path):
    with serve_in_thread(model) as upstream:
        team = Team(tmp_path, upstream)
        team.config["policy"] = {"observe_only": True}
        with team.started() as server:
            stuck = [client_of(ALICE, name).say(f"{INSIST} {name}") for name in ("job", None)]
            fine = client_of(BOB, "chat").say(INSIST)
            for client in [*stuck, fine] * 12:
                assert client.ask(server).status == 200
            assert "You said: Never mind." in fine.say("Never mind.").ask(server).text
            before = [client.run for client in (fine, *stuck)]
            del team.config["policy"]
            team.reload()
            halts = [client.work(server) for client in stuck]
            assert [answer.code for answer in halts] == ["supervisor_halted"] * 2
            assert [answer.run for answer in (fine.say("Again.").ask(server), *halts)] == before


def test_an_escalated_conversation_outlives_its_fallback(tmp_path):
    with serve_in_thread(model) as upstream, serve_in_thread(ANSWER) as big:
        team = Team(tmp_path, upstream)
        team.providers |= {"small": provider(upstream, fallbacks=["big"]), "big": provider(big)}
        with team.started() as server:
            client = client_of(ALICE, "job").say(INSIST)
            assert ANSWER in client.work(server).text
            del team.providers["big"], team.providers["small"]["fallbacks"]
            team.reload()
            assert "You said: Thanks." in client.say("Thanks.").ask(server).text


def test_breakers_spend_and_rates_are_kept_and_secrets_change_through_files(tmp_path):
    (key := tmp_path / "key").write_text("sk-first-0123456789")
    (token := tmp_path / "carol").write_text(first := "carols-first-0123456789")
    with serve_in_thread(ANSWER) as upstream, serve_in_thread(Raw(401, {})) as broken:
        team = Team(tmp_path, upstream)
        team.providers |= {"small": provider(upstream, api_key_file="key"), "broken": provider(broken)}
        team.gateway["keys"] = keys(requests_per_minute=1)
        with team.started():
            assert [team.ask(ALICE).status, team.ask(BOB).status, team.ask(first).status] == [200, 200, 401]
            assert team.ask(OPERATOR, "broken").status == 401
            team.gateway["keys"]["bob"]["spend_cap"] = 11
            team.gateway["keys"]["carol"] = {"token_file": str(token)}
            team.providers["broken"]["fallbacks"] = ["small"]
            team.reload()
            assert [team.ask(ALICE).status, team.ask(BOB).status, team.ask(first).status] == [429, 402, 200]
            endpoints = {each["name"]: each for each in team.get("/api/providers")["providers"]}
            assert (endpoints["broken"]["failing"], endpoints["small"]["spent"]) == ("auth", 33)

            key.write_text("sk-second-0123456789")
            token.write_text(second := "carols-second-0123456789")
            team.reload()
            assert [team.ask(first).status, team.ask(second).status] == [401, 200]
    sent = [request.headers["authorization"] for request in upstream.requests[-2:]]
    assert sent == ["Bearer sk-first-0123456789", "Bearer sk-second-0123456789"]


def test_a_bad_config_changes_nothing_and_what_needs_a_restart_is_named(tmp_path, monkeypatch):
    monkeypatch.delenv("SUPERVISOR_READ_TOKEN")
    with serve_in_thread(ANSWER) as upstream:
        team = Team(tmp_path, upstream)
        team.config["webhooks"] = [{"url": f"{upstream.url}/hook"}]
        with team.started("--port", "0") as server:
            good = tomli_w.dumps(team.config)
            bad = {
                "[gateway": "not valid TOML",
                good.replace("BOB_TOKEN", "UNSET"): "gateway.keys.bob.token_env: UNSET is not set",
                good.replace("ALICE_TOKEN", "SUPERVISOR") + "[policy]\nhalt_aftr = 1": "gateway.keys.alice",
                good + "[policy]\nhalt_aftr = 1": "did you mean 'halt_after'",
                tomli_w.dumps({"providers": team.providers}): "which would open the server",
            }
            for text, why in bad.items():
                said = team.reload(text)
                assert said.startswith(
                    f"error: reload refused, and the old config stays in force: {team.path}"
                )
                assert why in said
                assert (team.ask(BOB).status, server.fetch("/api/runs").status) == (200, 401)

            team.gateway["port"] = 1  # The flag still overrides it.
            assert team.reload() == f"note: reloaded {team.path}"
            team.config |= {"journal": False, "webhooks": []}
            team.gateway |= {"host": "localhost", "aliases": {"tiny": "small"}}
            assert team.reload().endswith("; only a restart changes journal, webhooks, gateway.host")
            assert "tiny" in str(team.get("/v1/models"))


def test_an_event_stream_ends_with_its_token(tmp_path):
    (token := tmp_path / "reader").write_text(READER)
    with serve_in_thread(ANSWER) as upstream:
        team = Team(tmp_path, upstream)
        team.gateway["read_token_file"] = str(token)
        with (
            team.started(),
            team.opened("/api/events", None, READER) as revoked,
            team.opened("/api/events", None, OPERATOR) as kept,
        ):
            token.write_text("another-reader-0123456789")
            team.reload()
            team.ask(ALICE)
            assert any(b"turn_committed" in line for line in kept)
            with pytest.raises((http.client.IncompleteRead, ConnectionError)):
                revoked.read()


def test_a_replaced_agents_tool_server_is_stopped(tmp_path):
    with serve_in_thread(ANSWER) as upstream:
        team = Team(tmp_path, upstream)
        team.config["mcp"] = {"tools": {"command": mcp_support.command(tmp_path)}}
        team.config["agents"] = {"worker": {"provider": "small", "task": "Greet.", "mcp": ["tools"]}}
        with team.started():
            run = team.get("/api/runs", {"agent": "worker"})["id"]
            wait_for(lambda: team.get(f"/api/runs/{run}")["status"] == "completed")
            [pid] = mcp_support.lines(tmp_path / "starts")
            assert mcp_support.alive(pid)
            team.reload()
            wait_for(lambda: not mcp_support.alive(pid))


def test_a_server_without_a_config_says_so_and_goes_on(tmp_path):
    with serving(f"--journal={tmp_path / 'runs.db'}") as server:
        assert hang_up(server).endswith("started without a CONFIG file")
        assert server.fetch("/healthz").status == 200


def test_in_a_terminal_a_signal_reloads_but_closing_it_stops_the_server(tmp_path):
    (config := tmp_path / "team.toml").write_text('[gateway]\nupstream = "http://127.0.0.1:9"\nport = 0')
    ours, theirs = pty.openpty()
    setup = "import os, signal; os.login_tty(os.dup(0)); signal.signal(signal.SIGHUP, signal.SIG_DFL)"
    with subprocess.Popen(command_line("serve", config, setup=setup), stdin=theirs) as process:
        try:
            os.close(theirs)
            with open(ours, "rb", buffering=0) as terminal:
                assert b"listening on" in terminal.readline()
                process.send_signal(signal.SIGHUP)
                assert b"note: reloaded" in terminal.readline()
            assert process.wait(60) == 0
        finally:
            process.kill()
