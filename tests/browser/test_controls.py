"""A run's controls: no order and no typed word is lost, and what they say is so."""

import asyncio
import threading
from contextlib import asynccontextmanager

import openai
import pytest
from playwright.async_api import expect

from supervisor import Agent, Policy
from supervisor._turn import handover
from supervisor.testing import Reply, Scripted, call
from tests.browser.test_dashboard import TOKEN, press
from tests.gateway.kit import User, gateway
from tests.operations.kit import ANSWER, HOSTILE, Stepper, server
from tests.operations.test_orders import family
from tests.operations.test_watching import Dictated

pytestmark = [pytest.mark.anyio, pytest.mark.browser]


class RunPage:
    def __init__(self, page):
        self.status = page.locator("header.run .title .pill")
        self.box = page.get_by_label("Message to the agent")
        self.line = page.locator(".controls .outcome")
        self.sent = page.get_by_label("Messages sent").get_by_role("listitem")
        self.buttons = page.locator(".controls").get_by_role("button")
        self.questions = []
        page.on("dialog", self._agree)

    async def _agree(self, dialog):
        self.questions.append(dialog.message)
        await dialog.accept()

    async def send(self, text):
        await self.box.fill(text)
        await self.box.press("Enter")


@asynccontextmanager
async def working(page, journal):
    """The page of a run that is in a tool call."""
    stepper = Stepper()
    agent = Agent("a", provider="p0", tools=[stepper.step])
    async with server(journal, Scripted([call("step"), ANSWER]), agents=[agent]) as served:
        run = await served.supervisor.launch(agent, "Work")
        await stepper.began.get()
        await page.goto(f"{served.api.url}/#/runs/{run.id}")
        shown = RunPage(page)
        await expect(shown.box).to_be_visible()  # A jump of the clock would time out the page's first reads.
        yield shown, run, stepper


async def held(page, pattern):
    """Hold up the page's requests that match, and return a queue of them."""
    routes = asyncio.Queue()
    await page.route(pattern, lambda route: routes.put_nowait(route))
    return routes


async def test_a_cancel_does_not_promise_to_stop_a_python_tool(page, journal):
    began, go_on = threading.Event(), threading.Event()

    def deploy() -> None:
        began.set()
        go_on.wait(60)

    async with server(journal, Scripted([call("deploy")])) as served:
        run = await served.supervisor.launch(Agent("a", provider="p0", tools=[deploy]), "Deploy")
        assert await asyncio.to_thread(began.wait, 30)
        await page.goto(f"{served.api.url}/#/runs/{run.id}")
        shown = RunPage(page)
        await press(page, "Cancel")
        await expect(shown.line).to_have_text(
            "Cancelled. A tool call that had begun may still run to its end."
        )
        await expect(shown.status).to_have_text("cancelled")
        go_on.set()
    assert "may still run to its end" in shown.questions[0]


async def test_orders_follow_a_message_that_is_still_being_sent(page, journal):
    async with working(page, journal) as (shown, run, _):
        await page.clock.install()
        await page.clock.pause_at("2100-01-01")  # so that the cancel's patience does not run out
        messages = await held(page, "**/message")
        await shown.send("Look under the porch")
        await press(page, "Pause")
        await press(page, "Cancel")
        await expect(shown.line.locator("span")).to_have_text(["Sending…", "Pausing…", "Cancelling…"])
        await (await messages.get()).continue_()
        await expect(shown.status).to_have_text("cancelled")
        await expect(shown.line).to_contain_text("Cancelled.")
        await expect(shown.line).not_to_contain_text("Paused.")
        await expect(shown.sent).to_have_text(["unreadLook under the porchThe run ended before it was read."])
        assert run.status == "cancelled"


async def test_a_cancel_overtakes_a_stuck_message_which_does_not_undo_it(page, journal):
    async with working(page, journal) as (shown, run, _):
        messages = await held(page, "**/message")
        await shown.send("Look under the porch")
        await press(page, "Cancel")
        await expect(shown.status).to_have_text("cancelled")
        await (await messages.get()).continue_()
        await expect(shown.line).to_contain_text("Cancelled.")
        await expect(shown.line).to_contain_text("was cancelled before the message came")
        await expect(shown.box).to_have_value("Look under the porch")
        assert run.status == "cancelled"
        await press(page, "Reopen")
        await (await messages.get()).continue_()
        await expect(shown.status).to_have_text("completed")


async def test_escalating_leaves_a_hung_provider_and_is_then_no_longer_offered(page, journal):
    big, policy = Scripted([Reply("Big is thinking.", fail_at=2)]), Policy(return_after=1)
    async with server(journal, Scripted([Reply("Let me see.", fail_at=1)]), big, policy=policy) as served:
        run = await served.supervisor.launch(Agent("a", provider="p0"), "Work")
        await page.goto(f"{served.api.url}/#/runs/{run.id}")
        shown = RunPage(page)
        await expect(shown.buttons).to_have_text(["Send", "Pause", "Escalate", "Cancel"])
        await press(page, "Escalate")
        await expect(page.locator("header.run .facts")).to_contain_text("p1")
        await expect(shown.buttons).to_have_text(["Send", "Pause", "Cancel"])
    assert len(big.requests) == 1


