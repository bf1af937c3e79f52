"""The overview and the list behind it, served and as a file."""

import re
import time
from contextlib import closing

import pytest
from playwright.async_api import expect

from supervisor._journal.location import open_store
from supervisor._views import report_page
from supervisor._views.report import report
from tests.browser.team import DAY, sign_in, team
from tests.gateway.kit import ANSWER
from tests.operations.kit import HOSTILE, SPELLED_OUT, command

pytestmark = [pytest.mark.anyio, pytest.mark.browser]
WEEK = {"conversations": 7, "stopped": 1, "would_stop": 3, "recovered": 1, "wrong": 1}
_FIGURE_LINKS = """() => [...document.querySelectorAll(".tile, .bars a, .figures a")]
    .filter((link) => !link.closest(".loop_tokens"))
    .map((link) => [
        link.hash, link.querySelector("b")?.textContent ?? /: (\\d+) [a-z ]+$/.exec(link.ariaLabel)[1],
    ])"""
_ROWS_AT = """async (hash) => {
    const before = document.querySelector("article");
    location.hash = hash;
    while (document.querySelector("article") === before) await new Promise((done) => setTimeout(done, 2));
    return document.querySelectorAll("article .runs tbody tr").length;
}"""


@pytest.fixture(params=["sqlite", "postgres"])
def either_journal(request, journal):
    return request.getfixturevalue("database") if request.param == "postgres" else journal


async def expect_figures(page, **figures):
    for name, number in figures.items():
        await expect(page.locator(f".tile.{name} b")).to_have_text(str(number))


async def assert_each_figure_links_to_its_runs(page):
    links = await page.evaluate(_FIGURE_LINKS)
    assert len(links) > 15
    found = {address: await page.evaluate(_ROWS_AT, address) for address in dict(links)}
    assert [(address, said) for address, said in links if found[address] != int(said)] == []


async def open_file(page, journal, folder):
    with closing(open_store(journal, read_only=True)) as store:
        (folder / "week.html").write_bytes(report_page.html(store, report(store, None, None, 0)))
    await page.goto((folder / "week.html").as_uri())


async def test_the_figures_are_the_truth_and_each_links_to_its_runs(
    page, either_journal, monkeypatch, tmp_path
):
    async with team(either_journal, monkeypatch) as served:
        await page.goto(served.url)
        await sign_in(page)
        await expect(page.get_by_text("No runs yet")).to_be_visible()
        await served.work_a_month()
        await page.reload()
        await expect_figures(page, **WEEK)
        measured = (await served.api(f"report?since={time.time() - 6 * DAY}"))["loop_tokens"]
        assert measured > 0
        await expect_figures(page, loop_tokens=f"{measured:,}")
        attention = page.get_by_role("region", name="Needs attention")
        await expect(attention.locator(".count")).to_have_text("4")
        await expect(attention.locator(".pill")).to_have_text(["halted", *["would stop"] * 3])
        await expect(page.locator(".latest tbody tr").first).to_contain_text("Answer about the garden")
        await expect(page.get_by_role("link", name="No agent: 1 in all")).to_be_visible()
        await expect(page.locator(".latest")).not_to_contain_text("gateway")
        await expect(page.locator(".bar-chart.short .bars > div")).to_have_count(7)
        for period, conversations in (("24 hours", 5), ("All", 8), ("30 days", 8), ("7 days", 7)):
            await page.get_by_role("link", name=period, exact=True).click()
            await expect(page.locator(".periods [aria-current]")).to_have_text(period)
            await expect_figures(page, conversations=conversations)
        await assert_each_figure_links_to_its_runs(page)

    options = "--journal", str(either_journal), "--since", "6d", "--html", "week.html"
    code, out, err = await command(tmp_path, "report", *options)
    assert (code, err, out[:15]) == (0, "", "7 conversations")
    written = (tmp_path / "week.html").read_text("utf-8")
    await page.goto((tmp_path / "week.html").as_uri())
    await expect_figures(page, **WEEK)
    await assert_each_figure_links_to_its_runs(page)
    await expect(page.locator("tbody a")).to_have_count(0)
    assert [said for said in (ANSWER, "No such file.", "Loop long ago") if said in written] == []


