"""Who is asking, what they may do, and how they name logs."""

import inspect
import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import NamedTuple, TypeAlias

from attrs import field, frozen

from elsai._util.text import escape_slashes, unescape_slashes
from elsai.core.data.frozen import FrozenDict, fingerprint
from elsai.core.data.labels import NO_LABELS, freeze_labels
from elsai.core.events import BeforeInvocationEvent, LabelledEvent
from elsai.core.interrupt import Interrupt
from elsai.errors import ConfigError
from elsai.runtime.marks import BY_KEY
from elsai.server._conversations.refusals import Refusal
from elsai.stores import LogInfo
from elsai.stores._types import MAX_SESSION_ID

MayAnswer: TypeAlias = Callable[[Mapping[str, str], LogInfo, Interrupt], bool | Awaitable[bool]]

MAX_NAME = 200

logger = logging.getLogger("elsai")


def _operators_labels(given: Mapping[str, str]) -> Mapping[str, str]:
    """No labels would match every log, and a blank one is most likely a tenant that was not found."""
    labels = freeze_labels(given)
    if not labels:
        raise ConfigError(
            'An Operator needs labels, such as {"tenant": "acme"}. Only the token sees all logs.'
        )
    if labels != given:
        raise ConfigError("An Operator's labels must be valid Unicode.")
    for key, value in labels.items():
        if not value.strip():
            raise ConfigError(f"The Operator's label {key!r} has no value.")
    return labels


@frozen
class Operator:
    """What `authenticate` gives for somebody who looks after the logs that were begun with these `labels`.

    They get the console and the operator's routes for those logs, and no sign of any other. They answer any
    question, or with `may_answer(labels, log_info, interrupt)` only those for which that is true.

    Only the labels that a log was begun with count. A fork goes with its source, and a sub-agent's log with
    its parent. An eval's trials, and a fork with another model, take the token. They cannot name a new log,
    so the server names their forks and chats. A chat has their labels and the agent's, so an agent whose
    notes are per caller refuses it. They have a caller's limits, and do not get the text of a store's errors.

    With `may_answer`, they may approve, deny, or give a workflow its value. They may not edit a call, respond
    in its place, give a standing approval, or fork, since a fork can run an approved call again.
    """

    name: str
    labels: Mapping[str, str] = field(kw_only=True, converter=_operators_labels)
    may_answer: MayAnswer | None = field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        name = self.name
        if not (isinstance(name, str) and 0 < len(name) <= MAX_NAME and name.isprintable()):
            raise ConfigError(
                f"An Operator's name is 1 to {MAX_NAME} printable characters, not {name!r:.60}."
            )
        if not (self.may_answer is None or callable(self.may_answer)):
            raise ConfigError(f"may_answer must be a function or None, not {self.may_answer!r:.60}.")


class Person(NamedTuple):
    """A `caller`, a tenant's `operator`, or the operator who has the token. The first two have `labels`.

    A caller who `is_local` has started this process, so all the calls and questions of their runs are theirs.
    """

    caller: str | None = None
    labels: FrozenDict = NO_LABELS
    operator: Operator | None = None
    has_the_token: bool = False
    is_local: bool = False

    @property
    def is_operator(self) -> bool:
        """Whether they get all that is in the logs which they see, and know those by their own names."""
        return self.has_the_token or self.operator is not None

    @property
    def may_name_a_log(self) -> bool:
        """Whether they may begin one by its name. A tenant's operator would learn which names are taken."""
        return self.operator is None

    @property
    def may_answer_anything(self) -> bool:
        """Whether no rule says which questions are theirs."""
        is_unruled_operator = self.operator is not None and self.operator.may_answer is None
        return self.has_the_token or self.is_local or is_unruled_operator

    @property
    def may_give_values(self) -> bool:
        """Whether they may answer a workflow's question with more than yes or no."""
        return self.is_operator or self.is_local

    @property
    def signature(self) -> str:
        """How a log names them."""
        if self.operator is not None:
            return f"operator:{self.operator.name}"
        return "operator" if self.has_the_token else f"caller:{self.caller}"

    @property
    def callers_tenant(self) -> str | None:
        """The tenant of a caller who has one. Their name need be unique only there."""
        return None if self.caller is None else self.labels.get("tenant")

    @property
    def account(self) -> str | None:
        """What their limits and keys count under, if any do. Two tenants may each have a Sam."""
        if self.operator is not None:
            return f"{self.signature}:{fingerprint(self.operator.labels)}"
        if self.callers_tenant is not None:
            return f"tenant:{fingerprint(self.callers_tenant)}:{self.signature}"
        return None if self.has_the_token else self.signature

    def has_begun(self, opening: BeforeInvocationEvent) -> bool:
        """Whether an invocation is of their own asking."""
        return bool(opening.metadata.get(BY_KEY) == self.signature)

    def log_for(self, agent: str, session: str) -> str:
        """Name the log of a session. An operator gives a log's own name."""
        longest = MAX_SESSION_ID if self.is_operator else MAX_NAME
        if not (0 < len(session) <= longest and session.isprintable()):
            raise Refusal(400, f"A session id is 1 to {longest} printable characters.")
        if session.endswith("/stream"):
            raise Refusal(400, "A session id cannot end in /stream.")
        return self.name_of_log(agent, session)

    def name_of_log(self, agent: str, session: str) -> str:
        """Do as `log_for` does, with no checks."""
        if self.caller is None:
            return session
        return f"{agent}/{escape_slashes(self.caller)}/{escape_slashes(session)}"

    def spare_name_of_log(self, agent: str, session: str) -> str:
        """Name a caller's log, for when a namesake in another tenant has taken its usual name.

        No escaped name has "%-" in it, so this is nobody's usual name.
        """
        caller = f"{escape_slashes(self.caller or '')}%-{fingerprint(self.callers_tenant)}"
        return f"{agent}/{caller}/{escape_slashes(session)}"

    def session_in(self, agent: str, log: str) -> str | None:
        """Give the id by which they know a log, or `None` if its name is not one of theirs."""
        if self.caller is None:
            return log
        session = unescape_slashes(log.rpartition("/")[2])
        is_theirs = log in (self.name_of_log(agent, session), self.spare_name_of_log(agent, session))
        return session if is_theirs else None

    def label_that_differs(
        self, fixed_by: Iterable[LabelledEvent], agents_own: Mapping[str, str]
    ) -> str | None:
        """A log must have each of a caller's labels, and the caller each that it was given for them."""
        fixed: dict[str, str] = {}
        keys = set(self.labels)
        for event in fixed_by:
            fixed |= event.labels
            defaults = agents_own.keys() if event.defaults is None else event.defaults
            keys.update(key for key in event.labels.keys() - defaults if agents_own.get(key) != fixed[key])
        return min((key for key in keys if fixed.get(key) != self.labels.get(key)), default=None)


async def permits(rule: MayAnswer, person: Person, info: LogInfo, interrupt: Interrupt) -> bool:
    """Whether a rule lets a person answer a question. Anything but `True` is no."""
    try:
        verdict = rule(person.labels, info, interrupt)
        return (await verdict if inspect.isawaitable(verdict) else verdict) is True
    except Exception:
        logger.exception("may_answer has failed, which counts as no.")
        return False
