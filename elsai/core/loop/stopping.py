"""Stopping: the one rule for what a request to stop does to a run.

A request comes from outside, at any moment, and is not in the log. The runtime only carries it here, and
then does what `stop_action` says.
"""

from enum import Enum, IntEnum, auto

from elsai.core.state import State


class StopRequest(IntEnum):
    """What has been asked of a run, from the weakest to the strongest. A stronger one replaces a weaker."""

    NONE = 0
    SUSPEND = 1  # `agent.suspend()`
    CALLER_GONE = 2  # Ctrl-C, a cancelled task, or a stream that was closed early
    CANCEL = 3  # `agent.cancel()`, from any process


class StopAction(Enum):
    """What a run does about a request."""

    CONTINUE = auto()
    SUSPEND = auto()  # let running tools and hooks finish, begin nothing new, and leave the log unfinished
    LEAVE_PAUSED = auto()  # give up on running tools, and leave the open questions and waits
    CANCEL = auto()  # give up on everything, and end the invocation


def stop_action(request: StopRequest, state: State) -> StopAction:
    """Say what a run in this state does about the request."""
    if request is StopRequest.NONE:
        return StopAction.CONTINUE
    if state.ending.cancelled or request >= weakest_request_that_cancels(state):
        return StopAction.CANCEL
    if request is StopRequest.SUSPEND:
        return StopAction.SUSPEND
    return StopAction.LEAVE_PAUSED


def weakest_request_that_cancels(state: State) -> StopRequest:
    """Give the least that it takes to cancel the run.

    A caller who goes away cancels it, unless a call waits for a person, a time or a signal. Leaving is what a
    caller does on seeing that, and the call must still be there when its wait is over.
    """
    return StopRequest.CANCEL if state.batch.has_questions_or_sleepers else StopRequest.CALLER_GONE
