"""Who is asking, and which logs are theirs."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from elsai.core.data.frozen import FrozenDict
from elsai.core.data.labels import NO_LABELS
from elsai.core.events import BeforeInvocationEvent, LabelledEvent
from elsai.runtime.marks import BY_KEY
from elsai.server._conversations.refusals import Refusal
from elsai.stores._types import MAX_SESSION_ID

MAX_NAME = 200


class Person(NamedTuple):
    """The operator, or with a `caller` somebody whose logs have these `labels`."""

    caller: str | None = None
    labels: FrozenDict = NO_LABELS

    @property
    def is_operator(self) -> bool:
        """Whether they hold the token."""
        return self.caller is None

    @property
    def signature(self) -> str:
        """How a log names them."""
        return "operator" if self.caller is None else f"caller:{self.caller}"

    def has_begun(self, opening: BeforeInvocationEvent) -> bool:
        """Whether an invocation is of their own asking."""
        return bool(opening.metadata.get(BY_KEY) == self.signature)

    def log_for(self, agent: str, session: str) -> str:
        """Name the log of a session. The operator gives a log's own name, and so can reach any."""
        longest = MAX_SESSION_ID if self.is_operator else MAX_NAME
        if not (0 < len(session) <= longest and session.isprintable()):
            raise Refusal(400, f"A session id is 1 to {longest} printable characters.")
        if session.endswith("/stream"):
            raise Refusal(400, "A session id cannot end in /stream.")
        return self.name_of_log(agent, session)

    def name_of_log(self, agent: str, session: str) -> str:
        """Do as `log_for` does, with no checks."""
        return session if self.caller is None else f"{agent}/{_escaped(self.caller)}/{_escaped(session)}"

    def session_in(self, agent: str, log: str) -> str | None:
        """Give the id by which they know a log, or `None` if its name is not one of theirs."""
        if self.caller is None:
            return log
        session = log.rpartition("/")[2].replace("%2F", "/").replace("%25", "%")
        return session if self.name_of_log(agent, session) == log else None

    def require_labels(self, fixed_by: Iterable[LabelledEvent], agents_own: Mapping[str, str]) -> None:
        """A log must have each of a caller's labels, and the caller each that it was given for them."""
        if self.is_operator:
            return
        fixed: dict[str, str] = {}
        keys = set(self.labels)
        for event in fixed_by:
            fixed |= event.labels
            defaults = agents_own.keys() if event.defaults is None else event.defaults
            keys.update(key for key in event.labels.keys() - defaults if agents_own.get(key) != fixed[key])
        for key in sorted(keys):
            if fixed.get(key) != self.labels.get(key):
                raise Refusal(403, f"This session was begun with another {key!r}. Begin a new one.")


def _escaped(name: str) -> str:
    """Take out the slashes, so that no two pairs of names give one log."""
    return name.replace("%", "%25").replace("/", "%2F")