async def test_the_list_tells_outcomes_apart_and_its_counts_follow_the_search(page, journal, monkeypatch):
    rows, tabs = page.locator("tbody tr"), page.get_by_role("navigation", name="Outcome").get_by_role("link")

    def counts(*numbers):
        names = ("All", "Needs attention", "Stopped", "Would stop", "Steered", "Would steer", "Clean")
        return [f"{name} {number}" for name, number in zip(names, numbers, strict=True)]

    async with team(journal, monkeypatch) as served:
        await served.work_a_month()
        await page.goto(f"{served.url}/#/?show=Needs+attention")
        await sign_in(page)
        await expect(rows).to_have_count(4)
        await expect(tabs).to_have_text(counts(8, 4, 1, 4, 0, 0, 3))
        await tabs.first.click()
        for task, told in {
            "the config": "alice.*large.*would stop recovered",
            "the build": "alice.*small.*would stop +marked wrong.*poll",
            "the fixture": "fixer.*bob.*small.*stopped.*halted",
            "the garden": "bob.*small.*clean.*idle",
        }.items():
            await expect(rows.filter(has_text=task)).to_contain_text(re.compile(told))
        await page.get_by_role("searchbox").fill("LOOP ON")
        await expect(tabs).to_have_text(counts(2, 2, 1, 1, 0, 0, 0))
        await page.get_by_role("link", name="Halted 1").click()
        await expect(rows).to_contain_text(["the fixture"])
        await expect(rows).to_have_count(1)
        await page.get_by_label("Marked wrong").check()
        await expect(page.get_by_text("Nothing matches")).to_be_visible()

        await page.get_by_role("link", name="Overview").click()
        await page.get_by_role("link", name="large: 1 would have been stopped").click()
        await expect(page.locator(".chip")).to_contain_text(["Model: large", "Last active from"])
        await page.get_by_role("link", name="Remove the filter: Model: large").click()
        await expect(rows).to_have_count(3)
        await page.goto(f"{served.url}/#/runs?outcome=sideways")
        await expect(page.locator(".empty")).to_contain_text(re.compile("not valid.*sideways"))


async def test_by_keyboard_on_a_phone_in_the_dark(page, journal, monkeypatch):
    await page.set_viewport_size({"width": 340, "height": 700})
    await page.emulate_media(color_scheme="dark")
    async with team(journal, monkeypatch) as served:
        await served.work_a_month()
        await served.converse("bob", "Loop " + "x" * 300, model="m" * 150, agent="a" * 60, tool="t" * 60)
        await page.goto(served.url)
        await sign_in(page)
        await expect_figures(page, conversations=8)
        assert await page.evaluate("document.documentElement.scrollWidth") <= 340
        cells = "(cells) => Math.min(...cells.map((cell) => cell.clientWidth))"
        assert await page.locator(".breakdown td").evaluate_all(cells) >= 40
        ink = await page.evaluate("getComputedStyle(document.querySelector('.tile b')).color")
        assert min(map(int, re.findall(r"\d+", ink))) > 200

        await page.locator(".attention a").last.focus()
        for key in ("Tab", "Home", "ArrowRight", "ArrowLeft"):
            await page.keyboard.press(key)
        bar = page.get_by_role("group", name="Loops by day").get_by_role("link").first
        await expect(bar).to_be_focused()
        await expect(page.locator(".pointed")).to_contain_text("1 would have been stopped")
        await page.keyboard.press("Enter")
        await expect(page.locator("tbody tr")).to_have_count(1)
        await expect(page.locator("tbody tr")).to_contain_text("Stumble on the config")
        assert await page.evaluate("document.documentElement.scrollWidth") <= 340
        await page.go_back()
        await expect(bar).to_be_focused()
        await expect(bar).to_be_in_viewport()
        for key in ("Tab", "Tab", "Enter"):
            await page.keyboard.press(key)
        await expect(page.locator(".days tbody tr")).to_have_count(7)
        await (cell := page.locator(".days tbody a").last).press("Enter")
        await expect(page.locator(".chips")).to_contain_text("Last active before")
        await page.go_back()
        await expect(cell).to_be_focused()


