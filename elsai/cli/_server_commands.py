"""`elsai serve` and `elsai mcp`."""

import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO

import typer

from elsai.cli._app import DEFAULT_STORE, Labels, Where, command, note, prints_to_stderr
from elsai.errors import ConfigError, missing_extra_error

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Receive, Scope, Send

    from elsai.server._http.access import Authenticate

_EVERY_ADDRESS = ("0.0.0.0", "::")


@command()
def serve(
    files: Annotated[
        list[str] | None, typer.Argument(help="Agent files, or file.py:name. With none, it shows a store.")
    ] = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port, or 0 for any that is free.")] = 8000,
    token: Annotated[
        str | None, typer.Option(envvar="ELSAI_TOKEN", help="The operator's token. By default one is made.")
    ] = None,
    auth: Annotated[
        str | None,
        typer.Option(metavar="FILE.py:NAME", help="A function that says who has sent a request."),
    ] = None,
    protocol: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Also speak openai, mcp or a2a.")
    ] = None,
    session_header: Annotated[
        str, typer.Option(metavar="NAME", help="The header in which an OpenAI client names its session.")
    ] = "X-Session-Id",
    temporal: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Hand the runs to workers.")] = None,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Another name by which it is reached.")
    ] = None,
    allow_origin: Annotated[
        list[str] | None, typer.Option(metavar="URL", help="A site whose pages may call it.")
    ] = None,
    root_path: Annotated[
        str, typer.Option(metavar="PATH", help="The prefix under which a proxy serves it, such as /ai.")
    ] = "",
    store: Where = None,
) -> None:
    """Serve agents over HTTP, with a console. SIGTERM or Ctrl-C suspends their runs."""
    import asyncio
    import secrets
    import socket
    from importlib.util import find_spec

    from elsai.cli._find import store_at
    from elsai.cli._named_agents import load_named_agent, note_schedules
    from elsai.server import create_app
    from elsai.server._http.access import LOOPBACK_HOSTS
    from elsai.stores import MemoryStore

    if find_spec("uvicorn") is None:
        raise missing_extra_error("server", "elsai serve")
    import uvicorn

    prefix = _checked_prefix(root_path)
    agents = [load_named_agent(file, store) for file in files or ()]
    own_stores = [agent.store for agent in agents if not isinstance(agent.store, MemoryStore)]
    made_token = None if token else secrets.token_urlsafe(24)
    app = create_app(
        agents,
        token=token or made_token,
        authenticate=None if auth is None else _function_named(auth),
        protocols=protocol or (),
        session_header=session_header,
        store=store or (None if own_stores else DEFAULT_STORE),
        temporal=temporal,
        allowed_hosts=[*LOOPBACK_HOSTS, *([] if host in _EVERY_ADDRESS else [host]), *(allow_host or ())],
        allowed_origins=allow_origin or (),
    )
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise ConfigError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # which its connections inherit
    shown_host = "localhost" if host in _EVERY_ADDRESS else f"[{host}]" if ":" in host else host
    link = f"http://{shown_host}:{listener.getsockname()[1]}{prefix}/"
    names = ", ".join(str(agent.name) for agent in agents) or "no agent"
    logs = own_stores[0] if own_stores else store_at(store)
    note(f"Serving {names}, with the logs in {logs}.")
    for agent in agents if temporal is None else ():
        note_schedules(agent, logs)
    note(f"The console: {link}" + ("" if made_token is None else f"#token={made_token}"))

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            await super().shutdown(sockets)
            for agent in agents:
                await agent.aclose()

    config = uvicorn.Config(_under(prefix, app), log_level="warning", timeout_graceful_shutdown=5, ws="none")
    asyncio.run(Server(config).serve([listener]))


@command()
def mcp(
    files: Annotated[list[str], typer.Argument(help="Agent files, or file.py:name.")],
    label: Labels = None,
    store: Where = None,
) -> None:
    """Serve agents as MCP tools on standard input and output. The input's end suspends their runs.

    The client is a caller, named by the label `caller` or else "local", so its logs are AGENT/local/SESSION.
    It sees every call in those and may answer every question, but reaches no other log and gets no
    exception's text. If it shows no forms, answer with `elsai inbox`. What tools print goes to standard
    error, and they find standard input empty. A message may have 4 MiB.
    """
    import asyncio
    import signal

    from elsai._concurrency.threads import resolve
    from elsai.cli._find import store_at
    from elsai.cli._input import labels_of
    from elsai.cli._named_agents import load_named_agent, note_schedules
    from elsai.scheduling.roster import by_name
    from elsai.server._conversations.service import store_of
    from elsai.server._protocols.mcp.stdio import StdioServer
    from elsai.stores import MemoryStore

    labels = labels_of(label)
    lines, output = _take_standard_streams()
    agents = [load_named_agent(file, store) for file in files]
    has_own_store = any(not isinstance(agent.store, MemoryStore) for agent in agents)
    logs = store_of(agents) if has_own_store and not store else store_at(store or None)
    server = StdioServer(by_name(agents), logs, labels, output)
    note(f"Serving {', '.join(str(agent.name) for agent in agents)} over MCP, with the logs in {logs}.")
    for agent in agents:
        note_schedules(agent, logs)

    async def run() -> None:
        loop = asyncio.get_running_loop()
        stopping = loop.create_future()

        def stop(number: int, _: object) -> None:
            signal.signal(number, signal.SIG_DFL)  # so that a second one ends the wait for tools
            loop.call_soon_threadsafe(resolve, stopping)

        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, stop)
        await server.serve(lines, stopping)
        for agent in agents:
            await agent.aclose()

    with prints_to_stderr():
        asyncio.run(run())


def _take_standard_streams() -> tuple[BinaryIO, BinaryIO]:
    """Give standard input and output, which nothing else can then reach, not even a child process.

    Whatever else reads finds the input empty, and whatever else writes goes to standard error.
    """
    sys.stdout.flush()
    lines, output = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return lines, output


def _function_named(reference: str) -> "Authenticate":
    from elsai.spec._imports import resolve

    with prints_to_stderr():
        function: Authenticate = resolve(reference, Path.cwd())
    if not callable(function):
        raise ConfigError(f"--auth takes a function, and {reference} is of type {type(function).__name__}.")
    return function


def _checked_prefix(root_path: str) -> str:
    """The path with a slash before each part, and none after the last."""
    if re.search(r"[?#%\s]|://", root_path):
        raise ConfigError(f"--root-path is a plain path such as /ai, not {root_path!r:.60}.")
    return "".join(f"/{part}" for part in root_path.split("/") if part)


def _under(prefix: str, app: "ASGIApp") -> "ASGIApp":
    """Serve paths with the prefix or without. Uvicorn's own `root_path` needs a proxy that strips it."""

    async def prefixed(scope: "Scope", receive: "Receive", send: "Send") -> None:
        await app({**scope, "root_path": prefix}, receive, send)

    return prefixed
