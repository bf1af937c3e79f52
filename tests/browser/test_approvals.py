"""Answering requests for approval on a run's page."""

import asyncio
import json
import re
import time
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from playwright.async_api import expect

from supervisor import Agent, tool
from supervisor.messages import ToolCall
from supervisor.testing import Reply, Scripted, call
from tests.browser.test_dashboard import press
from tests.operations.kit import ANSWER, Stepper, server
from tests.operations.test_approvals import Database, asked, denied_until_halted

pytestmark = [pytest.mark.anyio, pytest.mark.browser]


def card_of(page, text):
    return page.locator(".request", has=page.locator(".arguments", has_text=text))


async def opened(page, served, agent):
    run = await served.supervisor.launch(agent, "Tidy up")
    await page.goto(f"{served.api.url}/#/runs/{run.id}")
    return run


async def test_an_old_run_that_asks_leads_the_overview_and_is_answered_by_keyboard(page, journal):
    async def broken(ctx):
        raise ValueError("broken")

    database, stepper = Database(approval_seconds=3600), Stepper()
    script = Scripted(
        [Reply(calls=[call("drop", table="users"), call("drop", table="logs"), call("step")]), ANSWER]
    )
    async with server(journal, script) as served:
        run = await served.supervisor.launch(database.clerk(stepper.step), "Tidy up")
        await asked(run, 2)
        for _ in range(6):
            await served.finished(Agent("broken", main=broken, max_restarts=0))
        await page.goto(served.api.url)
        urgent = page.get_by_role("region", name="Needs attention")
        await expect(urgent.get_by_role("listitem").first).to_contain_text("Tidy upneeds approval")
        await urgent.get_by_role("link", name="See all").click()
        await page.get_by_role("link", name="Needs approval 1").click()
        await expect(page.locator("tbody .state")).to_have_text(["runningneeds approval"])
        await page.locator("tbody a").click()

        users, logs = card_of(page, "users"), card_of(page, "logs")
        await expect(users).to_contain_text("clerk asks to call drop")
        await expect(users).to_contain_text("It is denied if no one answers by")
        await expect(page.locator(".call .fate")).to_have_text(["waiting for approval"] * 2)
        await users.get_by_label("Arguments").focus()
        await page.keyboard.press("Tab")
        await page.keyboard.press("Enter")  # With no reason, that is no answer.
        await page.keyboard.type("They are <b>in use</b>")
        await page.keyboard.press("Enter")
        await expect(users.get_by_role("status")).to_contain_text("denied")
        await logs.get_by_role("button", name="Approve").press("Enter")
        await expect(logs.get_by_role("status")).to_be_focused()
        stepper.let_through()
        await expect(page.locator("header.run .title .pill")).to_have_text("completed")
        await expect(page.locator(".call .fate")).to_have_text(
            [
                "denied It was denied. The reason: They are <b>in use</b>",
                "approved It was approved.",
            ]
        )
        await expect(page.locator(".message.error .who b")).to_have_text(["Denied"])
        await expect(page.locator(".request").get_by_role("button")).to_have_count(0)
    assert database.dropped == ["logs"]


async def test_an_update_keeps_a_half_typed_reason_and_moves_no_button(page, journal):
    database, more = Database(), asyncio.Event()

    async def main(ctx):
        async def later():
            await more.wait()
            await ctx.call("drop", table="third")

        await asyncio.gather(ctx.call("drop", table="first"), ctx.call("drop", table="second"), later())

    async with server(journal) as served:
        run = await opened(page, served, Agent("clerk", main=main, tools=[database.drop]))
        first, second = card_of(page, "first"), card_of(page, "second")
        await second.get_by_label("Reason for denying").press_sequentially("Because it")
        approve = second.get_by_role("button", name="Approve")
        place = await approve.bounding_box()
        await run.approve(await asked(run))
        more.set()
        await expect(first.locator(".pill")).to_have_text("approved")
        await expect(card_of(page, "third")).to_be_visible()
        assert await approve.bounding_box() == place
        await page.keyboard.type(" is in use")
        await page.reload()
        await expect(second.get_by_label("Reason for denying")).to_have_value("Because it is in use")
        run.cancel()
        await expect(second.locator(".pill")).to_have_text("withdrawn")
    assert database.dropped == ["first"]


async def test_a_button_that_arrives_under_the_pointer_does_not_take_the_click(page, journal):
    database, stepper = Database(), Stepper()
    script = Scripted([call("drop", table="a"), call("step"), call("drop", table="b"), ANSWER])
    async with server(journal, script) as served:
        run = await opened(page, served, database.clerk(stepper.step))
        place = await page.get_by_role("button", name="Approve").bounding_box()
        await run.deny(await asked(run), "No")
        await stepper.began.get()
        await page.reload()
        await expect(page.get_by_role("button", name="Pause")).to_be_visible()
        await page.evaluate("() => { const now = performance.now(); performance.now = () => now; }")
        await page.mouse.move(place["x"] + 10, place["y"] + 10)
        stepper.let_through()
        await expect(page.get_by_role("button", name="Approve")).to_be_visible()
        await page.mouse.down()
        await page.mouse.up()
        await expect(page.locator(".request").get_by_role("status")).to_contain_text("nothing was done")
        assert database.dropped == []
        await page.evaluate("delete performance.now; performance.now = () => 1e9; 0")
        await press(page, "Approve")
        await run.result()
    assert database.dropped == ["b"]


