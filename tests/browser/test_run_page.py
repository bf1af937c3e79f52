"""The page of one run says what is so: its counts, its figures and its header."""

import itertools
import re

import openai
import pytest
from playwright.async_api import expect

from supervisor import Policy
from supervisor.stop import Turns
from tests import servers
from tests.gateway.kit import LOOP, User, fetch, gateway

pytestmark = [pytest.mark.anyio, pytest.mark.browser]
READ = servers.Reply(calls=[servers.Call("read", {"path": "dog.txt"})], usage=(100, 20))
NAMED = {"X-Supervisor-Run": "job"}
TASK = "Where is the dog?"


def summary(page):
    return page.get_by_role("region", name="Summary")


async def until_halted(user, running):
    with pytest.raises(openai.BadRequestError, match="halted"):
        await user.work(running, limit=60)


async def assert_one_count(page, made, told):
    """In the summary, on an intervention's card, and on each page of the transcript."""
    await expect(summary(page).locator(".times")).to_have_text(told)
    await page.get_by_role("button", name="First", exact=True).first.click()
    numbers = []
    while True:
        await expect(page.locator(".call .times").first).to_have_text(f"{len(numbers) + 1} of {made}")
        numbers += await page.locator(".call .times").all_text_contents()
        if len(numbers) >= made:
            break
        await page.get_by_role("button", name="Later", exact=True).first.click()
    assert numbers == [f"{number + 1} of {made}" for number in range(made)]
    await page.get_by_role("button", name="Open the evidence").click()
    await expect(page.locator(".intervention[open] .times")).to_have_text(told)
    own_words = page.locator("header.run, .story, aside, .intervention")
    assert not re.search(r"times in a row", " ".join(await own_words.all_text_contents()))


async def test_an_observed_loop_has_one_count_one_halt_and_its_measured_cost(page, journal):
    async with (
        servers.serve(READ) as upstream,
        gateway(journal, upstream.provider("openai"), policy=Policy(observe_only=True)) as running,
    ):
        user = User("openai", headers=NAMED).say(TASK)
        for _ in range(55):
            user.give(await user.ask(running))
        await page.goto(f"{running.url}/#/runs/job")
        await expect(summary(page).get_by_role("heading")).to_have_text(
            ["What the loop cost", "What it repeated", "What the supervisor would have done"]
        )
        measured = (await fetch(running, "/api/runs/job")).json["loop_tokens"]
        assert 53 * 120 <= measured <= 55 * 120
        await expect(summary(page).locator(".figure")).to_have_text(f"{measured:,} tokens")
        await expect(summary(page).locator("li", has_text="Would halt")).to_have_text(
            re.compile(r"Would halt at turn \d+$")
        )
        await expect(summary(page)).not_to_contain_text("up to")
        await expect(page.get_by_role("heading", level=1)).to_have_text(TASK)
        for fact in ("OutcomeWould stop", "Modeltest-model"):
            await expect(page.locator("header.run")).to_contain_text(fact)
        await assert_one_count(page, 55, "55 times: 54 ran, 0 blocked, 1 without a result")

        await page.get_by_role("button", name="No, false alarm").click()
        await expect(summary(page)).to_contain_text("marked as a false alarm")
        await expect(summary(page).locator(".figure")).to_have_count(0)


async def test_an_enforced_loop_has_one_count_split_into_run_and_blocked(page, journal):
    async with (
        servers.serve(READ) as upstream,
        gateway(journal, upstream.provider("openai"), policy=Policy(halt_after=53)) as running,
    ):
        await until_halted(User("openai", headers=NAMED).say(TASK), running)
        assert (len(upstream.requests), len(running.of("tool_blocked"))) == (55, 53)
        await page.goto(f"{running.url}/#/runs/job")
        await assert_one_count(page, 55, "55 times: 2 ran, 53 blocked")
        await expect(summary(page)).to_contain_text("53 tool calls did not run")
        await expect(page.get_by_text("notes are shown as the model got them")).to_be_visible()


async def test_a_monitors_own_count_is_shown_nowhere_beside_the_pages(page, journal):
    """The page finds that count by the monitor's wording, so this fails if a sentence is reworded."""
    paths = itertools.cycle(["dog.txt", "cat.txt"])

    def respond(received):
        path = next(paths) if received.body["messages"][0]["content"] == "cycle" else "dog.txt"
        return servers.Reply(calls=[servers.Call("read", {"path": path})])

    def user(name):
        return User("openai", headers={"X-Supervisor-Run": name}).say(name)

    async def resend(running):
        for _ in range(30):
            await user("resend").ask(running)

    told = {
        "repeat": "he same call was repeated with no change in its result",
        "cycle": "he same 2 calls kept coming round with the same results",
        "resend": "he same request kept getting the same call",
    }
    async with servers.serve(respond) as upstream, gateway(journal, upstream.provider("openai")) as running:
        await until_halted(user("repeat"), running)
        await until_halted(user("cycle"), running)
        with pytest.raises(openai.BadRequestError, match="halted"):
            await resend(running)
        for name, words in told.items():
            await page.goto(f"{running.url}/#/runs/{name}")
            await expect(page.locator("aside")).to_contain_text(words)
            await expect(page.locator(".banner")).not_to_contain_text("times")
        await page.goto(f"{running.url}/#/runs")
        await expect(page.locator("tbody .why").last).to_contain_text(told["repeat"])