async def test_a_quiet_period_says_so_and_a_long_one_is_drawn_by_week(page, journal, monkeypatch):
    async with team(journal, monkeypatch) as served:
        served.age(await served.converse("bob", "Answer"), 100)
        await page.goto(served.url)
        await sign_in(page)
        await expect(page.get_by_text("No conversations in the last 7 days")).to_be_visible()
        await page.get_by_role("link", name="Show all that the journal has").click()
        await expect(page.get_by_role("heading", name="Loops by week")).to_be_visible()
        await expect(page.get_by_text("No loop was found")).to_be_visible()
        await served.converse("alice", "Babble")
        await expect_figures(page, conversations=2, would_stop=1)
        await page.locator(".bars a").last.click()
        await expect(page.locator("tbody tr")).to_have_count(1)


async def test_names_and_tasks_stay_text(page, journal, monkeypatch, tmp_path):
    odd = "<img src=x>&user=bob#/runs/x?%+,\u202e"

    async def check():
        await expect(page.get_by_role("region", name="By model")).to_contain_text("<img src=x>&user=bob#")
        await expect(page.get_by_role("region", name="By tool")).to_contain_text("<img src=x>&user=bob#")
        assert "\u202e" not in await page.locator("main").inner_html()
        await assert_each_figure_links_to_its_runs(page)
        await expect(page.locator("tbody").first).to_contain_text("<img src=x onerror=")
        assert await page.locator("main img, main script").count() == 0
        assert await page.evaluate("window.hacked") is None

    async with team(journal, monkeypatch) as served:
        await served.converse("alice", f"Loop {HOSTILE}", model=odd, tool=odd, agent="<b>&x=1")
        await served.converse("bob", HOSTILE[-44:], model="\0" + "m" * 300)
        await page.goto(served.url)
        await sign_in(page)
        await expect(page.locator(".latest")).to_contain_text(SPELLED_OUT)
        await check()
    await open_file(page, journal, tmp_path)
    await check()


async def test_a_run_with_no_task_and_no_agent_is_listed(page, journal, monkeypatch, tmp_path):
    async with team(journal, monkeypatch) as served:
        served.running.supervisor._runtime.journal.transcripts = False
        await served.converse("alice", "Loop in private", agent="")
        await page.goto(served.url)
        await sign_in(page)
        await expect(page.locator(".attention b, .latest tbody b")).to_have_text(["A conversation"] * 2)
    await open_file(page, journal, tmp_path)
    await page.get_by_role("link", name="No agent: 1 in all").click()
    await expect(page.locator("tbody .run-name b")).to_have_text("A conversation")


async def test_a_file_says_how_many_rows_it_left_out(page, journal, monkeypatch, tmp_path):
    async with team(journal, monkeypatch) as served:
        await open_file(page, journal, tmp_path)
        await expect(page.get_by_text("No conversations in this period")).to_be_visible()
        await served.work_a_month()
    monkeypatch.setattr(report_page, "_ROOM", dict.fromkeys(report_page._ROOM, 2))
    await open_file(page, journal, tmp_path)
    await expect_figures(page, conversations=8)
    await page.locator(".tile.conversations").click()
    await expect(page.locator("tbody tr")).to_have_count(4)
    await expect(page.locator(".banner")).to_contain_text(
        "3 conversations with an intervention and 1 clean conversation"
    )
