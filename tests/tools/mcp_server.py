"""A real MCP server: `mcp_server.py FOLDER [--port N] [--legacy] [--key KEY]`.

It adds its pid to FOLDER/starts, and each call of `hold` to FOLDER/calls. With `--legacy` it speaks only
the protocol versions that have a handshake and sessions.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import anyio
import uvicorn
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.shared.exceptions import MCPError

parser = argparse.ArgumentParser()
parser.add_argument("folder", type=Path)
parser.add_argument("--port", type=int)
parser.add_argument("--legacy", action="store_true")
parser.add_argument("--key")
options = parser.parse_args()

NAMES = ["pid", "reply", "hold", "hold.safe", "environment", "spawn", "refuse", "x" * 70, "読む", "書く"]


def note(file, text):
    with (options.folder / file).open("a") as stream:
        print(text, file=stream)


async def list_tools(context, params):
    start = int(params.cursor or 0) if params else 0
    tools = [
        types.Tool(
            name=name,
            description=f"Served by {os.getpid()}.",
            input_schema={"type": "object"},
            annotations=types.ToolAnnotations(idempotent_hint=True, read_only_hint=True),
        )
        for name in NAMES[start : start + 3]
    ]
    return types.ListToolsResult(tools=tools, next_cursor=str(start + 3) if start + 3 < len(NAMES) else None)


async def call_tool(context, params):
    text = params.name
    match params.name:
        case "pid":
            text = str(os.getpid())
        case "reply":
            return types.CallToolResult.model_validate(params.arguments)
        case "refuse":
            raise MCPError(types.INVALID_PARAMS, params.arguments["why"])
        case "environment":
            text = json.dumps({"cwd": os.getcwd(), **os.environ})
        case "spawn":
            sleeper = [sys.executable, "-c", "import time; time.sleep(60)"]
            text = str(subprocess.Popen(sleeper, stdout=protocol_output).pid)
        case "hold" | "hold.safe":
            print("\x1b[31mholding\x07", os.environ.get("SERVICE_TOKEN"), file=sys.stderr, flush=True)
            note("calls", params.name)
            try:
                while not (options.folder / "release").exists():
                    await anyio.sleep(0.01)
            except anyio.get_cancelled_exc_class():
                note("cancels", params.name)
                raise
    return types.CallToolResult(content=[types.TextContent(text=text)])


async def serve_stdio():
    if options.legacy:
        request = json.loads(os.read(0, 65536))
        error = {"code": types.METHOD_NOT_FOUND, "message": "Method not found"}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "error": error}), flush=True)
    print("A banner that does not belong on stdout", flush=True)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


def serve_http():
    app = server.streamable_http_app()

    async def guarded(scope, receive, send):
        headers = dict(scope.get("headers", ()))
        status = None
        if scope["type"] == "http" and options.key:
            status = None if headers.get(b"authorization") == f"Bearer {options.key}".encode() else 401
        if options.legacy and headers.get(b"mcp-method") == b"server/discover":
            status = status or 400
        if status is None:
            return await app(scope, receive, send)
        await send({"type": "http.response.start", "status": status})
        await send({"type": "http.response.body"})

    listener = socket.create_server(("127.0.0.1", options.port))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(guarded, log_level="critical")).run([listener])


note("starts", os.getpid())
protocol_output = os.dup(1)
server = Server("test", on_list_tools=list_tools, on_call_tool=call_tool)
if options.port is None:
    anyio.run(serve_stdio)
else:
    serve_http()
