"""What a session gives its log before anything else: labels, and a first history."""

from typing import NamedTuple

from elsai.core.events import Event, HistoryReplacedEvent, LabelledEvent
from elsai.core.frozen import FrozenDict
from elsai.core.labels import freeze_labels, require_same_labels
from elsai.core.messages import LoggedMessage
from elsai.core.state import State


class Seed(NamedTuple):
    """`messages` go only into a new log. `labels` go into any that lacks them."""

    messages: tuple[LoggedMessage, ...]
    labels: FrozenDict

    def under(self, labels: FrozenDict) -> "Seed":
        """Give a seed that has these labels too, in place of its own with the same keys."""
        return Seed(self.messages, FrozenDict(self.labels | labels)) if labels else self

    def labels_of(self, state: State) -> FrozenDict:
        """Give the labels that a log has once it is seeded. Raise `ConfigError` if it has others."""
        if self.labels.items() <= state.labels.items():
            return state.labels
        require_same_labels(self.labels, state.labels, state.session_id)
        return freeze_labels(state.labels | self.labels)

    def events_for(self, state: State) -> list[Event]:
        """Give the events that a log has yet to get."""
        events: list[Event] = []
        if new := {key: value for key, value in self.labels_of(state).items() if key not in state.labels}:
            events.append(LabelledEvent(labels=FrozenDict(new)))
        if self.messages and not state.seq:
            events.append(HistoryReplacedEvent(messages=self.messages))
        return events
