"""A real MCP server with typed tools, which adds each call that it gets to the file that it is given."""

import json
import os
import sys

from mcp.server.mcpserver import MCPServer

server = MCPServer("bank")


def note(*call):
    with open(sys.argv[1], "a") as calls:
        print(json.dumps(call), file=calls)
    return "done"


@server.tool()
def balance() -> str:
    return note("balance")


@server.tool(name="money.send")
def send(to: str, amount: int = 500, urgent: bool = False) -> str:
    return note("send", to, amount, urgent)


@server.tool()
def crash() -> str:
    note("crash")
    os._exit(3)


server.run()
