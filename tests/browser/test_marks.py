"""Marking on the page, the setting for a false alarm, and the export."""

import asyncio

import pytest
from playwright.async_api import expect

from tests.operations.traffic import echoes, forget_transcript, loop, poll, team

pytestmark = [pytest.mark.anyio, pytest.mark.browser]
HOSTILE = "<img src=x onerror=alert(1)>"
READER = "a-token-that-only-reads-runs"


def named(page, name, **state):
    return page.get_by_role("button", name=name, exact=True, **state)


async def open_stop(page, observing, run):
    await page.goto(f"{observing.running.url}/#/runs/{run}")
    await page.locator("details.intervention > summary").first.click()


async def test_a_false_alarm_shows_its_setting_and_the_runs_that_it_would_change(page, journal, tmp_path):
    await page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    setting = page.get_by_role("region", name="The setting that would let it pass")
    async with team(journal, tmp_path) as observing:
        await observing.mark("stuck", await observing.play("stuck", loop(HOSTILE, 9)), "right")
        await observing.play("build", poll(HOSTILE, 5))
        await open_stop(page, observing, "build")
        await expect(setting).to_have_count(0)
        await named(page, "No, false alarm").click()
        await expect(setting).to_contain_text("1 would no longer be stopped, and 1 would be stopped later")
        await expect(setting).to_contain_text("1 right, 1 wrong")
        await expect(setting).to_contain_text("SIGHUP")
        await named(setting, "Copy").click()
        await expect(setting).to_contain_text("Copied.")
        copied = await page.evaluate("navigator.clipboard.readText()")
        assert copied == f'[policy.signature.tools."{HOSTILE}"]\nrepeats = 6\n'
        await expect(setting.locator("pre")).to_have_text(copied)

        await setting.get_by_text("1 other setting would do too").click()
        await expect(setting.locator(".proposal")).to_contain_text("2 would no longer be stopped")
        await page.set_viewport_size({"width": 360, "height": 740})
        assert await page.evaluate("document.documentElement.scrollWidth") <= 360
        await setting.get_by_role("link", name="Please see to stuck.").first.click()
        await expect(page).to_have_url(f"{observing.running.url}/#/runs/stuck")


async def test_no_click_is_dropped_while_a_mark_is_being_sent(page, journal, tmp_path):
    let_through, sent = asyncio.Event(), []

    async def hold(route):
        sent.append(route.request.post_data_json["verdict"])
        await let_through.wait()
        await route.continue_()

    async with team(journal, tmp_path) as observing:
        await observing.play("stuck", loop(times=3))
        await open_stop(page, observing, "stuck")
        await page.route("**/mark", hold)
        for name in ("No, false alarm", "No, false alarm", "Yes, right call"):
            await named(page, name).click()
        let_through.set()
        await expect(page.get_by_text("marked right")).to_be_visible()
        await expect(named(page, "Yes, right call", pressed=True)).to_be_focused()
        assert sent == ["wrong", None, "right"]

        await page.route("**/mark", lambda route: route.abort())
        await named(page, "No, false alarm").click()
        await expect(
            page.get_by_text("The mark was not saved: the server cannot be reached.")
        ).to_be_visible()
        await expect(named(page, "Yes, right call", pressed=True)).to_be_visible()


async def test_an_export_says_how_many_marks_it_left_out_and_why(page, journal, tmp_path):
    async def export_says(words):
        await named(page, "Export marks").click()
        await expect(page.get_by_text(words)).to_be_visible()

    async with team(journal, tmp_path) as observing:
        for name in ("kept", "lost"):
            await observing.play(name, poll(times=4))
        await observing.play("echo", echoes(2))
        forget_transcript(journal, "lost")
        await page.goto(f"{observing.running.url}/#/runs")
        await export_says("Nothing is marked yet.")
        await observing.mark("lost", 1, "wrong")
        await export_says(
            "Nothing was exported. 1 mark was left out, because the journal keeps no transcript"
        )
        for run, number in [("lost", 2), ("echo", 1), ("kept", 1)]:
            await observing.mark(run, number, "right")
        async with page.expect_download() as download:
            await export_says(
                "3 marks were left out: 2 because the journal keeps no transcript of the run; 1 because"
            )
        assert len((await (await download.value).path()).read_text().splitlines()) == 1


async def test_a_reader_sees_a_mark_and_its_setting_but_cannot_change_it(
    page, journal, tmp_path, monkeypatch
):
    async with team(journal, tmp_path) as observing:
        await observing.mark("build", await observing.play("build", poll(times=4)), "wrong")
    monkeypatch.setenv("SUPERVISOR_TOKEN", "a-token-that-may-do-anything")
    monkeypatch.setenv("READER", READER)
    async with team(journal, tmp_path, read_token_env="READER") as guarded:
        await page.goto(f"{guarded.running.url}/#/runs/build")
        await page.get_by_label("Token").fill(READER)
        await page.keyboard.press("Enter")
        await page.locator("details.intervention > summary").first.click()
        await expect(page.get_by_text("Marked wrong. This token can only read.")).to_be_visible()
        await expect(page.locator(".toml")).to_contain_text("poll_tools")
        await expect(page.locator(".verdict button")).to_have_count(0)
