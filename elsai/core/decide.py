"""What happens next: an event to append, or an effect for the runner to perform.

`decide` reads only the state and the policy, and gives one step at a time. So it cannot tell a live
run from one that was resumed or forked, and every path ends in one `AfterInvocationEvent`.
"""

from elsai.core import events as e
from elsai.core.decide_tools import executing_tools
from elsai.core.frozen import View
from elsai.core.limits import limit_reached
from elsai.core.machine import AWAITING_MODEL, EXECUTING_TOOLS, TRIMMING
from elsai.core.messages import text_message, text_of, tool_uses
from elsai.core.model import Failure, Settings
from elsai.core.retry import may_retry
from elsai.core.state import Run, State
from elsai.core.steps import CallModel, PlanRetry, Policy, Sleep, Step
from elsai.core.trim import TrimPlan, TrimReason, TrimRequest, check_plan
from elsai.errors import ConfigError

MAX_CORRECTIONS = 2
MAX_OVERFLOWS = 32  # the built-in managers need far fewer rounds; this ends one that makes no progress

_CALL_MODEL = CallModel()


def decide(state: State, policy: Policy) -> Step:
    if state.phase is AWAITING_MODEL:
        return _awaiting_model(state, policy)
    if state.phase is EXECUTING_TOOLS:
        return executing_tools(state, policy)
    if state.phase is TRIMMING:
        return _trimming(state, policy)
    return _retrying(state.run)


def _awaiting_model(state: State, policy: Policy) -> Step:
    run = state.run
    if run.inbox:
        return e.MessageAddedEvent(message=run.inbox[0])
    if state.unanswered:
        return e.BeforeToolsEvent()
    if run.model_call is not None:
        return _model_call(run)

    ending = _ending(state, policy)
    if isinstance(ending, e.AfterInvocationEvent):
        return e.BeforeTrimEvent(reason="end") if not run.trimmed and _plan(state, policy, "end") else ending
    if ending is not None:
        return ending
    if run.overflow is not None:
        return e.BeforeTrimEvent(reason="overflow")
    if not run.trimmed and _plan(state, policy, "before_call"):
        return e.BeforeTrimEvent(reason="before_call")
    settings = policy.settings
    unchanged = settings is state.settings or settings == state.settings
    return e.BeforeModelCallEvent(attempt=run.failures + 1, settings=None if unchanged else settings)


def _ending(state: State, policy: Policy) -> Step | None:
    """The end of the invocation, or the step that averts it. `None` means that the model is next."""
    run = state.run
    if run.error is not None or run.cancelled:
        return _broken_off(run)
    if run.stop_reason is not None:
        return _answered(run, run.stop_reason, policy)
    if run.failure is not None:
        return _retry_or_fail(run.failure, run.failures, policy)
    if run.overflow is not None and (run.overflows >= MAX_OVERFLOWS or not _plan(state, policy, "overflow")):
        return _failed(run.overflow)
    if run.opening.limits and (reason := limit_reached(run.opening.limits, run.tally)):
        return e.AfterInvocationEvent(stop_reason=reason)
    return None


def _answered(run: Run, stop_reason: str, policy: Policy) -> Step:
    if policy.check_output is None or stop_reason not in ("end_turn", "stop_sequence"):
        return e.AfterInvocationEvent(stop_reason=stop_reason)
    try:
        output = policy.check_output(
            text_of(run.message) if run.message and not tool_uses(run.message) else ""
        )
    except ValueError as fault:
        if run.corrections >= MAX_CORRECTIONS:
            return _failed(Failure("OutputError", f"The model gave no valid output in three tries: {fault}"))
        feedback = f"That answer is not valid: {fault}\nAnswer again, with only JSON that fits the schema."
        return e.MessageAddedEvent(message=text_message("user", feedback))
    return e.AfterInvocationEvent(stop_reason=stop_reason, output=output)


def _trimming(state: State, policy: Policy) -> Step:
    run = state.run
    if run.model_call is not None:
        return _model_call(run)
    if run.summary is not None and run.summary_plan is not None:
        summary = text_message("user", f"Summary of the earlier conversation:\n\n{run.summary}")
        return e.AfterTrimEvent(plan=run.summary_plan, summary=summary)

    plan = _plan(state, policy, run.trim)
    if plan is not None and plan.summary_prompt is None:
        return e.AfterTrimEvent(plan=plan)
    if run.error is not None or run.cancelled:
        return _broken_off(run)
    if run.failure is not None and (plan is None or run.failure.kind != "overflow"):
        return _retry_or_fail(run.failure, run.summary_failures, policy)
    if plan is None:  # resumed under a manager that sees nothing to cut
        return e.AfterTrimEvent(plan=TrimPlan())
    if run.failure is not None and plan == run.summary_plan:  # it would only overflow again
        return _failed(run.failure)
    settings = Settings(policy.summary_model, plan.summary_prompt)
    return e.BeforeModelCallEvent(attempt=run.summary_failures + 1, settings=settings, summary=plan)


def _retrying(run: Run) -> Step:
    if run.error is not None or run.cancelled:
        return _broken_off(run)
    return e.AfterRetryEvent() if run.wake is None else Sleep(run.wake)


def _plan(state: State, policy: Policy, reason: TrimReason) -> TrimPlan | None:
    if policy.manager is None or not state.messages:
        return None
    run = state.run
    request = TrimRequest(View(state.messages), run.prompt, reason, state.input_tokens, run.too_many)
    plan = policy.manager.plan(request)
    if plan is None:
        return None
    try:
        if not isinstance(plan, TrimPlan):
            raise ConfigError(f"it is a {type(plan).__name__}, not a TrimPlan")
        check_plan(plan, state.messages)
    except ConfigError as error:
        raise ConfigError(f"{type(policy.manager).__name__} gave an invalid plan: {error}.") from None
    useless = not (plan.drop or plan.shorten) or (reason == "end" and plan.summary_prompt is not None)
    return None if useless else plan


def _model_call(run: Run) -> Step:
    return e.AfterModelCallEvent(stop_reason="cancelled") if run.cancelled else _CALL_MODEL


def _retry_or_fail(failure: Failure, failures: int, policy: Policy) -> Step:
    if policy.retry is not None and may_retry(policy.retry, failure, failures):
        return PlanRetry(policy.retry, failure, failures)
    return _failed(failure)


def _broken_off(run: Run) -> Step:
    return e.AfterInvocationEvent(stop_reason="cancelled") if run.error is None else _failed(run.error)


def _failed(failure: Failure) -> Step:
    return e.AfterInvocationEvent(stop_reason="error", error=failure)
