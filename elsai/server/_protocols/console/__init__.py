"""What the console's page asks for, with a module for each screen. None of it is a public API."""

from elsai.server._conversations.service import Service
from elsai.server._http.openapi import Endpoint
from elsai.server._protocols.console import (
    automation,
    changes,
    chat,
    conversation,
    inbox,
    log,
    log_actions,
    operator,
    runs,
)


def endpoints(service: Service) -> list[Endpoint]:
    """List the routes, all of which are for operators."""
    modules = (operator, changes, runs, log, log_actions, inbox, conversation, chat, automation)
    return [endpoint for module in modules for endpoint in module.endpoints(service)]
