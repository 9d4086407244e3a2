"""An MCP server's tools."""

import os
import re
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple

from elsai._threads import ForkSafeLock
from elsai.core.frozen import FrozenDict, fingerprint, thaw
from elsai.core.loop.tools import OUTCOME_UNKNOWN
from elsai.core.options import check_seconds
from elsai.core.policy import OnCrash
from elsai.errors import ConfigError, ElsaiError, missing_extra_error
from elsai.tools._defaults import Defaults
from elsai.tools._mcp_connection import Connection, RetiredError
from elsai.tools._mcp_endpoint import Endpoint
from elsai.tools._mcp_results import blocks_of
from elsai.tools._shape import SchemaShape
from elsai.tools._tool import BaseTool, RunnableTool, ToolContext, Toolset

if TYPE_CHECKING:
    from mcp import types

_MAX_NAME = 64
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
        self._known: _Known | None = None
        self._names: dict[str, str] = {}  # by the names on the server

    def __repr__(self) -> str:
        return f"MCPServer({self._endpoint.label!r})"

    def close(self) -> None:
        """Disconnect, and wait for the child process to end. The next use connects again."""
        with self._lock:
            connection = self._connection
            self._connection = None
            self._known = None
        if connection is not None:
            connection.close()

    def _usable_connection(self) -> Connection:
        with self._lock:
            if self._connection is None or not self._connection.is_usable:
                self._connection = Connection(self._endpoint, previous=self._connection)
                weakref.finalize(self, self._connection.begin_closing)
            return self._connection

    async def _connect(self) -> Sequence[BaseTool]:
        """Give the server's tools. Once they are known, a server that is down is not started for this."""
        known = self._known
        if known is None:
            listing = await self._usable_connection().list_tools()
            self._check_names({listed.name for listed in listing})
        else:
            connection = self._connection
            latest = None if connection is None else await connection.latest_tools()
            if latest is None or latest is known.listing:
                return known.tools
            listing = latest
        known = self._known = _Known(listing, self._tools_of(listing))
        return known.tools

    def _check_names(self, offered: set[str]) -> None:
        """Refuse a name in `include` or `approval` that the server lacks, which is likely a typo."""
        if missing := {*(self._include or ()), *self._names_needing_approval()} - offered:
            has = ", ".join(sorted(offered)) or "none"
            raise ConfigError(f"{self!r} has no tool {min(missing)!r}. It has {has}.")

    def _names_needing_approval(self) -> Collection[str]:
        return () if isinstance(self._approval, bool) else self._approval

    def _tools_of(self, listing: "list[types.Tool]") -> list[BaseTool]:
        chosen = {each.name: each for each in listing if self._include is None or each.name in self._include}
        names = self._names = _names_for(chosen, self._prefix, self._names)
        return [
            _McpTool(
                listed,
                self._usable_connection,
                name=names[name],
                timeout=self._timeout,
                approval=self._approval is True or name in self._names_needing_approval(),
                on_crash=self._on_crash,
            )
            for name, listed in chosen.items()
        ]


class _Known(NamedTuple):
    """A server's list of tools, and what was made of it."""

    listing: "list[types.Tool]"
    tools: list[BaseTool]


def _names_for(on_server: Collection[str], prefix: str, given: dict[str, str]) -> dict[str, str]:
    """Give each tool a name that every service takes. Those that would then be alike end in a hash.

    A name that was `given` before stays with its tool, since a guard may go by it.
    """
    new = [name for name in on_server if name not in given]
    names = {name: _NOT_IN_A_NAME.sub("_", prefix + name)[:_MAX_NAME] or "_" for name in new}
    uses = Counter(names.values())
    taken = set(given.values())
    for name, shared in names.items():
        is_its_own = shared == prefix + name
        if shared in taken or (uses[shared] > 1 and not is_its_own):
            suffix = f"_{fingerprint(name)[:6]}"
            names[name] = shared[: _MAX_NAME - len(suffix)] + suffix
    return given | names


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
            result = await self._call(thaw(arguments), context)
        except ConnectionError as error:
            return {"status": "error", "content": [{"text": f"{error} {OUTCOME_UNKNOWN}"}]}
        except ElsaiError as error:
            return {"status": "error", "content": [{"text": str(error)}]}
        return {"status": "error" if result.is_error else "success", "content": blocks_of(result)}

    async def _call(self, arguments: dict[str, Any], context: ToolContext) -> "types.CallToolResult":
        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            context.progress(message or "", progress, total)

        while True:
            with suppress(RetiredError):
                return await self._connect().call(self._name_on_server, arguments, on_progress)
