"""Who is asking, from where, and how often."""

import hmac
import inspect
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import TypeAlias
from urllib.parse import urlsplit

from starlette.requests import Request

from elsai.core.data.labels import freeze_labels
from elsai.errors import ConfigError
from elsai.server._conversations.people import MAX_NAME, Operator, Person
from elsai.server._conversations.refusals import Refusal, over_limit

_Login: TypeAlias = Mapping[str, str] | Operator | None
Authenticate: TypeAlias = Callable[[Request], _Login | Awaitable[_Login]]

LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
_WINDOW_SECONDS = 60


class Gate:
    """What every request passes first."""

    def __init__(
        self,
        token: str | None,
        authenticate: Authenticate | None,
        hosts: Collection[str],
        origins: Collection[str],
        max_caller_requests: int,
    ) -> None:
        self._token = token
        self._authenticate = authenticate
        self._hosts = {host.lower().strip("[]") for host in hosts}
        self._origins = origins
        self._max_requests = max_caller_requests
        self._requests: dict[str | None, int] = {}  # by account, in this window
        self._window_ends = 0.0

    def check_address(self, request: Request) -> None:
        """Refuse another site's page, even one whose name has been made to lead here."""
        host = request.headers.get("host", "").lower()
        name = host.partition("]")[0].lstrip("[") if host.startswith("[") else host.partition(":")[0]
        if name not in self._hosts and "*" not in self._hosts:
            raise Refusal(
                400, f"The host {name!r:.100} is not allowed. Add it with --allow-host or allowed_hosts."
            )
        origin = request.headers.get("origin")
        if origin is not None and origin not in self._origins and origin.lower().partition("://")[2] != host:
            raise Refusal(
                403,
                f"The origin {origin!r:.100} is not allowed. Add it with --allow-origin or allowed_origins.",
            )

    async def person_of(self, request: Request) -> Person:
        """Say who has sent a request, or refuse it."""
        person = await self.identify(request)
        if person is None:
            raise Refusal(401, "You are not logged in.", {"WWW-Authenticate": "Bearer"})
        if not person.has_the_token:
            self._count_request(person.account)
        return person

    async def identify(self, request: Request) -> Person | None:
        """Say whose login a request has now, if anyone's. This counts against no limit."""
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if (
            self._token
            and scheme.lower() == "bearer"
            and hmac.compare_digest(given.strip().encode(), self._token.encode())
        ):
            return Person(has_the_token=True)
        login = None if self._authenticate is None else self._authenticate(request)
        login = await login if inspect.isawaitable(login) else login
        return None if login is None else _person_for(login)

    def _count_request(self, account: str | None) -> None:
        now = time.monotonic()
        if now > self._window_ends:
            self._requests.clear()
            self._window_ends = now + _WINDOW_SECONDS
        self._requests[account] = self._requests.get(account, 0) + 1
        if self._requests[account] > self._max_requests:
            wait = int(self._window_ends - now) + 1
            raise over_limit(f"You are over the limit of {self._max_requests} requests a minute.", wait)


def _person_for(login: Mapping[str, str] | Operator) -> Person:
    if isinstance(login, Operator):
        return Person(labels=freeze_labels(login.labels), operator=login)
    labels = freeze_labels(login)
    caller = labels.get("caller", "")
    if not 0 < len(caller) <= MAX_NAME or caller != login["caller"]:
        raise ConfigError(
            "authenticate must give None, an Operator, "
            f"or labels with a `caller` of 1 to {MAX_NAME} characters."
        )
    return Person(caller, labels)


def checked_origin(origin: object) -> str:
    """Refuse anything but a scheme and a host, which is all that a browser sends."""
    parts = urlsplit(origin) if isinstance(origin, str) else None
    if parts is None or not parts.netloc or origin != f"{parts.scheme}://{parts.netloc}":
        raise ConfigError(f"An allowed origin is such as https://app.example.com, not {origin!r:.60}.")
    return origin.lower()
