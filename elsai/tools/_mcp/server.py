"""An MCP server's tools."""

import logging
import math
import os
import re
import time
import weakref
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

from elsai._concurrency.fork import ForkSafeLock
from elsai.core.data.durations import Duration, optional_seconds
from elsai.core.data.frozen import FrozenDict, fingerprint, thaw
from elsai.core.data.options import check_seconds
from elsai.core.data.policy import OnCrash
from elsai.core.data.retry import ToolRetryStrategy
from elsai.core.data.tool_names import MAX_NAME
from elsai.errors import ConfigError, ElsaiError, missing_extra_error
from elsai.tools._mcp.endpoint import REST_AFTER_HANGING_SECONDS, Endpoint, MakeHeaders, RetiredError
from elsai.tools._mcp.results import blocks_of
from elsai.tools._schema.defaults import Defaults
from elsai.tools._schema.shape import SchemaShape
from elsai.tools._tool import (
    ApprovalCondition,
    BaseTool,
    NotDeliveredError,
    Offer,
    Origin,
    RunnableTool,
    ToolContext,
    Toolset,
    UnknownOutcomeError,
    check_approval,
)

if TYPE_CHECKING:
    import httpx2
    from mcp import types

    from elsai.tools._mcp.connection import Connection
    from elsai.tools._mcp.listing import Listing

T = TypeVar("T")

_TRIES_AT_A_SESSION = 3
_NOT_IN_A_NAME = re.compile(r"^(?=[0-9-])|[^A-Za-z0-9_-]")

logger = logging.getLogger("elsai")


