"""A request that names no session, and so gets a log of its own.

The log's name is a hash of the request and a count. So any server finds the run that a repeat is to follow,
also after a restart, with nothing kept beside the logs.
"""

from bisect import bisect_left
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial

from elsai._concurrency.threads import call_store
from elsai.core.data.messages import LoggedMessage
from elsai.server._conversations.chat import Reply
from elsai.server._conversations.people import Person
from elsai.server._conversations.service import Service
from elsai.server._conversations.session import ServedSession, name_for
from elsai.server._conversations.submitting import Submitter
from elsai.stores._types import UNFINISHED_STATUSES

_KEY = "one-off"
_LONGEST_BACKOFF = timedelta(minutes=2)  # of a client, between two tries of one request


class OneOff:
    """One person's request to an agent, outside any session."""

    def __init__(self, service: Service, person: Person, agent_name: str) -> None:
        self._service = service
        self._person = person
        self._agent_name = agent_name

    async def begin(
        self, message: LoggedMessage, key: str | None, on_behalf_of: str | None, *, is_resent: bool
    ) -> tuple[ServedSession, Reply]:
        """Run a message, or follow its unfinished run. Give the session and the reply.

        With a `key`, that alone says what is a repeat, and its run may have ended. One that the client says
        `is_resent` also gets a run that has only just ended, as when another server has finished it.
        """
        person = self._person
        request = [person.labels, on_behalf_of, message if key is None else key]
        name = f"request-{name_for(request, person, self._agent_name)}"
        if key is None:
            name = await call_store(self._service.store, self._numbered, name, is_resent)
        served = ServedSession(self._service, person, self._agent_name, name, is_named_here=True)
        receipt = await Submitter(served, _KEY).prompt(message)
        return served, Reply(_KEY, receipt, 0)

    def _numbered(self, stem: str, is_resent: bool) -> str:
        """Name the last log of this request if it is to be followed, and else the next. This blocks."""
        taken = _first_free(partial(self._exists, stem))
        is_a_repeat = taken > 0 and self._is_to_be_followed(self._log_of(stem, taken - 1), is_resent)
        return f"{stem}-{taken - 1 if is_a_repeat else taken}"

    def _log_of(self, stem: str, number: int) -> str:
        return self._person.name_of_log(self._agent_name, f"{stem}-{number}")

    def _exists(self, stem: str, number: int) -> bool:
        return self._service.store.head(self._log_of(stem, number)).exists

    def _is_to_be_followed(self, log: str, is_resent: bool) -> bool:
        reader = self._service.reader_of(log)
        outlook = reader.outlook()
        head = outlook.head
        is_unfinished = outlook.has_orders or head.status in UNFINISHED_STATUSES
        is_recent = head.updated is not None and datetime.now(UTC) - head.updated < _LONGEST_BACKOFF
        if outlook.is_stuck or not (is_unfinished or (is_resent and is_recent)):
            return False
        has_gone_on_as_a_session = reader.snapshot().opening.invocation > 1
        return not has_gone_on_as_a_session


def _first_free(is_taken: Callable[[int], bool]) -> int:
    """Find where the taken numbers end, by doubling and then halving, since a monitor may ask all day."""
    low = high = 0
    while is_taken(high):
        low, high = high + 1, 2 * high + 1
    return bisect_left(range(high), True, low, key=lambda number: not is_taken(number))