ODD = (
    '{"rows": 9007199254740993,' + "\n" * 500 + '"t\\u0061ble":'
    "\"<img src=x onerror='window.hacked = 1'>\\n\\\\n שלום 1 עולם x\u202ey\u200b\U000e0041\u00a0\"}"
)


async def test_the_arguments_are_shown_as_they_are(page, journal):
    database = Database()
    large = json.dumps({"table": "".join(f"{n * 7919 % 100_003} \u00e9\n" for n in range(80_000)) + "END"})

    async def main(ctx):
        await ctx.call("drop", **json.loads(large))

    async with server(journal, Scripted([ToolCall("c1", "drop", ODD)])) as served:
        await page.set_viewport_size({"width": 360, "height": 740})
        await opened(page, served, database.clerk())
        shown = page.get_by_label("Arguments")
        spelled = {
            "\u202e": "\\u202e",
            "\u200b": "\\u200b",
            "\U000e0041": "\\udb40\\udc41",
            "\xa0": "\\u00a0",
        }
        assert await shown.text_content() == ODD.translate(str.maketrans(spelled))
        assert (await shown.bounding_box())["height"] < 250
        await expect(page.locator(".caution")).to_contain_text(["4 invisible characters"])
        await page.get_by_text("with escaped letters written out").click()
        await expect(page.get_by_label("With letters")).to_contain_text('"table":"<img')
        assert await page.evaluate("[window.hacked, document.documentElement.scrollWidth]") == [None, 360]

        await opened(page, served, Agent("bulk", main=main, tools=[database.drop]))
        await expect(page.locator(".request")).to_contain_text("Scroll in the box to read them all")
        assert json.loads(await shown.text_content()) == json.loads(large)


async def test_a_call_leads_to_its_child_whose_page_answers_its_request(page, journal):
    database = Database()
    lead = Agent("lead", provider="p0", tools=[database.clerk(provider="p1")])
    scripts = Scripted([call("clerk", task="Drop it"), ANSWER]), Scripted([call("drop", table="a"), ANSWER])
    async with server(journal, *scripts) as served:
        run = await opened(page, served, lead)
        await expect(page.locator(".request h2")).to_have_text("clerk asks to call drop")
        await page.get_by_role("link", name="Open the run of clerk").click()
        await expect(page.locator("h1")).to_have_text("clerk")
        await press(page, "Approve")
        await expect(page.locator(".call .fate .pill")).to_have_text("approved")
        await run.result()
    assert database.dropped == ["a"]


async def test_a_request_of_a_run_that_no_process_has_can_be_answered_until_its_time_is_up(page, journal):
    database = Database()
    hurried = tool(database.drop.function, name="hurried", approval=True, approval_seconds=1000)
    script = Scripted([Reply(calls=[call("drop", table="first"), call("hurried", table="second")])])
    async with server(journal, script) as served:
        await asked(run := await served.supervisor.launch(database.clerk(hurried), "Tidy up"), 2)
    async with server(journal) as served:
        await page.goto(f"{served.api.url}/#/runs/{run.id}")
        first, second = card_of(page, "first"), card_of(page, "second")
        await expect(second.get_by_role("button")).to_have_count(2)
        with patch("supervisor._views.approvals.time", SimpleNamespace(time=lambda: time.time() + 2000)):
            await first.get_by_role("button", name="Approve").click()
            await expect(first.get_by_role("status")).to_have_text("It was approved. The run is interrupted.")
            await expect(second.get_by_role("status")).to_contain_text("Its time has run out")
            await expect(second.get_by_role("button")).to_have_count(0)
    assert database.dropped == []


async def test_a_reader_sees_the_request_and_no_button(page, journal):
    async with server(journal, Scripted([call("drop", table="a")])) as served:
        await page.route("**/api/access", lambda route: route.fulfill(json={"role": "reader"}))
        await opened(page, served, Database().clerk())
        await expect(card_of(page, '"a"')).to_contain_text("This token can only read")
        await expect(page.locator(".request :is(button, textarea)")).to_have_count(0)


async def test_denials_are_not_counted_as_blocks(page, journal):
    async with server(journal, Scripted([call("drop", table="a")])) as served:
        run = await denied_until_halted(served, Database())
        await page.goto(f"{served.api.url}/#/runs/{run}")
        summary = page.get_by_role("region", name="Summary")
        await expect(summary).to_contain_text("after 3 denials")
        await expect(summary).to_contain_text(re.compile(r"0 ran, \d blocked, 3 denied"))
