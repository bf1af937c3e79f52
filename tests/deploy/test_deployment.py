"""The deployment files' own commands, replayed in a temporary folder with no container engine or systemd."""

import configparser
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from supervisor._config.loading import load_gateway
from tests.cli.harness import wait_for
from tests.fleet.postgres import PASSWORD
from tests.journal.serving import INSIST, Client, Server, model
from tests.servers import Raw, serve_in_thread

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
DOCKERFILE = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
COMPOSE = yaml.safe_load((DEPLOY / "compose.yaml").read_text())
UNIT = configparser.ConfigParser(interpolation=None)
UNIT.read(DEPLOY / "loop-supervisor.service")
SERVICE = UNIT["Service"]
ETC = "/etc/loop-supervisor"


def instruction(name):
    return json.loads(re.search(rf"^{name} .*?(\[.*\])$", DOCKERFILE, re.MULTILINE)[1])


@pytest.fixture
def etc(tmp_path):
    """What `setup.sh` makes for the gateway, in a copy of the folder."""
    copy = shutil.copytree(DEPLOY, tmp_path / "deploy", ignore=shutil.ignore_patterns("local"))
    subprocess.run(["sh", copy / "setup.sh"], check=True, capture_output=True)
    (copy / "local/gateway/secrets/provider").write_text("not-a-real-key")
    return copy / "local/gateway"


def edit(file, old, new):
    text = file.read_text()
    assert old in text
    file.write_text(text.replace(old, new))


class Keyed:
    """A server, as someone with a token sees it."""

    def __init__(self, server, file):
        self._server, self._headers = server, {"authorization": f"Bearer {file.read_text()}"}

    def fetch(self, path, body=None, headers=None):
        return self._server.fetch(path, body, self._headers | (headers or {}))


@contextmanager
def started(command, etc, upstream, **variables):
    """Run a command on loopback and a free port, with the example's provider replaced."""
    edit(config := etc / "team.toml", ETC, str(etc))
    edit(config, 'kind = "anthropic"', f'kind = "openai"\nbase_url = "{upstream.url}/v1"')
    arguments = [each.replace(ETC, str(etc)) for each in command[1:]]
    line = [sys.executable, "-m", Path(command[0]).name, *arguments, "--host", "127.0.0.1", "--port", "0"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        line, text=True, env=os.environ | variables, start_new_session=True, **pipes
    ) as process:
        server = Server(process)
        try:
            server.wait_until_listening()
            yield server
        finally:
            process.kill()
            server.join()


def test_setup_makes_all_that_compose_names_and_can_be_run_again(etc):
    local, deploy = etc.parent, etc.parents[1]
    named = [COMPOSE["secrets"]["reader"]["file"]]
    for service in COMPOSE["services"].values():
        named += [each.partition(":")[0] for each in service["volumes"] if each.startswith(".")]
        named += [service["env_file"]] if "env_file" in service else []
    assert [name for name in named if not (deploy / name).exists()] == []

    with (etc / "team.toml").open("a") as config:
        config.write(f'[gateway.keys.carol]\ntoken_file = "{ETC}/secrets/carol"\n')
    before = {file: file.read_text() for file in local.rglob("*") if file.is_file()}
    subprocess.run(["sh", deploy / "setup.sh"], check=True, capture_output=True)
    assert {file: file.read_text() for file in before} == before
    assert (len((etc / "secrets/carol").read_text()), local.stat().st_mode & 0o77) == (48, 0)
    assert (
        len({(local / name).read_text().partition("=")[2] for name in ("postgres.env", "gateway.env")}) == 1
    )


def test_the_example_loads_with_its_optional_lines_and_has_time_to_stop(etc, monkeypatch):
    monkeypatch.setenv("SLACK_WEBHOOK_URL", "https://example.com/slack")
    text = re.sub(r"(?m)^# (?=\w+ = |\[)", "", (DEPLOY / "team.toml").read_text())
    (etc / "team.toml").write_text(text.replace(ETC, str(etc)))
    config, gateway = load_gateway(str(etc / "team.toml"), {}, None)
    assert (config.policy.observe_only, config.transcripts, len(config.webhooks)) == (True, False, 1)
    assert (gateway.keys["alice"].spend_cap, gateway.keys["bob"].mode) == (50, "enforce")
    waits = SERVICE["TimeoutStopSec"], COMPOSE["services"]["gateway"]["stop_grace_period"].removesuffix("s")
    assert min(map(int, waits)) >= config.shutdown_seconds + 20
    assert config.journal.parent == Path("/var/lib", SERVICE["StateDirectory"])


