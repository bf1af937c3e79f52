import pytest
from playwright.async_api import expect

from tests.browser.chromium import new_page
from tests.operations.conftest import journal

__all__ = ["journal"]
expect.set_options(timeout=20_000)


@pytest.fixture
async def page():
    """Fails a test whose page throws, breaks its content policy, or asks another host for anything."""
    faults = []
    async with new_page() as page:
        # The first route makes Chromium intercept requests, but only some time after `route` has returned, so
        # a key press can get a request past it. This route matches nothing. It is the first, so that a test's
        # own routes take effect at once.
        await page.context.route("**/no-such-path", lambda route: route.abort())
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on(
            "console",
            lambda said: (
                said.type == "error" and "Failed to load" not in said.text and faults.append(said.text)
            ),
        )
        page.on(
            "request",
            lambda asked: (
                asked.url.startswith(("http://127.0.0.1:", "file:", "blob:")) or faults.append(asked.url)
            ),
        )
        page.faults = faults
        yield page
    assert faults == []
