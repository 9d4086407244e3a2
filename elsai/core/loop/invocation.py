"""The fold, for the events that belong to no one phase: an invocation's two ends, and the asides."""

from collections import deque
from collections.abc import Sequence

import msgspec

from elsai.core import events as e
from elsai.core.data.frozen import FrozenDict, freeze
from elsai.core.data.labels import relabelled
from elsai.core.data.messages import Message, check_history, check_input, last_prompt
from elsai.core.data.model import ANSWERED
from elsai.core.loop import standing
from elsai.core.loop.batch import Batch
from elsai.core.loop.common import Ending, Invocation, MembersLimits, can_be_retried, count_spending
from elsai.core.loop.handoff import switch_to
from elsai.core.loop.model import ModelProgress
from elsai.core.loop.retry import RetryProgress
from elsai.core.loop.shown import Shown
from elsai.core.loop.steps import WorkflowProgress
from elsai.core.loop.tools import inherit, inherit_calls, lose_started_calls
from elsai.core.loop.trim import TrimProgress
from elsai.core.machine import DONE
from elsai.core.state import State


def on_before_invocation(state: State, event: e.BeforeInvocationEvent) -> None:
    """Check an invocation's input, and begin it."""
    check_history(event.messages, continues=True, shapes=False)
    if not (event.workflow and event.goes_on):  # which has its input already
        check_something_to_answer(state, event.messages)
    _begin_invocation(state, event)


def check_something_to_answer(state: State, messages: Sequence[Message]) -> None:
    """Refuse an input that leaves the model nothing to answer. A queued message will do."""
    if messages or not state.queue:
        check_input(state.messages, messages)


def _begin_invocation(state: State, event: e.BeforeInvocationEvent) -> None:
    """Close the account of the last invocation, and start every phase's progress afresh."""
    state.past_totals.add(state.current.tally)
    state.current = Invocation(
        event,
        pending_messages=deque(event.messages),
        prompt_index=state.current.prompt_index if event.goes_on else last_prompt(state.messages),
        limits=event.limits,
        default_turns=None if event.lifts_turns or "turns" in event.limits else event.default_turns,
        member=MembersLimits(event.active_limits, event.active_lifts_turns),
        running_since=event.time,
        active_guarded=event.active_guarded,
        revision=event.revision,
        guards=event.guards,
        without_hooks=event.without_hooks,
        subscribers=event.subscribers,
        signals=state.current.signals if event.goes_on else {},
    )
    has_answered_since_the_rewind = state.rewind_note is None and state.ending.stop_reason in ANSWERED
    if state.recorded and has_answered_since_the_rewind:
        state.recorded = {}
    state.note_guarded(event.guarded + event.active_guarded, event.seq)
    if event.active != state.active:
        switch_to(state, event.active)
    if not event.workflow:
        state.workflow = None
    elif event.goes_on and state.workflow is not None:
        state.workflow.begin_retry(event.seq)
        if event.workflow_code is not None:
            state.workflow.take_over(event.workflow_code)
    else:
        state.workflow = WorkflowProgress(len(state.messages), code=event.workflow_code)
    state.ending = Ending()
    state.model = ModelProgress()
    state.batch = Batch()
    state.trim = TrimProgress()
    state.retry = RetryProgress()


def on_after_invocation(state: State, event: e.AfterInvocationEvent) -> None:
    """Keep how the invocation ended."""
    state.require_results()
    if event.output is not None:
        freeze(msgspec.json.decode(event.output))  # so that reading the result cannot fail
    state.current.model_call = None  # a sub-agent's, announced just before a shared limit was used up
    state.ending.stop_reason = event.stop_reason
    state.ending.error = event.error
    state.ending.output = event.output
    count_spending(state.current.tally, event)
    state.current.open_spending.take(event)
    if state.workflow is not None:
        was_stopped_midway = event.stop_reason == "stopped" and state.workflow.input is not None
        if not (was_stopped_midway or can_be_retried(event.stop_reason)):  # a caller may retry the first too
            state.workflow = None

    has_overflowed = event.error is not None and event.error.kind == "overflow"
    if has_overflowed:
        state.shown.kept.clear()  # no trim can cut these, so they would fail every later invocation too
        state.shown.let_go_of_unseen()
    was_turned_away = state.model.reply is None and (has_overflowed or event.stop_reason == "stopped")
    if was_turned_away and state.current.has_own_prompt:
        state.shown.not_prompts.append(state.current.prompt_index)  # or `keep_first` would pin it for ever


