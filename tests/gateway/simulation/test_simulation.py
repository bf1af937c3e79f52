"""Clients that edit their histories and share names lose nothing, across restarts and kills.

`SIMULATED_GATEWAYS` is how many seeds are run. A seed fixes what the clients choose and where the faults
go. How concurrent requests interleave is left to the machine.
"""

import asyncio
import os
import random
from contextlib import suppress

import pytest

from tests.gateway.simulation.client import Client, Interrupted
from tests.gateway.simulation.ledger import Ledger
from tests.gateway.simulation.model import Model
from tests.gateway.simulation.process import PROVIDERS, gateway_process
from tests.servers import APIS, serve

pytestmark = pytest.mark.anyio

SEEDS = range(int(os.environ.get("SIMULATED_GATEWAYS", "1")))
TAGS = ("ann", "bob", "cyd", "dee", "eli", "fay")
ACTIONS = 6
"""Of each client, in each round."""
FAULTS = ("restart", "kill between requests", "kill during a request")


class Simulation:
    def __init__(self, seed, gateway, model):
        self._rng, self._gateway, self._model = random.Random(seed), gateway, model
        self.ledger = Ledger(gateway)
        self.clients = []
        for at, tag in enumerate(TAGS):
            api = APIS[(seed + at) % len(APIS)]
            # The first two share a name and a key, and the third has no name.
            name = (
                self._rng.choice((None, "shared", f"job-{tag}")) if at > 2 else ("shared", "shared", None)[at]
            )
            key = f"sk-simulated-{self._rng.choice(('team', tag)) if at > 1 else 'team'}-0123456789"
            provider = self._rng.choice((api, api, *PROVIDERS))
            rng = random.Random(f"{seed} {tag}")
            self.clients.append(
                Client(tag, rng, gateway, model, self.ledger, api=api, provider=provider, key=key, name=name)
            )
        identities = [client.identity for client in self.clients if client.identity]
        for client in self.clients:
            client.shares_run = identities.count(client.identity) > 1

    async def run(self):
        for client in self.clients[1:3]:
            await client.act(client.loop_until_halted)
        for fault in self._rng.sample(FAULTS, len(FAULTS)):
            await self._round(fault)
        self.ledger.pruned(runs := await self._gateway.prune())
        assert runs
        for client in self.clients:
            client.log.append("-- prune")
            client.pruned()
        await self.ledger.audit()
        await self._work()
        await self.ledger.audit()
        await self._gateway.stop()

    async def _round(self, fault):
        gateway = self._gateway
        if fault == "kill during a request":
            self._kill_after(self._rng.randrange(1, 25), self._rng.choice((0, 0.002, 0.01, 0.03)))
        await self._work()
        self._model.on_request = lambda: None
        if fault == "kill during a request":
            gateway.kill()
        else:
            await self.ledger.audit()
            await self.ledger.mark(self._rng, 4)
            await self._work(1)  # Nothing then comes between the last response and the fault.
        if fault == "kill between requests":
            gateway.kill()
        await gateway.stop()
        await gateway.start()
        for client in self.clients:
            client.log.append(f"-- {fault}")
        await self.ledger.audit()

    def _kill_after(self, requests, seconds):
        def count_down():
            nonlocal requests
            requests -= 1
            if requests == 0:
                asyncio.get_running_loop().call_later(seconds, self._gateway.kill)

        self._model.on_request = count_down

    async def _work(self, actions=ACTIONS):
        """The clients work all at once, or else take turns, so that no name is ever busy."""

        async def work(client, count):
            with suppress(Interrupted):
                for _ in range(count):
                    if not self._gateway.killed:
                        await client.act()

        if self._rng.random() < 0.5:
            async with asyncio.TaskGroup() as group:
                for client in self.clients:
                    group.create_task(work(client, actions))
        else:
            for client in self._rng.sample(self.clients * actions, len(self.clients) * actions):
                await work(client, 1)


@pytest.mark.timeout(600)
@pytest.mark.parametrize("seed", SEEDS)
async def test_nothing_is_lost_and_no_one_sees_anothers_text(tmp_path, seed):
    model = Model(seed)
    async with serve(model) as server, gateway_process(tmp_path, server.url) as gateway:
        simulation = Simulation(seed, gateway, model)
        try:
            await simulation.run()
        finally:
            print(*(line for client in simulation.clients for line in client.log), sep="\n")
            print(simulation.ledger.counts)
            assert model.mixed == []
    assert all(simulation.ledger.counts[each] for each in ("blocked", "halts that held", "marks"))