async def test_an_escalation_in_mid_reply_gives_the_fallback_the_next_request(page, journal, monkeypatch):
    monkeypatch.setattr(handover, "SILENT_SECONDS", 600.0)
    small, big = Dictated(), Scripted([ANSWER])
    async with server(journal, small, big, policy=Policy(return_after=1)) as served:
        run = await served.supervisor.launch(Agent("a", provider="p0", interactive=True), "Work")
        await small.write("Let me see.")
        await page.goto(f"{served.api.url}/#/runs/{run.id}")
        shown = RunPage(page)
        await press(page, "Escalate")
        await expect(shown.line).to_have_text("Escalated. A reply that is still coming may finish first.")
        small.end("Let me see.")
        await expect(page.locator(".message.assistant")).to_contain_text(["Let me see."])
        await shown.send("Go on")
        await expect(page.locator(".message.assistant")).to_contain_text(["Let me see.", ANSWER])
    assert len(big.requests) == 1


async def test_a_message_to_a_paused_run_is_queued_and_then_read(page, journal):
    async with working(page, journal) as (shown, _, stepper):
        await press(page, "Pause")
        await shown.send(HOSTILE)
        await expect(shown.sent.locator(".pill")).to_have_text(["queued"])
        await page.reload()
        await expect(shown.sent).to_contain_text(["<b>bold</b> \\x1b[2J"])
        await expect(shown.box).to_have_value("")
        stepper.let_through()
        await press(page, "Continue")
        await expect(shown.sent.locator(".pill")).to_have_text(["read"])


async def test_a_parent_holds_its_child_and_never_reads_its_message(page, journal):
    async with server(journal, Scripted([call("step"), ANSWER])) as served:
        parent, shown = await served.supervisor.launch(family(stepper := Stepper())), RunPage(page)
        await stepper.began.get()
        await page.goto(f"{served.api.url}/#/runs/{parent.id}")
        await shown.send("Hurry")
        await expect(shown.sent.locator(".pill")).to_have_text(["queued"])
        await press(page, "Pause")
        await expect(page.locator("aside a.row .pill")).to_have_text("held by its parent")
        await page.goto(f"{served.api.url}/#/runs")
        await expect(page.get_by_role("row").filter(has_text="held by its parent")).to_have_count(1)
        [child] = (await served.api.get(f"runs/{parent.id}"))["children"]
        await page.goto(f"{served.api.url}/#/runs/{child['id']}")
        await expect(page.locator(".banner")).to_have_text(
            "Paused. Held by its parent. It goes on when its parent does."
        )
        await expect(page.locator(".controls")).to_contain_text(f"when you continue its parent, {parent.id}")
        await expect(shown.buttons).to_have_text(["Send", "Cancel"])
        parent.unpause()
        stepper.let_through()
        await page.goto(f"{served.api.url}/#/runs/{parent.id}")
        await expect(shown.sent.locator(".pill")).to_have_text(["unread"])


async def test_a_status_line_goes_when_it_is_no_longer_so_or_has_expired(page, journal):
    async with working(page, journal) as (shown, run, stepper):
        await page.clock.install()
        await press(page, "Pause")
        await expect(shown.line).to_contain_text("Paused.")
        await page.clock.fast_forward(12_000)
        assert (await shown.line.text_content(), run.status) == ("", "paused")

        await press(page, "Continue")
        await press(page, "Pause")
        await expect(shown.line).to_contain_text("Paused.")
        run.unpause()
        stepper.let_through()
        await expect(shown.status).to_have_text("completed")
        assert await shown.line.text_content() == ""


async def test_what_is_typed_to_a_run_is_kept(page, journal):
    async with working(page, journal) as (shown, run, stepper):
        messages = await held(page, "**/message")
        await shown.send("First")
        await page.keyboard.type("Sec")
        await (await messages.get()).continue_()
        await expect(shown.sent).to_contain_text(["First"])
        await page.keyboard.type("ond\nThi")
        await page.get_by_role("link", name="Providers").click()
        await (await messages.get()).abort()
        await page.go_back()
        await expect(shown.line).to_have_text("Message failed: The server cannot be reached.")
        await expect(shown.box).to_have_value("Second\nThi")
        await page.reload()
        await expect(shown.box).to_have_value("Second\nThi")

        stepper.let_through()
        await expect(shown.status).to_have_text("completed")
        await expect(shown.box).to_be_visible()
        await expect(shown.box).to_have_value("Second\nThi")
        await expect(shown.buttons).to_have_count(0)
        assert [message.text for message in run.history if message.role == "user"] == ["Work", "First"]


