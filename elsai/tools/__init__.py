"""Tools: functions that a model may call."""

from typing import TYPE_CHECKING

from elsai._lazy import lazy
from elsai.tools._function import tool
from elsai.tools._tool import Tool, ToolContext

if TYPE_CHECKING:
    from elsai.tools._mcp import MCPServer
else:
    __getattr__, __dir__ = lazy(__name__, MCPServer="_mcp")

__all__ = ["MCPServer", "Tool", "ToolContext", "tool"]
