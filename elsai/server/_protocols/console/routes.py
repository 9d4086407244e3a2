"""What the routes of all the console's screens share."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import attrs

from elsai._concurrency.threads import in_io_thread
from elsai.server._conversations.refusals import Refusal
from elsai.server._http.exchange import Exchange
from elsai.server._http.openapi import Endpoint, Gives
from elsai.stores import LogInfo
from elsai.stores._types import check_session_id
from elsai.stores.contract import Head

T = TypeVar("T")

AN_OBJECT: Gives = {200: dict}
A_LIST: Gives = {200: list}
ACCEPTED: Gives = {202: dict}

route = partial(Endpoint, for_operator=True, is_internal=True)


def in_query(*names: str) -> tuple[tuple[str, str, str], ...]:
    """Describe a route's parameters."""
    return tuple(("query", name, "string") for name in names)


async def read_named_log(exchange: Exchange, read: Callable[[Head], T]) -> T | None:
    """Read the log whose `id` is in the query, unless it is out of sight, or is erased meanwhile."""
    name = check_session_id(exchange.request.query_params.get("id", ""))
    head = await in_io_thread(exchange.sight.head, name)
    if not head.exists:
        return None
    found = await in_io_thread(read, head)
    is_the_same_log = (await in_io_thread(exchange.service.store.head, name)).log_id == head.log_id
    return found if is_the_same_log else None


def no_such_log() -> Refusal:
    """Give the one refusal for a log that does not exist, and for one that is out of sight."""
    return Refusal(404, "There is no such log.")


def row_of(info: LogInfo) -> dict[str, Any]:
    """Give a log's line as the page gets it."""
    return attrs.asdict(info, recurse=False)
