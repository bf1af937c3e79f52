"""The dashboard, used as an operator would."""

import json

import pytest
from playwright.async_api import expect

from supervisor import Agent, ProviderError
from supervisor.testing import Reply, Scripted, call
from tests import servers
from tests.gateway.kit import User, gateway
from tests.operations.kit import ANSWER, FAILURE, LOOP, Stepper, fixer, server, stuck

pytestmark = [pytest.mark.anyio, pytest.mark.browser]
TOKEN = "a-token-of-sixteen-or-more"


def press(page, name):
    return page.get_by_role("button", name=name, exact=True).click()


async def test_watch_a_run_loop_and_recover_then_pause_steer_and_continue_it(page, journal):
    stepper = Stepper()
    step = servers.Reply("Back on track.", calls=[servers.Call("step")])
    script = servers.Reply(calls=step.calls), servers.Reply("Well. ", loop=LOOP), step, ANSWER
    agents = [Agent("finder", provider="p0", tools=[stepper.step])]
    async with (
        servers.serve(*script) as model,
        server(journal, model.provider("openai"), agents=agents) as served,
    ):
        await page.goto(served.api.url)
        await expect(page.get_by_text("No runs yet")).to_be_visible()
        await press(page, "Launch an agent")
        await page.get_by_label("Task").fill("Find the dog")
        await press(page, "Launch")
        status, summary = page.locator("header.run .pill"), page.get_by_role("region", name="Summary")
        await expect(status).to_have_text("running")
        await expect(summary).to_be_hidden()

        stepper.let_through()
        await expect(summary).to_contain_text("Aborted at turn 1")
        await expect(summary).to_contain_text("had the reply run on to an assumed limit")
        await expect(summary.locator("mark")).to_contain_text(LOOP)
        await expect(page.get_by_text("Back on track.")).to_be_visible()
        await expect(page.locator(".plot .marker.abort")).to_have_count(1)

        await press(page, "Open the evidence")
        held = page.locator(".intervention details", has_text="Quarantined text")
        await expect(held.locator("pre")).to_have_count(0)
        await held.locator("summary").click()
        [quarantined] = served.supervisor.get_run(page.url.rpartition("/")[2]).quarantine
        await expect(held.locator("pre")).to_have_text(quarantined.text)

        await page.get_by_label("Message to the agent").fill("Look under the porch")
        await press(page, "Pause")
        await expect(status).to_have_text("paused")
        stepper.let_through()
        await expect(page.get_by_text("stepped")).to_have_count(2)
        await press(page, "Send")  # What was typed, and what was opened, have lasted through the updates.
        await expect(page.get_by_text("The agent will read it when you continue")).to_be_visible()
        await expect(held.locator("pre")).to_be_visible()
        assert len(model.requests) == 3
        await press(page, "Continue")
        await expect(status).to_have_text("completed")
        await expect(page.locator(".answer")).to_contain_text(ANSWER)
        assert model.requests[-1].body["messages"][-1] == {"role": "user", "content": "Look under the porch"}


async def test_a_halted_run_is_found_marked_and_reopened_by_keyboard(page, journal):
    async def tab_to(text):
        for _ in range(40):
            await page.keyboard.press("Tab")
            if text in await page.evaluate(
                "document.activeElement.ariaLabel ?? document.activeElement.textContent"
            ):
                return
        raise AssertionError(text)

    async def choose(text):
        await tab_to(text)
        await page.keyboard.press("Enter")

    big = Scripted(
        [lambda asked: ANSWER if "yaml" in asked.messages[-1].text[:20] else call("run_tests", path="tests")]
    )
    async with server(journal, big, stuck(), agents=[fixer()]) as served:
        await page.goto(f"{served.api.url}/#/runs")
        await expect(page.get_by_text("No runs yet")).to_be_visible()
        await served.finished(fixer())
        await served.finished(Agent("writer", provider="p0"), "yaml")
        await expect(page.locator("tbody tr")).to_have_count(2)
        await choose("Needs attention")
        await expect(page.locator("tbody tr")).to_have_count(1)
        await expect(page.locator("tbody .spark.high")).to_be_visible()
        await choose("fixer")
        summary = page.get_by_role("region", name="Summary")
        for told in (
            "run_tests",
            FAILURE,
            "p1 takes over from p0",
            "Halted at turn",
            "only against a limit that you have set",
        ):
            await expect(summary).to_contain_text(told)
        assert (box := await summary.bounding_box())["y"] + box["height"] < 900

        await tab_to("Message to the agent")
        await page.keyboard.type("Install yaml\n")
        await expect(page.locator("header.run .pill")).to_have_text("completed")
        await tab_to("Chart of loopy_value")
        await page.keyboard.press("Home")
        await expect(page.locator(".readout")).to_contain_text("Turn 0: loopy_value 0.00, recurrence")
        await choose("Blocked")
        await expect(page.get_by_text("Was it really stuck?")).to_be_visible()
        await choose("No, false alarm")
        await expect(page.get_by_role("button", name="No, false alarm", pressed=True)).to_be_focused()

        await page.get_by_role("link", name="← Runs").click()
        await expect(page.get_by_text("Nothing matches")).to_be_visible()
        async with page.expect_download() as download:
            await press(page, "Export marks")
        assert json.loads((await (await download.value).path()).read_text())["label"] == "productive"


