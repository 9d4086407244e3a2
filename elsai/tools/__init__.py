"""Tools: functions that a model may call."""

from typing import TYPE_CHECKING

from elsai._util.lazy import lazy
from elsai.core.data.retry import ToolRetryStrategy
from elsai.tools._function import tool
from elsai.tools._notes import Notes
from elsai.tools._tool import Tool, ToolContext
from elsai.tools._workspace import Workspace

if TYPE_CHECKING:
    from elsai.tools._mcp.server import MCPServer
    from elsai.tools._sandbox import Sandbox, ShellCommand
    from elsai.tools._skills.skills import Skills
else:
    __getattr__, __dir__ = lazy(
        __name__,
        MCPServer="_mcp.server",
        Skills="_skills.skills",
        ShellCommand="_sandbox",
        Sandbox="_sandbox",
    )

__all__ = [
    "MCPServer",
    "Notes",
    "Sandbox",
    "ShellCommand",
    "Skills",
    "Tool",
    "ToolContext",
    "ToolRetryStrategy",
    "Workspace",
    "tool",
]