class MCPServer(Toolset):
    """Put it in `tools=`. It starts `command`, or connects to `url`, on first use, and again if it dies.

    `include` and `exclude` pick tools. `approval` is `True`, the names that need it, or "destructive" for all
    that the server does not call harmless. These use the server's own names, before `prefix`. A call that
    nobody has approved after `approval_timeout` is denied. `approval` may also be a function of the input.

    `read_only` is `True`, the names of the tools that change nothing, or "hinted" to take the server's word.

    A `retry_strategy` sends a call again after a timeout, or a failure to get the server's answer, which is a
    `ConnectionError`. It says that each chosen tool is safe to repeat, so `on_crash` is then "rerun" unless
    it is given. An error that the server gives as the call's result is not retried.

    With `optional`, a run goes on without a server that is down. With `instructions`, the server's own follow
    the system prompt. With `defer`, its tools are hidden until the model finds them.

    `headers` may be a function, which is called for each request, and `auth` is an `httpx2.Auth`. A child
    process gets `env` and only a few harmless variables besides.

    The command "python" is the running interpreter. A `url` is streamable HTTP, or the older SSE if the
    server has only that. Names are cut to 64 ASCII characters. A result's `structuredContent` follows its
    text, and is not held to the `outputSchema`. Before each model call, a list of tools that has changed or
    expired is fetched again.
    """

    _speaks_sse = False
    _name: str | None = None

    def __init__(
        self,
        command: str | None = None,
        args: Sequence[str] = (),
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        url: str | None = None,
        headers: Mapping[str, str] | MakeHeaders | None = None,
        auth: "httpx2.Auth | None" = None,
        include: Collection[str] | None = None,
        exclude: Collection[str] = (),
        prefix: str = "",
        approval: bool | Literal["destructive"] | Collection[str] | ApprovalCondition = False,
        approval_timeout: Duration | None = None,
        timeout: float = 120,
        connect_timeout: float = 30,
        retry_strategy: ToolRetryStrategy | None = None,
        on_crash: OnCrash | None = None,
        read_only: bool | Literal["hinted"] | Collection[str] = False,
        optional: bool = False,
        instructions: bool = False,
        defer: bool = False,
    ) -> None:
        is_local = command and not (url or headers or auth)
        is_remote = url and not (command or args or env or cwd)
        if not (is_local or is_remote):
            raise ConfigError(
                "An MCP server has a command (with args, env and cwd) or a url (with headers and auth)."
            )
        if not isinstance(command, str | os.PathLike | None):
            raise ConfigError(
                "An MCP server's command is one program, and its arguments go in args, "
                'as in MCPServer("python", ["server.py"]).'
            )
        if url and not (isinstance(url, str) and re.match(r"https?://[^/\s]", url)):
            raise ConfigError("An MCP server's url must start with http:// or https://.")
        if any(isinstance(names, str) for names in (args, include, exclude)):
            raise ConfigError("args, include and exclude are lists, not text.")
        if not (isinstance(args, Sequence) and all(isinstance(each, str | os.PathLike) for each in args)):
            raise ConfigError("An MCP server's args are a list of texts or paths. Put a number in quotes.")
        if isinstance(approval, str) and approval != "destructive":
            raise ConfigError("approval is True, 'destructive' or a list of names, and no other text.")
        if not isinstance(approval, Collection):
            check_approval("approval, unless it names tools,", approval)
        is_other_text = isinstance(read_only, str) and read_only != "hinted"
        if is_other_text or not isinstance(read_only, bool | Collection):
            raise ConfigError(f"read_only is True, 'hinted' or a list of names, not {read_only!r:.60}.")
        if not all(isinstance(flag, bool) for flag in (optional, instructions, defer)):
            raise ConfigError("optional, instructions and defer are True or False.")
        if approval_timeout is not None and not approval:
            raise ConfigError("The MCP server has an approval_timeout, but needs no approval.")
        if not isinstance(retry_strategy, ToolRetryStrategy | None):
            raise ConfigError(f"retry_strategy is a ToolRetryStrategy, not {retry_strategy!r:.60}.")
        check_seconds("timeout", timeout)
        check_seconds("connect_timeout", connect_timeout)
        if find_spec("mcp") is None:
            raise missing_extra_error("mcp", "MCPServer")
        command = command and os.fspath(command)
        self._endpoint = Endpoint(
            command,
            [*map(os.fspath, args)],
            dict(env or {}),
            cwd,
            url,
            {} if callable(headers) else dict(headers or {}),
            connect_timeout,
            make_headers=headers if callable(headers) else None,
            auth=_checked_auth(auth),
            speaks_sse=self._speaks_sse,
            name=self._name,
        )
        self._address = (url, command, [*map(os.fspath, args)])
        self.defer = defer
        self._exclude = exclude
        self._optional = optional
        self._shows_instructions = instructions
        self._hung_at = -math.inf
        self._include = include
        self._approval = approval
        self._approval_timeout = optional_seconds("approval_timeout", approval_timeout)
        self._retry_strategy = retry_strategy
        self._timeout = timeout
        self._on_crash = on_crash
        self._read_only = read_only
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

    def _usable_connection(self) -> "Connection":
        from elsai.tools._mcp.connection import Connection  # the SDK is slow to load

        with self._lock:
            if self._connection is None or not self._connection.is_usable:
                self._connection = Connection(self._endpoint, previous=self._connection)
                weakref.finalize(self, self._connection.begin_closing)
            return self._connection

    def _origin(self) -> Origin:
        return Origin(self._address, self)

    async def _connect(self) -> Offer:
        """Give the server's tools. If it is down, those that it had stay, and one that is optional has none.

        In those cases, one that has just hung is not waited for again.
        """
        began = time.monotonic()
        known = self._known
        can_go_on = self._optional or known is not None
        without_it = Offer(outage=self._endpoint.label) if known is None else known.offer
        if can_go_on and began < self._hung_at + REST_AFTER_HANGING_SECONDS:
            return without_it
        try:
            return await self._offer(began)
        except ElsaiError as error:
            if isinstance(error, ConfigError) or not can_go_on:
                raise
            logger.warning("%s The run goes on without it.", error)
            if time.monotonic() - began >= self._endpoint.connect_timeout:
                self._hung_at = time.monotonic()
            return without_it

    async def _offer(self, needed_at: float) -> Offer:
        """While its list of tools is fresh, a server that is down is not started for this."""
        connection = self._connection
        listing = None if connection is None else connection.fresh_tools(needed_at)
        if listing is None:
            listing = await _with_a_session(self._usable_connection, lambda each: each.list_tools(needed_at))

        known = self._known
        if known is None:
            self._check_names(set(listing))
            instructions = self._instructions()
        elif listing == known.listing:
            return known.offer
        else:
            instructions = known.offer.instructions
        known = self._known = _Known(listing, Offer(self._tools_of(listing), instructions))
        return known.offer

    def _instructions(self) -> str | None:
        connection = self._connection
        return connection.instructions if connection is not None and self._shows_instructions else None

    def _check_names(self, offered: set[str]) -> None:
        """Refuse a name in any option that the server lacks: it is likely a typo."""
        options = (self._include, self._exclude, self._approval, self._read_only)
        lists = [each for each in options if isinstance(each, Collection) and not isinstance(each, str)]
        if missing := {name for names in lists for name in names} - offered:
            has = ", ".join(sorted(offered)) or "none"
            raise ConfigError(f"{self!r} has no tool {min(missing)!r}. It has {has}.")

    def _approval_for(self, listed: "types.Tool") -> bool | ApprovalCondition:
        if not isinstance(self._approval, Collection):
            return self._approval
        if self._approval != "destructive":
            return listed.name in self._approval
        hints = listed.annotations  # by the protocol, a tool that says nothing is destructive
        return hints is None or not (hints.read_only_hint or hints.destructive_hint is False)

    def _is_read_only(self, listed: "types.Tool") -> bool:
        if isinstance(self._read_only, bool):
            return self._read_only
        if self._read_only != "hinted":
            return listed.name in self._read_only
        return listed.annotations is not None and listed.annotations.read_only_hint is True

    def _is_chosen(self, name: str) -> bool:
        return (self._include is None or name in self._include) and name not in self._exclude

    def _tools_of(self, listing: "Listing") -> list[BaseTool]:
        chosen = {name: each for name, each in listing.items() if self._is_chosen(name)}
        names = self._names = _names_for(chosen, self._prefix, self._names)
        return [self._tool_of(listed, names[name]) for name, listed in chosen.items()]

    def _tool_of(self, listed: "types.Tool", name: str) -> BaseTool:
        approval = self._approval_for(listed)
        return _McpTool(
            listed,
            self._usable_connection,
            name=name,
            timeout=self._timeout,
            approval=approval,
            approval_timeout=self._approval_timeout if approval else None,
            retry_strategy=self._retry_strategy,
            on_crash=self._on_crash,
            read_only=self._is_read_only(listed),
            defer=self.defer,
        )