async def test_a_phone_needs_no_sideways_scrolling_in_either_theme(page, journal):
    await page.set_viewport_size({"width": 340, "height": 700})
    dead = Scripted([ProviderError("auth", "k" * 300)])
    async with server(journal, dead, stuck(), agents=[fixer()]) as served:
        run = await served.finished(fixer(), "x" * 500)
        for route, shown in (
            ("", "halted"),
            ("runs", "halted"),
            (f"runs/{run}", FAILURE),
            ("providers", "Its breaker is open"),
        ):
            await page.goto("about:blank")  # Or the last view would stay until this one had loaded.
            await page.goto(f"{served.api.url}/#/{route}")
            await expect(page.get_by_text(shown).first).to_be_visible()
            assert await page.evaluate("document.documentElement.scrollWidth") <= 340, route
        background = "getComputedStyle(document.body).backgroundColor"
        light = await page.evaluate(background)
        await page.emulate_media(color_scheme="dark")
        assert await page.evaluate(background) != light
        await press(page, "Switch between light and dark")
        await page.reload()
        assert await page.evaluate(background) == light


async def test_the_page_asks_for_the_token_and_outlives_a_restart(page, journal, monkeypatch):
    monkeypatch.setenv("SUPERVISOR_TOKEN", TOKEN)
    async with server(journal) as served:
        await served.finished(Agent("first", provider="p0"))
        await page.goto(served.api.url)
        await page.get_by_label("Token").fill("wrong")
        await press(page, "Open the dashboard")
        await expect(page.get_by_text("not accepted")).to_be_visible()
        await page.get_by_label("Token").fill(TOKEN)
        await press(page, "Open the dashboard")
        await expect(page.locator(".runs tbody tr")).to_have_count(1)
    await expect(page.get_by_role("alert")).to_contain_text("may be out of date")
    await expect(page.locator(".runs tbody tr")).to_have_count(1)
    async with server(journal, port=int(served.api.url.rpartition(":")[2])) as served:
        await served.finished(Agent("second", provider="p0"))
        await expect(page.locator(".runs tbody tr")).to_have_count(2)
        await expect(page.get_by_role("alert")).to_be_empty()
        await page.goto(f"{served.api.url}/#/runs/nope%")
        await expect(page.get_by_text("The journal has no run 'nope%'")).to_be_visible()


async def test_long_lists_and_transcripts_are_paged(page, journal):
    def note(text: str) -> str:
        """Take a note."""
        return text[::-1]

    words = [f"{chr(97 + at % 26) * 3} {chr(97 + at // 26) * 5}" for at in range(60)]
    model = Scripted([Reply(forever=LOOP), *(call("note", text=word) for word in words), ANSWER])
    async with server(journal, model) as served:
        run = await served.finished(Agent("long", provider="p0", tools=[note]), "Take notes")
        for _ in range(55):
            await served.finished(Agent("short", provider="p0"))
        await page.set_viewport_size({"width": 1280, "height": 400})
        await page.goto(f"{served.api.url}/#/runs")
        await expect(page.locator("tbody tr")).to_have_count(50)
        await press(page, "Next")
        await expect(page.locator("tbody tr")).to_have_count(6)
        last = page.locator("tbody tr").last
        for back in (page.go_back, page.get_by_role("link", name="← Runs").click):
            await last.scroll_into_view_if_needed()
            assert (scroll := await page.evaluate("scrollY")) > 0
            await last.locator(".when").click()
            await expect(page.locator("header.run")).to_be_visible()
            await back()
            await expect(last.get_by_role("link", name="Take notes")).to_be_focused()
            await expect(page.get_by_text("56 runs, page 2")).to_be_visible()
            assert await page.evaluate("scrollY") == scroll
        await page.get_by_role("searchbox").fill(run[:8])
        await expect(page.locator("tbody tr")).to_have_count(1)
        await page.get_by_role("link", name="long").click()
        await expect(page.locator(".message")).to_have_count(40)
        await expect(page.locator(".message").last).to_contain_text(ANSWER)
        await page.locator("aside").get_by_role("button", name="Aborted").click()
        await expect(page.locator(".intervention[open]")).to_contain_text("The dropped reply")
        await expect(page.locator(".message").first).to_contain_text("Take notes")
        await page.get_by_role("button", name="Later").first.click()
        await expect(page.locator(".pager").first).to_contain_text("41–80 of")


async def test_a_transcript_says_where_its_client_left_the_line(page, journal):
    read, named = (
        servers.Reply(calls=[servers.Call("read", {"path": "dog.txt"})]),
        {"X-Supervisor-Run": "job"},
    )
    async with (
        servers.serve(read, read, "A title.", "Asleep.", "Under the porch.") as upstream,
        gateway(journal, upstream.provider("openai")) as running,
    ):
        user = User("openai", headers=named).say("Where is the dog?")
        for result in ("Cold.", "Warm."):
            user.give(await user.ask(running), result)
        await User("openai", headers=named).say("Write a title.").ask(running)
        for _ in range(2):
            await user.ask(running, keep=False)
        await page.goto(f"{running.url}/#/runs/job")
        await expect(page.locator(".branching")).to_have_text(
            [
                "The client sent this without the history above, as a side request or a summary:",
                "The conversation goes on from message 4.",
                "The client went back 1 message, and went on from message 7.",
            ]
        )