def on_cancel_requested(state: State, event: e.CancelRequestedEvent) -> None:
    """Have `decide` close the invocation."""
    state.ending.cancelled = True
    state.ending.out_of_time = event.out_of_time


def on_resumed(state: State, event: e.ResumedEvent) -> None:
    """Go on under the guards and defaults of the run that has taken the invocation up."""
    current = state.current
    current.revision = event.revision
    current.guards += event.guards
    current.without_hooks += event.without_hooks
    current.subscribers += event.subscribers
    current.tally.charge(event.estimate or 0)
    if state.workflow is not None and event.workflow_code is not None:
        state.workflow.take_over(event.workflow_code)
    _begin_another_run(state, event)


def _begin_another_run(state: State, event: e.Event) -> None:
    """Write off whatever was in flight, since it belonged to a run that is gone."""
    if state.current.model_call is not None:
        state.current.model_call = None
        state.awaiting_verdict = None
    current = state.current
    current.resumed_at.append(event.time)
    current.seconds_before = current.seconds_at(current.stepped_at)
    current.running_since = event.time
    current.stepped_at = event.time
    lose_started_calls(state)


def on_forked(state: State, event: e.ForkedEvent) -> None:
    """Go on as after a crash, but without the source's cancel, backoff, or answers yet to be used."""
    standing.drop_all(state)
    state.is_a_fork = True
    state.current.forked_at = event.seq
    state.current.guards = event.guards
    state.current.without_hooks = ()
    state.current.subscribers = ()
    if event.new_prompt:
        state.current.has_settings = False
    if state.workflow is not None:
        state.workflow.take_over(event.workflow_code)
        for call in state.workflow.resumable(state.batch):
            inherit(call)
    if state.phase is DONE:
        return
    _begin_another_run(state, event)
    inherit_calls(state)
    state.ending.cancelled = False
    state.ending.out_of_time = False
    state.retry.retry_at = None

    reply = state.model.reply
    if reply is not None and reply.stop_reason == "cancelled":
        # The model is asked again, unless it is too late for that.
        partial_text_is_in_history = state.messages[-1]["role"] == "assistant"
        state.ending.cancelled = partial_text_is_in_history
        state.current.pending_messages.clear()
        state.awaiting_verdict = None


def on_history_replaced(state: State, event: e.HistoryReplacedEvent) -> None:
    """Swap the whole history."""
    check_history(event.messages, shapes=False)
    messages = list(event.messages)
    held_by_server = slice(state.cursor_covers)
    if messages[held_by_server] != state.messages[held_by_server]:
        state.drop_cursor()
    state.messages = messages
    state.current.prompt_index = last_prompt(messages)
    state.shown = Shown(added_prompts=state.shown.added_prompts, replaced_at=event.seq)
    state.input_tokens = 0


def on_state_changed(state: State, event: e.StateChangedEvent) -> None:
    """Set and delete keys of `agent.state`."""
    state.user_state.update(event.changes)
    for key in event.deleted:
        state.user_state.pop(key, None)


def on_files_changed(state: State, event: e.FilesChangedEvent) -> None:
    """Keep how a workspace stands."""
    latest = state.workspaces.get(event.workspace)
    if event.previous != (None if latest is None else latest.tree):
        raise ValueError("it does not follow the workspace's last snapshot")
    state.workspaces[event.workspace] = event


def on_labelled(state: State, event: e.LabelledEvent) -> None:
    """Add, change and remove labels."""
    if not all(isinstance(value, str) for value in event.labels.values()):
        raise ValueError("a label must be text")
    if any(state.fixed_labels.get(key, value) != value for key, value in event.labels.items()):
        raise ValueError("it changes a label that is fixed")
    if any(key in state.fixed_labels or event.id is None for key in event.removed):
        raise ValueError("it removes a label that is fixed")
    state.labels = FrozenDict(relabelled(state.labels, event.labels, event.removed))
    if event.id is None:
        state.fixed_labels = FrozenDict(state.fixed_labels | event.labels)
        state.fixed_by += (event,)
