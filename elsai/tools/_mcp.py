"""An MCP server's tools."""

import os
import re
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from elsai._threads import ForkSafeLock
from elsai.core.frozen import FrozenDict, thaw, to_json
from elsai.core.loop.tools import OUTCOME_UNKNOWN
from elsai.core.options import check_seconds
from elsai.core.policy import OnCrash
from elsai.errors import ConfigError, ElsaiError, missing_extra_error
from elsai.tools._defaults import Defaults
from elsai.tools._mcp_connection import Connection, Endpoint, RetiredError
from elsai.tools._shape import SchemaShape
from elsai.tools._tool import BaseTool, RunnableTool, ToolContext, Toolset

if TYPE_CHECKING:
    from mcp import types

_READABLE_MEDIA = ("png", "jpeg", "gif", "webp", "pdf")
_NOT_IN_A_NAME = re.compile(r"^(?=[0-9-])|[^A-Za-z0-9_-]")


class MCPServer(Toolset):
    """Put it in `tools=`. It starts `command`, or connects to `url`, on first use, and again if it dies.

    `include` picks tools, and `approval` is `True` or the names that need it: both use the server's own
    names, before `prefix`. A child process gets `env` and only a few harmless variables besides.
    """

    def __init__(
        self,
        command: str | None = None,
        args: Sequence[str] = (),
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        url: str | None = None,
        headers: Mapping[str, str] | None = None,
        include: Collection[str] | None = None,
        prefix: str = "",
        approval: bool | Collection[str] = False,
        timeout: float = 120,
        connect_timeout: float = 30,
        on_crash: OnCrash = "report",
    ) -> None:
        is_local = command and not (url or headers)
        is_remote = url and not (command or args or env or cwd)
        if not (is_local or is_remote):
            raise ConfigError("An MCP server has a command (with args, env and cwd) or a url (with headers).")
        if url and not re.match(r"https?://[^/\s]", url):
            raise ConfigError("An MCP server's url must start with http:// or https://.")
        if any(isinstance(names, str) for names in (args, include, approval)):
            raise ConfigError("args, include and approval are lists, not text.")
        check_seconds("timeout", timeout)
        check_seconds("connect_timeout", connect_timeout)
        if find_spec("mcp") is None:
            raise missing_extra_error("mcp", "MCPServer")
        self._endpoint = Endpoint(
            command, [*map(os.fspath, args)], dict(env or {}), cwd, url, dict(headers or {}), connect_timeout
        )
        self._include = include
        self._approval = approval
        self._timeout = timeout
        self._on_crash = on_crash
        self._prefix = prefix if not prefix or prefix.endswith(("_", "-")) else f"{prefix}_"
        self._lock = ForkSafeLock()
        self._connection: Connection | None = None
        self._tools: list[BaseTool] | None = None

    def __repr__(self) -> str:
        return f"MCPServer({self._endpoint.label!r})"

    def close(self) -> None:
        """Disconnect, and wait for the child process to end. The next use connects again."""
        with self._lock:
            connection = self._connection
            self._connection = None
            self._tools = None
        if connection is not None:
            connection.close()

    def _usable_connection(self) -> Connection:
        with self._lock:
            if self._connection is None or not self._connection.is_usable:
                self._connection = Connection(self._endpoint, previous=self._connection)
                weakref.finalize(self, self._connection.begin_closing)
            return self._connection

    async def _connect(self) -> Sequence[BaseTool]:
        """Give the server's tools, which are listed only once."""
        if self._tools is not None:
            return self._tools
        offered = {listed.name: listed for listed in await self._usable_connection().list_tools()}
        needing_approval = () if isinstance(self._approval, bool) else self._approval
        if missing := {*(self._include or ()), *needing_approval} - offered.keys():
            raise ConfigError(
                f"{self!r} has no tool {min(missing)!r}. It has {', '.join(offered) or 'none'}."
            )
        self._tools = [
            _McpTool(
                listed,
                self._usable_connection,
                name=_NOT_IN_A_NAME.sub("_", self._prefix + name)[:64],
                timeout=self._timeout,
                approval=self._approval is True or name in needing_approval,
                on_crash=self._on_crash,
            )
            for name, listed in offered.items()
            if self._include is None or name in self._include
        ]
        return self._tools


class _McpTool(RunnableTool):
    """One of an MCP server's tools."""

    def __init__(
        self, listed: "types.Tool", connect: Callable[[], Connection], *, name: str, **options: Any
    ) -> None:
        schema = {"type": "object", "properties": {}} | listed.input_schema
        super().__init__(name, listed.description or "", schema, **options)
        self.defaults = Defaults(self.spec.input_schema)
        self._connect = connect
        self._name_on_server = listed.name
        self._shape: SchemaShape | None = None
        with suppress(ConfigError):  # then checking the arguments is left to the server
            self._shape = SchemaShape(schema, name)

    def validate(self, arguments: FrozenDict) -> FrozenDict:
        if self._shape is not None:
            self._shape.read(arguments)
        return arguments

    async def run(self, arguments: FrozenDict, context: ToolContext, on_return: Callable[[], None]) -> object:
        try:
            result = await self._call(thaw(arguments))
        except ConnectionError as error:
            return {"status": "error", "content": [{"text": f"{error} {OUTCOME_UNKNOWN}"}]}
        except ElsaiError as error:
            return {"status": "error", "content": [{"text": str(error)}]}
        structured = "" if result.structured_content is None else to_json(result.structured_content)
        content = [_block_of(part) for part in result.content] or [{"text": structured}]
        return {"status": "error" if result.is_error else "success", "content": content}

    async def _call(self, arguments: dict[str, Any]) -> "types.CallToolResult":
        while True:
            with suppress(RetiredError):
                return await self._connect().call(self._name_on_server, arguments)


def _block_of(part: Any) -> dict[str, Any]:
    """Give one part of an MCP result as a content block. What no model reads is only named."""
    inner = getattr(part, "resource", part)
    if isinstance(text := getattr(inner, "text", None), str):
        return {"text": text}
    mime_type, _, subtype = (getattr(inner, "mime_type", None) or "").partition("/")
    data = getattr(inner, "data", None) or getattr(inner, "blob", None)
    if data and subtype in _READABLE_MEDIA:
        kind = "image" if mime_type == "image" else "document"
        return {kind: {"format": subtype, "source": {"bytes": data}}}
    return {"text": f"[{part.type} {getattr(inner, 'uri', None) or inner.mime_type}]"}
