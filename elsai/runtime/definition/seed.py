"""What a session gives its log before anything else: labels, and a first history."""

from msgspec import Struct
from msgspec.structs import replace

from elsai.core.data.frozen import FrozenDict
from elsai.core.data.labels import NO_LABELS, freeze_labels, require_begun_with, without
from elsai.core.data.messages import LoggedMessage
from elsai.core.events import Event, HistoryReplacedEvent, LabelledEvent
from elsai.core.state import State
from elsai.stores.contract import Head

_INHERITED = "inherited"  # as an event's `id`, which is what lets its labels change


class Seed(Struct, frozen=True):
    """All of it goes only into a new log.

    A log that was not begun with `labels` is refused. `default_labels` are the agent's, and any log will do.
    `changeable_labels` are those that a caller's log, or the one that a trial repeats, has got from `label`.
    """

    messages: tuple[LoggedMessage, ...]
    labels: FrozenDict
    default_labels: FrozenDict = NO_LABELS
    changeable_labels: FrozenDict = NO_LABELS

    def under(self, labels: FrozenDict) -> "Seed":
        """Give a seed that has these labels too, in place of its own with the same keys."""
        return replace(self, labels=FrozenDict(self.labels | labels)) if labels else self

    def with_changeable(self, labels: FrozenDict) -> "Seed":
        """Give a seed that has these too, as labels that may change. They take the place of defaults."""
        if not labels:
            return self
        return replace(self, default_labels=without(self.default_labels, labels), changeable_labels=labels)

    def require_fit(self, state: State) -> None:
        """Raise `ConfigError` if the log exists, and was not begun with these labels."""
        if state.seq:
            require_begun_with(self.labels, state.fixed_labels, state.session_id)

    def for_log(self, head: Head) -> "Seed":
        """Give the seed of a log that may have only orders so far, whose first has fixed its labels."""
        if head.seq or not head.exists:
            return self
        require_begun_with(self.labels, head.labels, head.session_id)
        return self.under(FrozenDict(head.labels))

    def fixed_labels_once_seeded(self, state: State) -> FrozenDict:
        """Give those that a log has for good, or that a new one is to get. Refuse one that has others."""
        self.require_fit(state)
        if state.seq or not (self.labels or self.default_labels):
            return state.fixed_labels
        return freeze_labels(self.default_labels | self.labels)

    def labels_once_seeded(self, state: State) -> FrozenDict:
        """Give the same, with those that may change."""
        fixed = self.fixed_labels_once_seeded(state)
        if state.seq:
            return state.labels
        return freeze_labels(self.changeable_labels | fixed) if self.changeable_labels else fixed

    def events_for(self, state: State) -> list[Event]:
        """Give the events that a new log begins with, and none for any other."""
        fixed = self.fixed_labels_once_seeded(state)
        if state.seq:
            return []
        events: list[Event] = []
        if fixed:
            defaults = tuple(key for key in fixed if key not in self.labels)
            events.append(LabelledEvent(labels=fixed, defaults=defaults))
        if changeable := without(self.changeable_labels, fixed):
            events.append(LabelledEvent(labels=changeable, id=_INHERITED))
        if self.messages:
            events.append(HistoryReplacedEvent(messages=self.messages))
        return events