class ServerOfAnotherClient(MCPServer):
    """A server in another client's file, which gives it a name and may have it on the older transport.

    Three options more come from that file. A tool must pass all the `rules` to be offered, and all those in
    `unasked` to need no approval, unless `approval` is `False`. `timeouts` count where the others have none.
    """

    def __init__(self, name: str, *, speaks_sse: bool, **options: Any) -> None:
        self._name = name
        self._speaks_sse = speaks_sse
        self._rules: Sequence[Callable[[str], bool]] = options.pop("rules", ())
        self._unasked: Sequence[Callable[[str], bool]] = options.pop("unasked", ())
        if options.get("approval") is False:
            self._unasked = ()
        timeouts = options.pop("timeouts", {})
        super().__init__(**(timeouts | options))

    def _approval_for(self, listed: "types.Tool") -> bool | ApprovalCondition:
        may_run_unasked = all(allows(listed.name) for allows in self._unasked)
        return super()._approval_for(listed) if may_run_unasked else True

    def _is_chosen(self, name: str) -> bool:
        return all(allows(name) for allows in self._rules)

    def _check_names(self, offered: set[str]) -> None:
        """Those clients keep the names of tools that a server no longer has."""


async def _with_a_session(
    connect: Callable[[], "Connection"], ask: Callable[["Connection"], Awaitable[T]]
) -> T:
    """Make a request, and make it again on a new connection only if it met one that had ended."""
    for _ in range(_TRIES_AT_A_SESSION - 1):
        with suppress(RetiredError):
            return await ask(connect())
    return await ask(connect())


def _checked_auth(auth: object) -> "httpx2.Auth | None":
    if auth is None:
        return None
    import httpx2

    if not isinstance(auth, httpx2.Auth):
        raise ConfigError(
            f"auth must be an httpx2.Auth, not {type(auth).__name__}. For a token, use headers."
        )
    return auth


class _Known(NamedTuple):
    """A server's list of tools, and what was made of it."""

    listing: "Listing"
    offer: Offer


def _names_for(on_server: Collection[str], prefix: str, given: dict[str, str]) -> dict[str, str]:
    """Give each tool a name that every service takes. Those that would then be alike end in a hash.

    A name that was `given` before stays with its tool, since a guard may go by it.
    """
    new = [name for name in on_server if name not in given]
    names = {name: _NOT_IN_A_NAME.sub("_", prefix + name)[:MAX_NAME] or "_" for name in new}
    uses = Counter(names.values())
    taken = set(given.values())
    for name, shared in names.items():
        is_its_own = shared == prefix + name
        if shared in taken or (uses[shared] > 1 and not is_its_own):
            suffix = f"_{fingerprint(name)[:6]}"
            names[name] = shared[: MAX_NAME - len(suffix)] + suffix
    return given | names


class _McpTool(RunnableTool):
    """One of an MCP server's tools."""

    def __init__(
        self, listed: "types.Tool", connect: Callable[[], "Connection"], *, name: str, **options: Any
    ) -> None:
        schema = {"type": "object", "properties": {}} | listed.input_schema
        super().__init__(name, listed.description or "", schema, **options)
        self.defaults = Defaults(self.spec.input_schema)
        self._connect = connect
        self._name_on_server = listed.name

    @cached_property
    def _shape(self) -> SchemaShape | None:
        """It is made on first use, since a server may have hundreds of tools."""
        with suppress(ConfigError):  # then checking the arguments is left to the server
            return SchemaShape(self.spec.input_schema, self.name)
        return None

    def validate(self, arguments: FrozenDict) -> FrozenDict:
        if self._shape is not None:
            self._shape.read(arguments)
        return arguments

    async def run(self, arguments: FrozenDict, context: ToolContext, on_return: Callable[[], None]) -> object:
        try:
            result = await self._call(thaw(arguments), context)
        except ConnectionError as error:
            raise UnknownOutcomeError(str(error)) from None
        except ElsaiError as error:
            raise NotDeliveredError(str(error)) from None
        return {"status": "error" if result.is_error else "success", "content": blocks_of(result)}

    async def _call(self, arguments: dict[str, Any], context: ToolContext) -> "types.CallToolResult":
        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            context.progress(message or "", progress, total)

        name = self._name_on_server
        return await _with_a_session(
            self._connect, lambda connection: connection.call(name, arguments, on_progress)
        )
