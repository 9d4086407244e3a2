"""Turning a request down."""

from collections.abc import Mapping

from elsai.core.data.frozen import escape_surrogates
from elsai.runtime.log.rewinds import Reason


class Refusal(Exception):
    """Nothing was stored, for the reason that this HTTP `status` stands for.

    The text is for whoever asked, so it must hold no secret.
    """

    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(escape_surrogates(message))
        self.status = status
        self.headers = headers or {}


def key_reused() -> Refusal:
    """Refuse an idempotency key that has come with other content before."""
    return Refusal(422, "This idempotency key was used for another request. Use a new key.")


def no_such_session() -> Refusal:
    """Refuse a session that has had no prompt."""
    return Refusal(404, "There is no such session.")


def being_erased() -> Refusal:
    """Refuse a new session under the id of one that is not gone yet."""
    return Refusal(409, "A session with this id was deleted, and is not erased yet. Use another id.")


def cannot_go_back(reason: Reason, details: str | None = None) -> Refusal:
    """Refuse a rewind. Only the operator is to get its `details`, which may name a step."""
    statuses = {Reason.NO_SUCH_INVOCATION: 400, Reason.WRITTEN_BY_ANOTHER: 403}
    return Refusal(statuses.get(reason, 409), details or reason.value)


def too_late() -> Refusal:
    """Refuse an answer to a question that has expired."""
    return Refusal(410, "The answer came too late: the question has expired.")


def over_limit(message: str, seconds: int = 1) -> Refusal:
    """Refuse what may well pass in so many `seconds`."""
    return Refusal(429, message, {"Retry-After": str(seconds)})


def shutting_down(message: str = "This server is shutting down.") -> Refusal:
    """Refuse what is for another server."""
    return Refusal(503, message, {"Retry-After": "1"})
