"""Trimming: the history is cut according to a conversation manager's plan.

A plan that only drops or shortens is applied at once. One that asks for a summary takes a model call
first, which can fail and be retried like any other. The plan is logged, so a replay needs no manager.
"""

from collections.abc import Mapping
from types import MappingProxyType

from msgspec import Struct, field

from elsai.core import events as e
from elsai.core.data.frozen import View
from elsai.core.data.messages import is_prompt, text_message, text_of
from elsai.core.data.model import INCOMPLETE, Failure, Settings
from elsai.core.data.policy import Policy
from elsai.core.data.revision import FIRST_REVISION
from elsai.core.data.trim import (
    TrimPlan,
    TrimReason,
    TrimRequest,
    apply_plan,
    check_plan,
    dropped,
    index_after,
    loggable_plan,
    sparing,
)
from elsai.core.effects import Step
from elsai.core.loop.common import end_broken_off, end_with_failure, finish_model_call
from elsai.core.loop.retry import RetryState, retry_or_fail
from elsai.errors import ConfigError

_NONE_SENT: Mapping[int, int] = MappingProxyType({})


class SummaryProgress(Struct, gc=False):
    """The summary that a trim is waiting for."""

    plan: TrimPlan | None = None
    text: str | None = None
    failed_attempts: int = 0
    too_many: int | None = None
    """A number of messages that was itself too long to be summarised."""


class TrimProgress(Struct, gc=False):
    """The trims of the latest invocation."""

    reason: TrimReason = "before_call"
    done_since_last_message: bool = False
    overflow: Failure | None = None
    """The model's complaint that the request is too long, while no trim has answered it."""
    overflow_rounds: int = 0
    """Trims for an overflow since the last reply."""
    summary: SummaryProgress = field(default_factory=SummaryProgress)


class TrimState(RetryState):
    """The state, as far as trimming needs it."""

    trim: TrimProgress = field(default_factory=TrimProgress)


# Evolve


def on_before_trim(state: TrimState, event: e.BeforeTrimEvent) -> None:
    """Begin a trim."""
    state.require_results()
    if state.current.model_call is not None:
        raise ValueError("a model call is open")
    state.trim.reason = event.reason


def on_summary_requested(state: TrimState, plan: TrimPlan) -> None:
    """Remember the plan whose summary a model is about to write."""
    check_plan(plan, state.messages)
    state.trim.summary.plan = plan


def on_summary_ended(state: TrimState, event: e.AfterModelCallEvent) -> None:
    """Keep the summary that a model wrote, or the reason why there is none."""
    summary = state.trim.summary
    if event.error is not None:
        state.retry.last_failure = event.error
        if event.error.kind == "overflow" and summary.plan is not None:
            summary.too_many = len(dropped(summary.plan, state.messages))
        else:
            summary.failed_attempts += 1
        return
    if event.stop_reason == "cancelled":
        return

    text = text_of(event.message).strip() if event.message else ""
    is_whole = event.stop_reason not in INCOMPLETE
    if text and is_whole:
        summary.text = text
    else:
        advice = " Raise its max_tokens." if event.stop_reason == "max_tokens" else ""
        message = f"The model gave no whole summary ({event.stop_reason}).{advice}"
        state.retry.last_failure = Failure("ModelError", message)


def on_after_trim(state: TrimState, event: e.AfterTrimEvent) -> None:
    """Cut the history."""
    plan = event.plan
    check_plan(plan, state.messages)
    if (event.summary is None) != (plan.summary_prompt is None):
        raise ValueError("it has a summary that its plan does not ask for, or lacks one")
    if event.summary is not None and not is_prompt(event.summary):
        raise ValueError("a summary must be a user message")

    state.messages = apply_plan(plan, state.messages, event.summary)
    state.current.prompt_index = index_after(plan, state.current.prompt_index)
    state.shown.follow_trim(plan)
    state.input_tokens = 0
    state.drop_cursor()

    trim = state.trim
    trim.done_since_last_message = True
    trim.summary = SummaryProgress()
    if trim.reason != "end":  # the last trim must not hide the failure that ends the invocation
        state.retry.last_failure = None
    if trim.reason == "overflow":
        trim.overflow = None
        trim.overflow_rounds += 1


# Decide


def decide(state: TrimState, policy: Policy) -> Step:
    """Apply the manager's plan, once it has the summary that it may need."""
    summary = state.trim.summary
    if state.current.model_call is not None:
        return finish_model_call(state)
    if summary.text is not None and summary.plan is not None:
        message = text_message("user", f"Summary of the earlier conversation:\n\n{summary.text}")
        return e.AfterTrimEvent(plan=summary.plan, summary=message)

    plan = plan_for(state, policy, state.trim.reason)
    if plan is not None and plan.summary_prompt is None:
        return e.AfterTrimEvent(plan=plan)
    if state.ending.is_broken_off:
        return end_broken_off(state)

    failure = state.retry.last_failure
    if failure is not None:
        if plan is None or failure.kind != "overflow":
            return retry_or_fail(failure, summary.failed_attempts, policy)
        if plan == summary.plan:  # it would only overflow again
            return end_with_failure(failure)
    if plan is None:  # resumed under a manager that sees nothing to cut
        return e.AfterTrimEvent(plan=TrimPlan())
    settings = Settings(policy.summary_model, plan.summary_prompt)
    return e.BeforeModelCallEvent(attempt=summary.failed_attempts + 1, settings=settings, summary=plan)


def plan_for(state: TrimState, policy: Policy, reason: TrimReason) -> TrimPlan | None:
    """Ask the conversation manager what it would cut now. A plan that breaks the history is an error."""
    if policy.manager is None or not state.messages:
        return None
    keeps_sent = bool(state.shown.sent) and state.current.revision != FIRST_REVISION
    request = TrimRequest(
        View(state.messages),
        state.current.prompt_index,
        reason,
        state.input_tokens,
        state.trim.summary.too_many,
        View(state.shown.not_prompts),
        MappingProxyType(state.shown.sent) if keeps_sent else _NONE_SENT,
    )
    given = policy.manager.plan(request)
    if given is None:
        return None
    try:
        plan = loggable_plan(given)
        check_plan(plan, state.messages)
    except ConfigError as error:
        raise ConfigError(f"{type(policy.manager).__name__} gave an invalid plan: {error}.") from None
    if keeps_sent:
        plan = sparing(plan, state.shown.sent_to_keep(plan))

    cuts_nothing = not (plan.drop or plan.shorten)
    would_delay_the_answer = reason == "end" and plan.summary_prompt is not None
    return None if cuts_nothing or would_delay_the_answer else plan