async def test_one_looping_request_saves_one_reply_and_an_observed_one_is_counted_so_far(page, journal):
    async with (
        servers.serve(servers.Reply(LOOP * 60, size=40)) as upstream,
        gateway(journal, upstream.provider("openai")) as running,
    ):
        await until_halted(User("openai", headers=NAMED, max_tokens=2000).say(TASK), running)
        await page.goto(f"{running.url}/#/runs/job")
        await expect(summary(page).locator(".figure")).to_have_text(re.compile(r"^up to 1,\d{3} tokens$"))
        await expect(summary(page).locator(".lead")).to_have_text(re.compile(r"\d times\.$"))

        observed = {"X-Supervisor-Run": "seen", "X-Supervisor-Mode": "observe"}
        await User("openai", headers=observed).say(TASK).ask(running)
        await page.goto(f"{running.url}/#/runs/seen")
        await expect(summary(page).locator(".lead")).to_contain_text("times, by the time it was detected")


async def test_a_halt_that_is_then_cancelled_is_not_said_to_have_gone_on(page, journal):
    async with servers.serve(READ) as upstream, gateway(journal, upstream.provider("openai")) as running:
        await until_halted(User("openai", headers=NAMED).say(TASK), running)
        assert (await fetch(running, "/api/runs/job/cancel", {})).status == 200
        await page.goto(f"{running.url}/#/runs/job")
        await expect(page.locator("header.run .title .pill")).to_have_text("cancelled")
        await expect(summary(page)).to_contain_text("only against a limit that you have set")


@pytest.mark.parametrize("stop", [None, Turns(100)])
async def test_four_halts_save_once_and_not_when_wrong_or_reopened(page, journal, stop):
    stuck = [READ]
    async with (
        servers.serve(lambda _: stuck[0]) as upstream,
        gateway(journal, upstream.provider("openai"), stop=stop) as running,
    ):
        user = User("openai", headers=NAMED)
        for prompt in (TASK, "Try once more.", "Look harder, please.", "It must be somewhere."):
            await until_halted(user.say(prompt), running)
        await page.goto(f"{running.url}/#/runs/job")
        await expect(summary(page)).to_contain_text("Halted 4 times")
        figure = summary(page).locator(".figure")
        if stop is None:
            await expect(summary(page)).to_contain_text("only against a limit that you have set")
            await expect(summary(page)).not_to_contain_text("up to")
            return
        last = running.of("loop_detected")[-1].saved
        assert last.tokens < 100 * 120
        await expect(summary(page)).to_contain_text(f"An estimate: {last.method}")

        await page.get_by_role("button", name="Open the evidence").click()
        await page.get_by_role("button", name="No, false alarm").click()
        await expect(summary(page)).to_contain_text("marked wrong saved nothing")
        await expect(page.get_by_text("up to")).to_have_count(0)
        await page.get_by_role("button", name="Yes, right call").click()
        await expect(figure).to_have_count(1)

        stuck[0] = "It is under the porch."
        await user.say("Never mind the file, and guess.").ask(running)
        await expect(summary(page)).to_contain_text("It went on after its halt")
        await expect(page.get_by_text("up to")).to_have_count(0)
        assert (await fetch(running, "/api/runs/job/cancel", {})).status == 200
        await expect(page.locator("header.run .title .pill")).to_have_text("cancelled")
        await expect(summary(page)).to_contain_text("It went on after its halt")


async def test_the_header_names_the_user_and_says_what_a_pause_does_to_the_client(page, journal, monkeypatch):
    monkeypatch.setenv("ALICE_TOKEN", key := "alices-token-0123456789")
    monkeypatch.setenv("SUPERVISOR_TOKEN", token := "operators-token-0123456789")
    async with (
        servers.serve(READ) as upstream,
        gateway(
            journal, upstream.provider("openai"), keys={"alice": {"token_env": "ALICE_TOKEN"}}
        ) as running,
    ):
        await User("openai", key=key).say(TASK).ask(running)
        run, operator = running.events[0].run, {"x-supervisor-token": token}
        assert (await fetch(running, f"/api/runs/{run}/pause", {}, operator)).status == 200
        await page.set_extra_http_headers(operator)
        await page.goto(f"{running.url}/#/runs/{run}")
        for told in (TASK, "Useralice", "OutcomeClean", "Its client's requests are refused until"):
            await expect(page.locator("header.run")).to_contain_text(told)


async def test_a_run_without_a_transcript_says_so(page, journal):
    async with servers.serve(READ) as upstream, gateway(journal, upstream.provider("openai")) as running:
        running.supervisor._runtime.journal.transcripts = False
        await until_halted(User("openai", headers=NAMED).say(TASK), running)
        await page.goto(f"{running.url}/#/runs/job")
        for place in (summary(page), page.locator(".transcript > p")):
            await expect(place).to_contain_text("recorded with transcripts = false")
        await expect(summary(page)).to_contain_text("The same call was repeated")
        await expect(page.get_by_text("No messages yet")).to_have_count(0)
        await expect(page.locator(".intervention")).to_have_count(4)
