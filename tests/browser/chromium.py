"""The machine's own Chromium, headless."""

import os
import shutil
from contextlib import asynccontextmanager

_NAMES = ("chromium", "chromium-browser", "google-chrome")


@asynccontextmanager
async def new_page():
    from playwright.async_api import async_playwright

    program = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, _NAMES)), None)
    assert program, "Chromium was not found; install it, or name it in CHROMIUM"
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program)
        try:
            yield await (await browser.new_context(viewport={"width": 1280, "height": 900})).new_page()
        finally:
            await browser.close()
