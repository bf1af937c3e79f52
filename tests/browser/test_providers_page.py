"""Each provider is shown once, in its real state."""

import openai
import pytest
from playwright.async_api import expect

from supervisor import Agent, Policy, ProviderError
from supervisor._turn.spend_cap import USER_PREFIX
from supervisor.testing import Scripted
from tests import servers
from tests.gateway.kit import User, asking, fetch, gateway
from tests.operations.kit import ANSWER, server, supervisor_of

pytestmark = [pytest.mark.anyio, pytest.mark.browser]
WRITER = Agent("writer", provider="p0")
REFUSED = servers.Raw(401, {"error": {"message": "Incorrect API key provided", "code": "invalid_api_key"}})
BROKEN = servers.Raw(500, {"error": {"message": "Out of memory"}})


async def shows(page, name, state, *said):
    card = page.get_by_role("region", name=name, exact=True)
    await expect(card.locator(".pill")).to_have_text(state)
    for each in said:
        await expect(card).to_contain_text(each)


async def test_a_provider_is_unknown_until_it_answers_and_not_ready_past_its_cap(page, journal):
    priced = Scripted([ANSWER], price={"input": 0, "output": 1e5}, spend_cap=2)
    async with server(journal, priced) as served:
        await page.goto(f"{served.api.url}/#/providers")
        await shows(page, "p0", "unknown", "No recent request")
        await served.finished(WRITER)
        await shows(page, "p0", "ready", "1.20 of 2.00")
        await served.supervisor._runtime.journal.add_spend(f"{USER_PREFIX}alice", 2**30, 1.0)
        await served.finished(WRITER)
        await shows(page, "p0", "over its cap", "It has no fallback, so requests fail")
        await expect(page.locator(".cards .card")).to_have_count(1)


async def test_one_upstream_is_one_provider_and_refused_keys_are_the_clients(page, journal):
    async with (
        servers.serve(ANSWER, ANSWER, *[REFUSED] * 5, ANSWER) as upstream,
        gateway(journal, upstream=f"{upstream.url}/v1") as running,
        server(journal) as other,
    ):
        for api in ("anthropic", "responses"):
            await User(api, model="m").say("Hello").ask(running)
        for _ in range(5):
            with pytest.raises(openai.AuthenticationError):
                await User("openai", model="m").say("Hello").ask(running)
        for url, names in ((other.api.url, ["p0", "upstream"]), (running.url, ["upstream"])):
            await page.goto(f"{url}/#/providers")
            await shows(page, "upstream", "keys refused", "last 5 requests failed", "the client's own key")
            await expect(page.locator(".cards h2")).to_have_text(names)
        await User("openai", model="m").say("Hello").ask(running)
        await shows(page, "upstream", "ready")


async def test_an_upstream_that_fails_holds_up_no_launched_agent_and_refuses_no_client(page, journal):
    async with servers.serve(BROKEN) as upstream, gateway(journal, upstream=f"{upstream.url}/v1") as running:
        assert (await fetch(running, "openai", asking("openai", model="m"))).status == 500
        await page.goto(f"{running.url}/#/providers")
        await expect(page.get_by_text("It has no fallback, so requests fail until")).to_be_visible()
        await page.get_by_role("link", name="Open that run").click()
        await expect(page.locator(".controls button")).to_have_text(["Send", "Pause", "Cancel"])


async def test_a_configured_key_that_is_refused_is_not_blamed_on_clients(page, journal):
    async with (
        servers.serve(REFUSED) as upstream,
        gateway(journal, upstream.provider("openai", api_key="sk-configured-0123456789")) as running,
    ):
        assert (await fetch(running, "openai", asking("openai"))).status == 401
        await page.goto(f"{running.url}/#/providers")
        await shows(page, "p0", "down", "the key that is configured for it was refused", "requests fail")


async def test_a_provider_that_another_process_loses_is_down_until_it_answers(page, journal):
    lost = Scripted([*[ProviderError("connection", "refused")] * 3, ANSWER])
    async with (
        server(journal) as served,
        supervisor_of(journal, lost, policy=Policy(outage_seconds=0)) as other,
    ):
        await served.finished(WRITER)
        await page.goto(f"{served.api.url}/#/providers")
        await shows(page, "p0", "ready")
        for state in ("failing", "failing", "down"):
            await (await other.launch(WRITER, "Write")).result()
            await shows(page, "p0", state, "it could not be reached")
        assert (await served.api.get("providers"))["providers"][0]["breaker"] == "closed"
        await served.finished(WRITER)
        await shows(page, "p0", "ready")


async def test_requests_go_elsewhere_only_if_a_fallback_works(page, journal):
    async with (
        servers.serve(BROKEN) as first,
        servers.serve(ANSWER, BROKEN) as second,
        gateway(journal, first.provider("openai"), second.provider("openai")) as running,
    ):
        await page.goto(f"{running.url}/#/providers")
        assert (await fetch(running, "openai", asking("openai"))).status == 200
        await shows(page, "p0", "failing", "Requests go to p1.")
        for _ in range(3):
            assert (await fetch(running, "openai", asking("openai"))).status == 500
        await shows(page, "p0", "down", "No fallback of it is working, so gateway requests fail")
        await shows(page, "p1", "down", "It has no fallback", "Launched agents wait")
        await expect(page.get_by_text("Requests go")).to_have_count(0)
