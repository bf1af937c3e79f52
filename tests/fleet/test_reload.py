"""SIGHUP, sent to a real `supervisor worker`."""

import signal

import pytest

from tests import servers
from tests.fleet.test_workers import eventually, printed, started, write_config

pytestmark = [pytest.mark.anyio, pytest.mark.fleet]

AGENT = '[agents.greeter]\nprovider = "model"\ntask = "Greet."\n'


async def test_a_worker_takes_new_providers_but_not_the_loss_of_one_that_its_agents_need(
    tmp_path, journal, temporal_address
):
    config, log = tmp_path / "fleet.toml", tmp_path / "worker.err"
    with servers.serve_in_thread("From the new one.") as new:
        write_config(tmp_path, journal, temporal_address, "http://127.0.0.1:9", AGENT)
        good = config.read_text().replace("http://127.0.0.1:9/", f"{new.url}/")
        with started(tmp_path, "worker", "worker") as worker:
            await eventually(lambda: "working on" in log.read_text())
            config.write_text(
                good.replace("providers.model", "providers.big").replace('r = "model', 'r = "big')
            )
            worker.send_signal(signal.SIGHUP)
            await eventually(lambda: "this worker's agent 'greeter' needs it" in log.read_text())
            config.write_text(good)
            worker.send_signal(signal.SIGHUP)
            await eventually(lambda: "reloaded fleet.toml; a worker keeps the agents" in log.read_text())
            with started(tmp_path, "submit", "submitted") as submitter:
                await eventually(lambda: submitter.poll() is not None)
    assert printed(tmp_path / "submitted")[-1]["output"] == "From the new one."
    assert "only a restart" not in log.read_text()
