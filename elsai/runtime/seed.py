"""What a session gives its log before anything else: labels, and a first history."""

from typing import NamedTuple

from elsai.core.events import Event, HistoryReplacedEvent, LabelledEvent
from elsai.core.frozen import FrozenDict
from elsai.core.labels import NO_LABELS, freeze_labels, require_same_labels
from elsai.core.messages import LoggedMessage
from elsai.core.state import State


class Seed(NamedTuple):
    """`messages` go only into a new log. `labels` and `default_labels` go into any that lacks them.

    A log that has another value for one of `labels` is refused. For a default, it keeps its own.
    """

    messages: tuple[LoggedMessage, ...]
    labels: FrozenDict
    default_labels: FrozenDict = NO_LABELS

    def under(self, labels: FrozenDict) -> "Seed":
        """Give a seed that has these labels too, in place of its own with the same keys."""
        return self._replace(labels=FrozenDict(self.labels | labels)) if labels else self

    def require_fit(self, state: State) -> None:
        """Raise `ConfigError` if the log has other labels."""
        require_same_labels(self.labels, state.labels, state.session_id)

    def labels_once_seeded(self, state: State) -> FrozenDict:
        """Give the labels that a log has, with those that it is yet to get. Refuse one that has others."""
        if self.labels.items() <= state.labels.items() and self.default_labels.keys() <= state.labels.keys():
            return state.labels
        self.require_fit(state)
        return freeze_labels(self.default_labels | state.labels | self.labels)

    def events_for(self, state: State) -> list[Event]:
        """Give the events that a log has yet to get."""
        events: list[Event] = []
        if not (self.labels or self.default_labels or self.messages):
            return events
        labels = self.labels_once_seeded(state)
        to_fix = (self.labels.keys() - state.fixed_labels.keys()) | (labels.keys() - state.labels.keys())
        if new := {key: value for key, value in labels.items() if key in to_fix}:
            events.append(LabelledEvent(labels=FrozenDict(new)))
        if self.messages and not state.seq:
            events.append(HistoryReplacedEvent(messages=self.messages))
        return events