async def test_what_is_typed_in_the_launch_dialog_is_kept_until_it_is_launched(page, journal):
    agents = [Agent(name, provider="p0") for name in ("one", "two")]
    async with server(journal, agents=agents) as served:
        await page.goto(f"{served.api.url}/#/runs")
        dialog = page.get_by_role("dialog")
        task = dialog.get_by_label("Task")
        await press(page, "Launch an agent")
        await task.fill("Find the dog")
        await dialog.get_by_role("combobox").select_option("two")
        await served.finished(agents[0])
        await expect(page.locator("table.runs tbody tr")).to_have_count(1)
        launches = await held(page, "**/api/runs")
        await press(page, "Launch")
        await (await launches.get()).abort()
        await expect(dialog).to_contain_text("cannot be reached")
        await expect(task).to_have_value("Find the dog")

        await page.reload()
        await press(page, "Launch an agent")
        await dialog.get_by_role("button", name="Launch").dblclick()
        await (await launches.get()).continue_()
        await expect(page.locator("header.run")).to_contain_text("Find the dog")
        assert launches.empty()
        assert [run["agent"] for run in (await served.api.get("runs"))["runs"]] == ["two", "one"]
        await page.go_back()
        await press(page, "Launch an agent")
        await expect(task).to_have_value("Fix the failing test")


async def sign_in(page, token):
    await page.get_by_label("Token").fill(token)
    await press(page, "Open the dashboard")


async def test_what_is_typed_outlasts_a_sign_in_and_a_reader_is_offered_nothing(page, journal, monkeypatch):
    async def spoil_token(pattern):
        """As if the token were changed just before the next post. An earlier refresh would close the form."""
        methods = set()

        async def pass_on(route):
            methods.add(route.request.method)
            await route.continue_(headers={"x-supervisor-token": "stale"} if "POST" in methods else None)

        await page.route(pattern, pass_on)

    monkeypatch.setenv("SUPERVISOR_TOKEN", TOKEN)
    monkeypatch.setenv("SUPERVISOR_READ_TOKEN", reading := TOKEN[::-1])
    agent, shown = Agent("a", provider="p0", interactive=True), RunPage(page)
    async with server(journal, agents=[agent]) as served:
        run = await served.supervisor.launch(agent)
        await page.goto(f"{served.api.url}/#/runs")
        await sign_in(page, TOKEN)
        await press(page, "Launch an agent")
        await page.get_by_role("dialog").get_by_label("Task").fill("Find the dog")
        await spoil_token("**/api/runs*")
        await press(page, "Launch")
        await expect(page.get_by_label("Token")).to_be_visible()
        await page.unroute_all()
        await sign_in(page, TOKEN)
        await press(page, "Launch an agent")
        await expect(page.get_by_role("dialog").get_by_label("Task")).to_have_value("Find the dog")

        await page.goto(f"{served.api.url}/#/runs/{run.id}")
        await shown.send("First")
        await expect(shown.sent.locator(".pill")).to_have_text(["read"])
        await shown.box.fill("Second")
        await spoil_token("**/api/runs/**")
        await page.keyboard.press("Enter")
        await expect(page.get_by_label("Token")).to_be_visible()
        await page.unroute_all()
        await sign_in(page, reading)
        await expect(shown.sent).to_contain_text(["First"])
        await expect(shown.buttons).to_have_count(0)
        await expect(shown.box).to_be_hidden()
        await press(page, "Use another token")
        await sign_in(page, TOKEN)
        await expect(shown.box).to_be_visible()
        await expect(shown.box).to_have_value("Second")


async def test_a_conversation_is_said_to_wait_for_its_client(page, journal):
    async with gateway(journal, model := Scripted([call("search"), ANSWER])) as running:
        user, shown = User("openai").say("Find the dog"), RunPage(page)
        user.give(await user.ask(running))
        await page.goto(f"{running.url}/#/runs")
        await page.locator("table.runs tbody a").first.click()
        await press(page, "Pause")
        await expect(shown.line).to_have_text("Paused. A tool that the client is running is not stopped.")
        await shown.send("Look under the porch")
        await expect(shown.sent).to_contain_text(["once you continue and the client asks again"])
        await press(page, "Cancel")
        await expect(shown.buttons).to_have_text(["Send and allow", "Continue"])
        with pytest.raises(openai.BadRequestError, match="cancelled"):
            await user.ask(running)
        await press(page, "Continue")
        await expect(shown.line).to_contain_text("must send its request again")
        await user.ask(running)
        await expect(shown.sent.locator(".pill")).to_have_text(["read"])
    assert "Look under the porch" in model.requests[-1].messages[-1].text
    assert "the client is running is not stopped" in shown.questions[0]
