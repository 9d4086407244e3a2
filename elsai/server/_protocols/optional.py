"""The protocols that are off until they are asked for. Each one's module is imported only then."""

from collections.abc import Iterable
from importlib import import_module
from typing import NamedTuple

from elsai.errors import ConfigError
from elsai.server._conversations.service import Service
from elsai.server._http.openapi import Endpoint

MODULES: dict[str, str] = {
    "a2a": "elsai.server._protocols.a2a",
    "openai": "elsai.server._protocols.openai",
    "mcp": "elsai.server._protocols.mcp.http",
}
"""Each protocol's module, by its name. That has a function `endpoints(setup: Setup)`."""


class Setup(NamedTuple):
    """What a protocol makes its routes from. `session_header` names a session, where a body cannot."""

    service: Service
    session_header: str


def endpoints_of(protocols: Iterable[str], setup: Setup) -> list[Endpoint]:
    """Give the routes of these protocols."""
    endpoints: list[Endpoint] = []
    for name in sorted(protocols):
        if name not in MODULES:
            raise ConfigError(
                f"There is no protocol {name!r:.60} to turn on. There are: {', '.join(MODULES)}. "
                "AG-UI and the AI SDK are always on."
            )
        endpoints += import_module(MODULES[name]).endpoints(setup)
    return endpoints
