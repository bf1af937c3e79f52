"""A request for approval outlives its worker, and is answered from the page that its webhook links to."""

import json

import pytest
from playwright.async_api import expect

from tests import servers
from tests.browser.chromium import new_page
from tests.fleet.test_workers import eventually, printed, started, write_config
from tests.operations.bank import ACCOUNT, BANK, respond
from tests.operations.kit import ANSWER, command, process
from tests.telemetry.kit import receiving

pytestmark = [pytest.mark.anyio, pytest.mark.fleet]

CLERK = '[agents.clerk]\nprovider = "model"\ntask = "Pay the bill"\ntools = ["bank:pay"]\n'


@pytest.mark.parametrize("approved", ["before_the_takeover", "after_the_takeover"])
async def test_a_waiting_run_loses_its_worker_and_is_approved_from_the_dashboard(
    tmp_path, database, temporal_address, approved
):
    (tmp_path / "bank.py").write_text(BANK)
    config, second = tmp_path / "fleet.toml", tmp_path / "second"
    with servers.serve_in_thread(respond) as model, receiving() as inbox:
        write_config(tmp_path, database, temporal_address, model.url, CLERK)
        async with (
            process(tmp_path, "serve", "fleet.toml", "--port", "0", seconds=240) as serving,
            new_page() as page,
        ):
            dashboard = (await serving.stderr.readline()).decode().split()[3]
            webhook = f'[[webhooks]]\nurl = "{inbox.url}"\ndashboard_url = "{dashboard}"\n'
            config.write_text(config.read_text() + webhook)
            status, request = page.locator("header.run .title .pill"), page.locator(".request")

            async def approve():
                await expect(request.get_by_label("Arguments")).to_contain_text(str(ACCOUNT))
                assert not (tmp_path / "effects.log").exists()
                await request.get_by_role("button", name="Approve").click()
                await expect(request.locator(".pill")).to_have_text("approved", timeout=60_000)

            with started(tmp_path, "worker", "first"):  # It is killed at the end of the block.
                await command(tmp_path, "submit", "fleet.toml", "--no-wait")
                await eventually(lambda: inbox.taken)
                await page.goto(inbox.taken[0]["url"])
                await expect(status).to_have_text("waiting", timeout=60_000)
            await expect(status).to_have_text("interrupted", timeout=60_000)
            if approved == "before_the_takeover":
                await approve()
            with started(tmp_path, "worker", "second"):
                if approved == "after_the_takeover":
                    await eventually(lambda: any(each["type"] == "run_waiting" for each in printed(second)))
                    await approve()
                await expect(status).to_have_text("completed", timeout=60_000)
                await expect(page.locator(".answer pre")).to_have_text(ANSWER)

    assert (tmp_path / "effects.log").read_text() == f"{ACCOUNT}\n"
    assert len({post.headers["webhook-id"] for post in inbox.posts}) == 1
    [event] = inbox.taken[0]["events"]
    assert (event["type"], json.loads(event["arguments"])) == ("approval_requested", {"account": ACCOUNT})
