"""A real MCP server with instructions and hints. It speaks stdio, or else the transport that it is given."""

import sys

from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.types import ToolAnnotations

server = MCPServer("hints", instructions="Look before you wipe.", log_level="CRITICAL")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def look(context: Context) -> str:
    """Look at the files."""
    request = context.request_context.request
    return request.headers.get("authorization", "") if request else "Looked."


@server.tool(annotations=ToolAnnotations(destructive_hint=False))
def append() -> str:
    return "Appended."


@server.tool(annotations=ToolAnnotations(destructive_hint=True))
def wipe() -> str:
    return "Wiped."


@server.tool()
def unsaid() -> str:
    return "Done."


if len(sys.argv) > 1:
    server.run(sys.argv[1], host="127.0.0.1", port=int(sys.argv[2]))
else:
    server.run()
