"""Agents behind HTTP, AG-UI and the AI SDK, with a console for their operator."""

from importlib.util import find_spec

from elsai.errors import missing_extra_error

if find_spec("starlette") is None:
    raise missing_extra_error("server", "elsai.server")

from elsai.server._app import App, create_app
from elsai.server._conversations.people import Operator

__all__ = ["App", "Operator", "create_app"]
