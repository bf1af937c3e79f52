"""Signing in, and a server that stops answering."""

import signal

import pytest
from playwright.async_api import expect

from tests.browser.team import KEYS, READ_ONLY, TOKEN, sign_in, team
from tests.operations.kit import fixer, process, server

pytestmark = [pytest.mark.anyio, pytest.mark.browser]


async def test_a_frozen_server_is_offline_until_it_thaws(page, tmp_path):
    state, alert, search = page.locator("#link"), page.get_by_role("alert"), page.get_by_role("searchbox")
    async with process(tmp_path, "serve", "--upstream", "http://127.0.0.1:9/v1", "--port", "0") as serving:
        url = (await serving.stderr.readline()).decode().split()[3]
        await page.clock.install()
        await page.goto(f"{url}/#/runs")
        await expect(page.get_by_text("No runs yet")).to_be_visible()
        await expect(state).to_have_text("Live")

        serving.send_signal(signal.SIGSTOP)
        async with page.expect_request("**/api/runs?search=dog*"):
            await search.fill("dog")
        await page.clock.run_for(13_000)
        await expect(state).to_have_text("Offline")
        await expect(alert).to_contain_text("may be out of date")
        await page.clock.run_for(20_000)
        await expect(alert).to_contain_text("no answer in 30 seconds")
        await expect(search).to_have_value("dog")
        for name in ("Overview", "Runs") * 4 + ("Providers",):  # More than a browser has connections.
            await page.get_by_role("link", name=name, exact=True).click()
        await expect(state).to_have_text("Offline")

        serving.send_signal(signal.SIGCONT)
        await expect(state).to_have_text("Live")
        await expect(page.get_by_role("heading", name="Providers")).to_be_visible()
        await expect(alert).to_be_empty()

        await page.get_by_role("link", name="Runs", exact=True).click()
        await expect(search).to_be_visible()
        serving.send_signal(signal.SIGSTOP)
        async with page.expect_request("**/api/runs?outcome=clean*"):
            await page.get_by_role("link", name="Clean").click()
        await search.fill("cat")  # Into the list that is about to be replaced.
        serving.send_signal(signal.SIGCONT)
        await expect(page.get_by_text("Nothing matches")).to_be_visible()
        await expect(page.locator(".tabs [aria-current]")).to_have_text("Clean 0")
        await expect(search).to_have_value("cat")
        await expect(search).to_be_focused()


async def test_the_form_names_the_variables_and_tells_a_key_from_a_token(page, journal, monkeypatch):
    async with team(journal, monkeypatch) as served:
        await page.goto(served.url)
        await expect(page.locator(".sign-in")).to_contain_text("the value of OPS_TOKEN or VIEW_TOKEN where")
        await expect(page.locator(".problem")).to_have_count(0)
        await sign_in(page, KEYS["alice"])
        await expect(page.locator(".problem")).to_contain_text("user's key is good for models only")
        await expect(page.locator("#link")).to_be_empty()
        await sign_in(page)
        await expect(page.get_by_text("No runs yet")).to_be_visible()


async def test_a_read_only_token_offers_no_launch_and_a_sign_in_keeps_the_search(page, journal, monkeypatch):
    monkeypatch.setenv("SUPERVISOR_TOKEN", TOKEN)
    monkeypatch.setenv("SUPERVISOR_READ_TOKEN", READ_ONLY)
    launch, search = page.get_by_role("button", name="Launch an agent"), page.get_by_role("searchbox")
    async with server(journal, agents=[fixer()]) as served:
        await page.goto(f"{served.api.url}/#/runs")
        await sign_in(page, READ_ONLY)
        await expect(page.locator("#access")).to_contain_text("Read-only")
        await search.fill("the dog")
        await expect(launch).to_have_count(0)
        await page.get_by_role("button", name="Use another token").click()
        await sign_in(page)
        await expect(launch).to_be_visible()
        await expect(search).to_have_value("the dog")
        await expect(page.locator("#access")).to_be_empty()

    await search.fill("the cat")
    monkeypatch.setenv("SUPERVISOR_TOKEN", TOKEN[::-1])
    async with server(journal, port=int(served.api.url.rpartition(":")[2])):
        await sign_in(page, TOKEN[::-1])
        await expect(search).to_have_value("the cat")
        await expect(page.locator("#link")).to_have_text("Live")
