"""The built-in loop with plain functions as tools. A call that keeps failing is blocked."""

import anyio
from models import model

from supervisor import Agent, Supervisor
from supervisor.testing import call

STOCK = {"green tea": 12, "coffee": 0}


def count_stock(product: str) -> int:
    """Say how many of a product are in stock.

    Args:
        product: The product's exact name.
    """
    return STOCK[product]


async def list_products() -> list[str]:
    """List the names of all products."""
    return list(STOCK)


async def main() -> None:
    stuck = [call("count_stock", product="tea")] * 3
    script = [*stuck, call("list_products"), call("count_stock", product="green tea"), "We have 12."]
    async with Supervisor() as sup:
        sup.register_provider("main", model(script=script))
        clerk = Agent("clerk", provider="main", tools=[count_stock, list_products])
        run = await sup.launch(clerk, "How much tea do we have?")
        async with run.subscribe("tool_blocked") as events:
            async for event in events:
                print(f"blocked {event.tool}: {event.evidence}")
        result = await run.result()
        print(f"{result.status}: {result.output or result.detail}")


anyio.run(main)