def test_the_image_is_built_from_files_and_extras_that_exist():
    copied = {name for line in re.findall(r"(?m)^COPY ([^-].*) \S+$", DOCKERFILE) for name in line.split()}
    assert copied == set(re.findall(r"(?m)^!(.*)", (ROOT / ".dockerignore").read_text()))
    assert [name for name in copied if not (ROOT / name).exists()] == []
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert set(re.search(r"ARG EXTRAS=(.*)", DOCKERFILE)[1].split(",")) <= set(extras)


def test_the_unit_starts_reloads_and_stops_and_has_each_metric_of_the_dashboard(etc, tmp_path):
    def failing_once(request):
        return Raw(400, {"error": {"message": "no"}}) if b"Fail" in request.raw else model(request)

    config = Path(shutil.copy(DEPLOY / "team.toml", etc))
    edit(config, "/var/lib/loop-supervisor", str(tmp_path))
    edit(config, "# [[webhooks]]", '[[webhooks]]\nurl = "http://127.0.0.1:9"\nstatuses = ["completed"]')
    with (
        serve_in_thread(failing_once) as upstream,
        started(shlex.split(SERVICE["ExecStart"]), etc, upstream) as server,
    ):
        alice, reader = (Keyed(server, etc / "secrets" / name) for name in ("alice", "reader"))
        observed = Client().say(INSIST)
        assert [observed.ask(alice).status for _ in range(10)] == [200] * 10
        edit(config, "observe_only = true", "observe_only = false")
        reload = SERVICE["ExecReload"].removeprefix("/bin/")
        subprocess.run(["sh", "-c", reload], env={"MAINPID": str(server.process.pid)}, check=True)
        wait_for(lambda: server.logged("reloaded"))
        assert Client().say(f"{INSIST} again").work(alice).code == "supervisor_halted"
        assert Client().say("Fail").ask(alice).status == 400
        families = text_string_to_metric_families(reader.fetch("/metrics").text)
        assert (server.stop(), server.logged("warning")) == (0, [])

    samples = [sample for family in families for sample in family.samples]
    halts = [
        s.value for s in samples if s.name == "supervisor_actions_total" and s.labels["action"] == "halt"
    ]
    assert halts == [1, 1]
    panels = json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]
    for target in (target for panel in panels for target in panel["targets"]):
        [(name, selector)] = re.findall(r"(\w+)\{(.*?)\}", target["expr"])
        if name == "up" or (name.startswith("process_") and sys.platform != "linux"):
            continue
        series = [sample.labels | {"job": "", "instance": ""} for sample in samples if sample.name == name]
        assert series, name
        grouped = "".join(re.findall(r"by \((.*?)\)", target["expr"]))
        shown = re.findall(r"{{(\w+)}}", target["legendFormat"])
        assert {*re.findall(r"\w+", grouped), *shown} <= set(series[0]), target
        for label, value in re.findall(r'(\w+)!?="(\w+)"', selector):
            assert value in {each[label] for each in series}, target


@pytest.mark.fleet
def test_the_images_commands_work_on_postgres_with_the_password_in_a_variable(etc, database):
    settings = COMPOSE["services"]["postgres"]["environment"]
    in_compose = f"postgresql://{settings['POSTGRES_USER']}@postgres:5432/{settings['POSTGRES_DB']}"
    edit(etc / "team.toml", in_compose, database.replace(f":{PASSWORD}", ""))
    command = instruction("ENTRYPOINT") + instruction("CMD")
    with serve_in_thread(model) as upstream, started(command, etc, upstream, PGPASSWORD=PASSWORD) as server:
        port = re.search(r":(\d+)", server.logged("listening on")[0])[1]
        check = [sys.executable, *(each.replace("8787", port) for each in instruction("HEALTHCHECK")[1:])]
        assert subprocess.run(check, check=False).returncode == 0
        assert Client().say("Hello").ask(Keyed(server, etc / "secrets/bob")).status == 200
        [run] = Keyed(server, etc / "secrets/operator").fetch("/api/runs").json["runs"]
        assert (run["user"], server.stop()) == ("bob", 0)
    assert subprocess.run(check, capture_output=True, check=False).returncode == 1
