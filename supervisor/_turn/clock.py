"""The event loop's time."""

import asyncio


def loop_time() -> float:
    """Unlike `anyio.current_time`, this works in a timer's callback even where sniffio is installed."""
    return asyncio.get_running_loop().time()
