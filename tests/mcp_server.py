"""A real MCP server, over stdio, or over HTTP on 127.0.0.1 when it is given a port."""

import os
import sys
import time

from mcp.server import MCPServer
from mcp.server.mcpserver import Context, Image

server = MCPServer("test", log_level="CRITICAL")


@server.tool(name="math.add")
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def pid() -> int:
    return os.getpid()


@server.tool()
def token(context: Context) -> str:
    request = context.request_context.request
    return (
        request.headers["x-token"] if request else f"{os.environ.get('TOKEN')} {os.environ.get('UNSHARED')}"
    )


@server.tool()
def picture() -> Image:
    return Image(data=b"PNG", format="png")


@server.tool()
def fail() -> None:
    raise ValueError("It broke.")


@server.tool()
def numbers() -> list[int]:
    return [1, 2]


@server.tool()
async def unlock(context: Context) -> str:
    server.add_tool(lambda: "Found.", name="hidden")
    await context.notify_tools_changed()
    return "Unlocked."


@server.tool()
async def count(context: Context) -> str:
    for number in (1, 2):
        await context.report_progress(number, 2, f"Counted {number}.")
    return "Counted."


@server.tool()
def die() -> None:
    os._exit(1)


@server.tool()
async def hang() -> None:
    time.sleep(1000)


if len(sys.argv) > 1:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
