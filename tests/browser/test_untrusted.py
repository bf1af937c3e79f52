"""What models and tools write stays text, and other pages stay out."""

import pytest
from playwright.async_api import expect

from supervisor import Agent
from supervisor.testing import Reply, Scripted, call
from tests import servers
from tests.operations.kit import HOSTILE, SPELLED_OUT, command, fixer, server, stuck

pytestmark = [pytest.mark.anyio, pytest.mark.browser]


async def hostile_run(served):
    def fetch(url: str) -> str:
        """Fetch a page."""
        return f"Cannot fetch {HOSTILE}"

    return await served.finished(Agent(HOSTILE, provider="p0", tools=[fetch]), HOSTILE)


def hostile_model():
    fetching = Reply(HOSTILE, [call("fetch", url=HOSTILE)], reasoning=HOSTILE)
    return Scripted(
        [Reply(forever=HOSTILE), fetching, fetching, fetching, Reply(calls=[call(HOSTILE)]), HOSTILE + "!"]
    )


async def assert_all_is_text(page):
    await expect(page.locator(".message").first).to_be_visible()
    while await (closed := page.locator("details:not([open]) > summary")).count():
        await closed.first.click()
        await expect(page.locator(".evidence:empty")).to_have_count(0)
    for place in (
        "h1",
        ".task",
        ".message.user",
        ".message.assistant",
        ".message.tool",
        ".intervention .quote",
    ):
        if place != "h1" or page.url.startswith("http"):
            await expect(page.locator(place).first).to_contain_text("<img src=x onerror=")
    shown = await page.locator("main").text_content()
    assert SPELLED_OUT in shown
    assert not set(shown) & set("\x1b\x07\u202e")
    assert await page.locator("main img, main script").count() == 0
    assert await page.evaluate("window.hacked") is None


async def test_in_the_dashboard(page, journal):
    async with server(journal, hostile_model()) as served:
        await hostile_run(served)
        await page.goto(served.api.url)
        await page.locator(".latest").get_by_role("link", name="</script><script>").click()
        await assert_all_is_text(page)


async def test_in_the_report(page, journal):
    async with server(journal, hostile_model()) as served:
        run = await hostile_run(served)
    (journal.parent / "<img src=x>.json").write_text("{")
    code, *_ = await command(journal.parent, "scan", "runs.db", "<img src=x>.json", "--html", "report.html")
    assert code == 2
    await page.goto((journal.parent / "report.html").as_uri())
    await expect(page.get_by_text("1 conversation read: 1 got stuck")).to_be_visible()
    await page.get_by_text("1 input could not be read").click()
    await expect(page.locator("details li")).to_contain_text("<img src=x>.json")
    await expect(page.locator("tbody .pill")).to_have_text("would stop")
    await page.get_by_role("link", name="Would stop 1").click()
    await expect(page.locator(".tabs [aria-current]")).to_have_text("Would stop 1")
    await page.get_by_role("link", name=run).click()
    await expect(page.locator("header.run .pill")).to_have_text("would stop")
    summary = page.get_by_role("region", name="Summary")
    await expect(summary.get_by_role("heading", name="What it spent in loops")).to_be_visible()
    await expect(summary).to_contain_text("2 turns and")
    await expect(page.locator(".plot .marker.block")).to_have_count(1)
    await expect(page.get_by_role("button", name="false alarm")).to_have_count(0)
    await assert_all_is_text(page)


ATTEMPTS = """async ([api, run]) => {
    const outcome = (promise) => promise.then((response) => response.type, () => "refused");
    const post = (to, body) => outcome(fetch(`${api}/api/${to}`, { method: "POST", mode: "no-cors", body }));
    await post("runs", '{"agent": "fixer"}');
    await post(`runs/${run}/message`, '{"text": "Go on"}');
    const frame = Object.assign(document.createElement("iframe"), { src: api });
    await new Promise((loaded) => ((frame.onload = loaded), document.body.append(frame)));
    const events = new EventSource(`${api}/api/events?after=0`);
    const heard = await new Promise((done) => {
        events.onmessage = () => done("read");
        events.onerror = () => done("refused");
    });
    return [await outcome(fetch(`${api}/api/runs`)), heard];
}"""


async def test_another_origin_can_neither_read_nor_control(page, journal):
    async with server(journal, stuck(), agents=[fixer()]) as served, servers.serve("") as other:
        other.routes["/"] = servers.Raw(200, "<body>", {"content-type": "text/html"})
        before = await served.api.get(f"runs/{await served.finished(fixer())}")
        await page.goto(other.url)
        assert await page.evaluate(ATTEMPTS, [served.api.url, before["id"]]) == ["refused", "refused"]
        assert await page.frames[1].locator(".brand").count() == 0
        assert [run["updated"] for run in (await served.api.get("runs"))["runs"]] == [before["updated"]]
    assert any("frame-ancestors" in fault for fault in page.faults)
    page.faults.clear()
