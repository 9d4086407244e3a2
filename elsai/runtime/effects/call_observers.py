"""What tracing needs of a live run, beyond its events.

A span must be current while a tool runs, for the tool's own spans to fall under it. And a subscriber that
joins a stored log has not seen the history that a model is sent. Nor does any event say that a run has
gone to sleep. Observers can change nothing in a run.
"""

from typing import Protocol

from elsai.core.loop.batch import ToolCall
from elsai.core.state import State


class CallObserver(Protocol):
    """Is told of every call in this process, after subscribers have had the event that announces it."""

    def before_model_call(self, state: State) -> None:
        """Look at the state in which a model is about to be called."""

    def in_tool_task(self, state: State, call: ToolCall) -> None:
        """Set context variables in the task that is about to run a call, and that ends with it."""

    def on_pause(self, state: State) -> None:
        """Hear that a run has returned, and left its log waiting in this state."""


CALL_OBSERVERS: list[CallObserver] = []
