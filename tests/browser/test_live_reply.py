"""A reply is shown as it streams, so that a slow model can be told from a hung one."""

import re

import anyio
import pytest
from playwright.async_api import expect

from tests.gateway.kit import KEY, User, gateway
from tests.operations.kit import ANSWER, HOSTILE, SPELLED_OUT, server, supervisor_of
from tests.operations.test_watching import NAMED, WRITER, Dictated

pytestmark = [pytest.mark.anyio, pytest.mark.browser]


def reply_on(page):
    return page.get_by_role("region", name="Reply in progress")


async def test_a_launched_runs_reply_is_shown_until_it_is_committed(page, journal):
    model, reply = Dictated(), reply_on(page)
    async with server(journal, model) as served:
        await page.goto(served.api.url)
        run = await served.supervisor.launch(WRITER, "Write")
        await model.write("")
        await page.goto(f"{served.api.url}/#/runs/{run.id}")
        await expect(reply).to_contain_text(re.compile(r"p0 was asked .+\. Nothing has come yet"))
        await model.write("Let me think.", "reasoning")
        await expect(reply).to_contain_text("Let me think.The end of its reasoning")
        await model.write(HOSTILE)
        await expect(reply.locator("pre")).to_contain_text(SPELLED_OUT)
        await expect(reply).to_contain_text(re.compile(r"the last piece came \d+ s ago"))
        await model.write('{"path": "do', "arguments")
        await expect(reply.locator(".held")).to_have_text('{"path": "do')
        await expect(reply).to_contain_text("A call is held back")
        model.end(HOSTILE)
        await expect(page.locator(".message.assistant")).to_be_visible()
        await expect(reply).to_be_hidden()


async def test_a_conversations_next_reply_is_shown_and_goes_when_it_is_dropped(page, journal):
    model, reply = Dictated(), reply_on(page)
    async with gateway(journal, model) as running, server(journal) as other:
        user = User("openai", "stream", headers=NAMED).say("Hello")
        model.end(ANSWER)
        await user.ask(running)
        await page.goto(f"{running.url}/#/runs/job")
        await expect(page.get_by_text(ANSWER)).to_be_visible()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(user.say("What is my key?").ask, running)
            await model.write(f"It is {KEY[:12]}")
            await expect(reply.locator("pre")).to_have_text("It is [hidden]")
            await page.goto(f"{other.api.url}/#/runs/job")
            await expect(reply).to_contain_text("Another process has this conversation")
            await page.goto(f"{running.url}/#/runs/job")
            await expect(reply.locator("pre")).to_be_visible()
            tasks.cancel_scope.cancel()
        await expect(reply).to_be_hidden()


async def test_a_slow_reply_in_another_process_is_shown_through_the_journal(page, journal):
    model, reply = Dictated(), reply_on(page)
    async with server(journal) as served, supervisor_of(journal, model) as other:
        other._runtime.secrets.add([KEY])
        run = await other.launch(WRITER, "Write")
        await model.write(f"The key is {KEY[:12]}")
        await page.goto(f"{served.api.url}/#/runs/{run.id}")
        await expect(reply.locator("pre")).to_have_text("The key is [hidden]")
        await expect(reply).to_contain_text(re.compile(r"p0 was asked \d+ s ago"))
        model.end(f"The key is {KEY}.")
        await run.result()
        await expect(reply).to_be_hidden()
        assert await other._runtime.journal.call(lambda store: store.records(run.id, "draft")) == []
