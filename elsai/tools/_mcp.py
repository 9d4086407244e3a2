"""An MCP server's tools."""

import os
import re
import threading
import weakref
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from elsai.core.evolve_tools import UNKNOWN
from elsai.core.frozen import FrozenDict, thaw, to_json
from elsai.core.options import check_seconds
from elsai.core.steps import OnCrash
from elsai.errors import ConfigError, ElsaiError, missing_extra_error
from elsai.tools._mcp_link import Endpoint, Link
from elsai.tools._shape import SchemaShape
from elsai.tools._tool import Tool, ToolContext, Toolset

if TYPE_CHECKING:
    from mcp import types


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
        if bool(command) == bool(url) or (url and (args or env or cwd)) or (command and headers):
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
        self._include, self._approval, self._timeout, self._on_crash = include, approval, timeout, on_crash
        self._prefix = prefix if not prefix or prefix.endswith(("_", "-")) else f"{prefix}_"
        self._lock = threading.Lock()
        self._link: Link | None = None
        self._listed: list[Tool] | None = None

    def __repr__(self) -> str:
        return f"MCPServer({self._endpoint.label!r})"

    def close(self) -> None:
        """Disconnect, and wait for the child process to end. The next use connects again."""
        with self._lock:
            link, self._link, self._listed = self._link, None, None
        if link is not None:
            link.close()

    def _connected(self) -> Link:
        with self._lock:
            if self._link is None or not self._link.usable:
                self._link = Link(self._endpoint, after=self._link)
                weakref.finalize(self, self._link.let_go)
            return self._link

    async def _tools(self) -> Sequence[Tool]:
        if self._listed is None:
            offered = {listed.name: listed for listed in await self._connected().tools()}
            approved = () if isinstance(self._approval, bool) else self._approval
            for name in {*(self._include or ()), *approved} - offered.keys():
                raise ConfigError(f"{self!r} has no tool {name!r}. It has {', '.join(offered) or 'none'}.")
            self._listed = [
                _McpTool(self, listed, approval=self._approval is True or name in approved)
                for name, listed in offered.items()
                if self._include is None or name in self._include
            ]
        return self._listed


class _McpTool(Tool):
    def __init__(self, server: MCPServer, listed: "types.Tool", *, approval: bool) -> None:
        name = re.sub(r"^(?=[0-9-])|[^A-Za-z0-9_-]", "_", server._prefix + listed.name)[:64]
        schema = {"type": "object", "properties": {}} | listed.input_schema
        super().__init__(
            name,
            listed.description or "",
            schema,
            timeout=server._timeout,
            approval=approval,
            on_crash=server._on_crash,
        )
        self._server, self._own_name = server, listed.name
        self._shape: SchemaShape | None = None
        with suppress(ConfigError):  # then checking the arguments is left to the server
            self._shape = SchemaShape(schema, name)

    def _check(self, arguments: FrozenDict) -> FrozenDict:
        if self._shape is not None:
            self._shape.read(arguments)
        return arguments

    async def _run(self, arguments: FrozenDict, context: ToolContext) -> object:
        link = self._server._connected()
        try:
            result = await link.call(self._own_name, thaw(arguments))
        except ConnectionError as error:
            return {"status": "error", "content": [{"text": f"{error} {UNKNOWN}"}]}
        except ElsaiError as error:
            return {"status": "error", "content": [{"text": str(error)}]}
        structured = "" if result.structured_content is None else to_json(result.structured_content)
        content = [_block(part) for part in result.content] or [{"text": structured}]
        return {"status": "error" if result.is_error else "success", "content": content}


def _block(part: Any) -> dict[str, Any]:
    inner = getattr(part, "resource", part)
    if isinstance(text := getattr(inner, "text", None), str):
        return {"text": text}
    kind, _, subtype = (getattr(inner, "mime_type", None) or "").partition("/")
    data = getattr(inner, "data", None) or getattr(inner, "blob", None)
    if data and (subtype in ("png", "jpeg", "gif", "webp", "pdf")):
        return {"image" if kind == "image" else "document": {"format": subtype, "source": {"bytes": data}}}
    return {"text": f"[{part.type} {getattr(inner, 'uri', None) or inner.mime_type}]"}
