"""A durable subscriber, as users give it and as runs have it."""

import copy
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from elsai.core.data.frozen import FrozenDict
from elsai.core.events import Event, Subscribed
from elsai.core.machine import TABLE
from elsai.errors import ConfigError, ElsaiError
from elsai.hooks._registry import EventTypes, describe
from elsai.stores._backlogs import Backlog, kind_for

if TYPE_CHECKING:
    from concurrent.futures import Future

    from elsai.runtime.delivery.context import DeliveryContext
    from elsai.tools._output import OutputShape

_MAX_NAME = 200


class DurableSubscriber:
    """Gives `callback` each event of an agent's runs at least once, in order within a log, through any crash.

    If the callback raises, it gets the same event again later. The store knows a subscriber by its `name` and
    its agent's. `event_type`, or else the callback's annotation, says which events it wants, and `when` is a
    function of the event that may narrow that.

    The delay begins at a second, and doubles up to an hour. After three days the log's deliveries are set
    aside. If a process dies, another takes over within 15 seconds, and repeats about the last second's
    events. A direct call waits for one try, and a worker that is stopping waits six seconds. A callback that
    never returns holds up its log's deliveries until its process ends.

    A prompt, a reply or a result that has a guard comes once the run has taken its next step, as the guard
    has left it: replaced, or "[Withheld for a guard.]". A result keeps the tool's own `status`. A sent
    message is withheld until its `MessageAddedEvent` if it has a guard, or the log has had no prompt. What
    no guard judges comes as it is, such as a signal, or a sub-agent's replies under its caller's guard.
    `context.store` has everything.

    It gets no history from before the agent had it, and nothing that a fork or an import has copied. With
    `fork(subscribers=[])`, nobody hears of the fork. Each member of a team hears the whole conversation. A
    sub-agent's questions and waits come once for each log above it too: answer the one with no `parent`. A
    tool call whose `outcome` is "unknown" may have acted.

    No worker can be given an agent with no name, so its deliveries wait for the log's next call. Nor can a
    worker see an agent that only a workflow's function calls: if that has subscribers, give it to the
    `Worker` too.
    """

    def __init__(
        self,
        name: str,
        callback: Callable[..., Any],
        *,
        event_type: EventTypes = None,
        when: Callable[[Any], object] | None = None,
    ) -> None:
        if not (isinstance(name, str) and 0 < len(name) <= _MAX_NAME and name.isprintable()):
            raise ConfigError(
                f"A durable subscriber's name is printable text of 1 to {_MAX_NAME} characters, "
                f"not {name!r:.60}."
            )
        if when is not None and (not callable(when) or inspect.iscoroutinefunction(when)):
            raise ConfigError(f"when, for {name}, is a function of the event, and not an async one.")
        self.name = name
        self._hook = describe(callback, event_type)
        self._when = when

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    def close(self) -> None:
        """Let go of any connection. The next delivery makes a new one."""


class RefusedDeliveryError(ElsaiError):
    """A receiver has not taken an event. It may say how many seconds to wait, or that it is gone for good."""

    def __init__(self, message: str, *, retry_after: float | None = None, is_gone: bool = False) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        self.is_gone = is_gone


class Recipient:
    """A durable subscriber, as one agent has it."""

    def __init__(
        self,
        subscriber: DurableSubscriber,
        agent_name: str | None,
        agent_labels: FrozenDict,
        output: "OutputShape | None",
    ) -> None:
        self.output = output
        self.subscriber = subscriber
        self._hook = subscriber._hook  # noqa: SLF001 (here, so that the public class gains no name)
        self._when = subscriber._when  # noqa: SLF001
        self.is_async = inspect.iscoroutinefunction(self._hook.callback)
        wanted = [kind.__name__ for kind in TABLE if issubclass(kind, self._hook.types)]
        events = () if Event in self._hook.types else tuple(wanted)
        self.subscribed = Subscribed(subscriber.name, agent_name, events, agent_labels)
        self.kind = kind_for(agent_name, subscriber.name)
        self._agents_labels = [agent_labels]

    def also_for(self, namesake: "Recipient") -> "Recipient":
        """Give one that also takes what is owed to another agent of that name, with the same subscriber."""
        joint = copy.copy(self)
        joint._agents_labels = [*self._agents_labels, namesake.subscribed.agent_labels]  # noqa: SLF001
        return joint

    def require_same_agent(self, backlog: Backlog) -> None:
        """Refuse what is owed to a namesake of its agent, which may be another tenant's."""
        differences = [
            [key for key, value in backlog.agent_labels.items() if labels.get(key, value) != value]
            for labels in self._agents_labels
        ]
        if all(differences):
            key = differences[0][0]
            raise RefusedDeliveryError(f"The worker's agent has another {key!r} than the one that ran.")

    def asks_for(self, event: Event) -> bool:
        """Whether an event is of a type that it may want."""
        return isinstance(event, self._hook.types)

    def wants(self, event: Event) -> bool:
        """Whether it is to get an event. This raises what `when` does."""
        return self.asks_for(event) and (self._when is None or bool(self._when(event)))

    def call(self, event: Event, context: "DeliveryContext") -> object:
        """Give the callback an event. What an async one returns is yet to be awaited."""
        hook = self._hook
        return hook.callback(event, context) if hook.takes_context else hook.callback(event)


class Deliveries(Struct, frozen=True):
    """What a run and its sub-agents share: who is to hear of them, and the deliveries that are under way."""

    recipients: tuple[Recipient, ...]
    under_way: "set[Future[None]] | None"
    """There is no such set in a worker's run, since nobody waits for them."""
    admits_others: bool = True
    """It does not in a fork that was given subscribers, since only those are to hear of it."""

    def joined_by(self, own: tuple[Recipient, ...]) -> "Deliveries":
        """Add a sub-agent's own. A subscriber that its caller has too still gets each event once."""
        if not self.admits_others:
            return self
        return Deliveries(without_repeats(self.recipients + own), self.under_way)


def without_repeats(recipients: tuple[Recipient, ...]) -> tuple[Recipient, ...]:
    """Keep the first recipient for each subscriber. Two that the store could not tell apart are a mistake."""
    kept: dict[str, Recipient] = {}
    for recipient in recipients:
        if any(recipient.subscriber is other.subscriber for other in kept.values()):
            continue
        if kept.setdefault(recipient.kind, recipient) is not recipient:
            raise ConfigError(f"Two durable subscribers are named {recipient.subscriber.name!r}. Rename one.")
    return tuple(kept.values())
