"""`decide` and the rule for stopping: given these events, this is the next step. No agent runs here."""

from datetime import UTC, datetime, timedelta

import attrs
import pytest
from msgspec.structs import replace

from elsai.core import events as e
from elsai.core.data.frozen import freeze
from elsai.core.data.header import Phase
from elsai.core.data.messages import text_message
from elsai.core.data.model import Failure, Settings
from elsai.core.data.policy import Policy, ToolRules
from elsai.core.data.retry import ModelRetryStrategy
from elsai.core.data.trim import TrimPlan
from elsai.core.data.verdicts import Ask, Deny, Replace, Respond, Retry, Ruling, Stop
from elsai.core.decide import decide
from elsai.core.effects import AwaitCalls, CallModel, CheckCall, Pause, PlanRetry, StartCall
from elsai.core.evolve import evolve
from elsai.core.loop.batch import MAX_RERUNS, STAGE_TABLE, Stage
from elsai.core.loop.stopping import StopAction, StopRequest, stop_action
from elsai.core.loop.waiting import due_at, timer_event
from elsai.core.machine import next_phase
from elsai.core.state import State
from elsai.errors import LogFormatError

NOW = datetime(2026, 1, 1, tzinfo=UTC)
SETTINGS = Settings("model", "Work.")
STRATEGY = ModelRetryStrategy(max_attempts=2, max_delay=60)
POLICY = Policy(settings=SETTINGS, summary_model="writer", tools={"pay": ToolRules()}, retry=STRATEGY)

PROMPT = text_message("user", "Go.")
ANSWER = text_message("assistant", "Done.")
THROTTLED = Failure("ModelThrottledError", "Busy.", "throttled")
OVERFLOW = Failure("ContextOverflowError", "Too long.", "overflow")
FATAL = Failure("ModelError", "No.")

CANCEL = e.CancelRequestedEvent()
RESUMED = e.ResumedEvent()
FORKED = e.ForkedEvent(source="other")
ENDS_CANCELLED = e.AfterInvocationEvent(stop_reason="cancelled")


def state_after(events):
    """Give each event the header that a log would, and fold it. A verdict is on the event before it."""
    state = State()
    for event in events:
        kind = type(event)
        if kind is e.VerdictEvent:
            event = attrs.evolve(event, subject=state.seq)
        phase = next_phase(state.phase, kind) or state.phase
        invocation = state.invocation + (kind is e.BeforeInvocationEvent)
        header = {"seq": state.seq + 1, "time": NOW, "phase": phase, "invocation": invocation}
        evolve(state, attrs.evolve(event, **header))
    return state


def step_after(*events, **changes):
    """The next step, under POLICY with these changes. Deciding it must leave the state as it was."""
    state = state_after(events)
    step = decide(state, replace(POLICY, **changes))
    assert state == state_after(events)
    return step


def prompted(**options):
    return [e.BeforeInvocationEvent(messages=(PROMPT,), **options), added(PROMPT)]


def added(message):
    return e.MessageAddedEvent(message=message)


def replied(message, stop_reason="end_turn"):
    return e.AfterModelCallEvent(stop_reason=stop_reason, message=message)


def failed(failure):
    return e.AfterModelCallEvent(stop_reason="error", error=failure)


def ruled(*verdicts):
    return e.VerdictEvent(subject=0, rulings=tuple(Ruling("hook", verdict) for verdict in verdicts))


def ends_with(failure):
    return e.AfterInvocationEvent(stop_reason="error", error=failure)


HOOK_FAILED = e.VerdictEvent(subject=0, failed_hook="hook", error=FATAL)
FIRST_CALL = e.BeforeModelCallEvent(settings=SETTINGS)
CALLING = [*prompted(), FIRST_CALL]
ANSWERED = [*CALLING, replied(ANSWER), added(ANSWER)]


# AwaitingModel


def test_the_prompt_joins_the_history_first():
    assert step_after(e.BeforeInvocationEvent(messages=(PROMPT,))) == added(PROMPT)


def test_the_first_model_call_is_announced_with_its_settings():
    assert step_after(*prompted()) == FIRST_CALL


def test_an_announced_model_call_is_made():
    assert step_after(*CALLING) == CallModel()


def test_a_model_call_lost_in_a_crash_is_announced_again_with_settings_only_if_they_changed():
    other = Settings("other")
    assert step_after(*CALLING, RESUMED) == e.BeforeModelCallEvent()
    assert step_after(*CALLING, RESUMED, settings=other) == e.BeforeModelCallEvent(settings=other)


def test_a_reply_joins_the_history_and_then_ends_the_invocation():
    assert step_after(*CALLING, replied(ANSWER)) == added(ANSWER)
    assert step_after(*ANSWERED) == e.AfterInvocationEvent(stop_reason="end_turn")


def test_the_model_is_called_again_after_a_paused_turn():
    assert step_after(*CALLING, replied(ANSWER, "pause_turn"), added(ANSWER)) == e.BeforeModelCallEvent()


def test_a_reply_with_calls_opens_a_batch():
    assert step_after(*CALLING, replied(calls(1), "tool_use"), added(calls(1))) == e.BeforeToolsEvent()


def test_a_reply_that_was_cut_short_opens_no_batch():
    step = step_after(*CALLING, replied(calls(1), "max_tokens"))
    assert step == e.AfterInvocationEvent(stop_reason="max_tokens")


@pytest.mark.parametrize(
    ("turns", "step"), [(1, e.AfterInvocationEvent(stop_reason="limit_turns")), (2, e.BeforeModelCallEvent())]
)
def test_a_limit_ends_the_invocation_in_place_of_the_next_model_call(turns, step):
    opening = prompted(limits=freeze({"turns": turns}))
    assert step_after(*opening, FIRST_CALL, replied(ANSWER, "pause_turn"), added(ANSWER)) == step


@pytest.mark.parametrize(
    ("verdict", "step"),
    [
        (ruled(), added(ANSWER)),
        (ruled(Replace(text_message("assistant", "Mine."))), added(text_message("assistant", "Mine."))),
        (ruled(Retry("Again.")), added(text_message("user", "Again."))),
        (ruled(Retry()), e.BeforeModelCallEvent()),
        (ruled(Stop("Enough.")), added(text_message("assistant", "Enough."))),
        (ruled(Retry("Again."), Stop()), e.AfterInvocationEvent(stop_reason="stopped")),
        (HOOK_FAILED, ends_with(FATAL)),
    ],
)
def test_a_verdict_on_a_reply_decides_what_takes_its_place(verdict, step):
    assert step_after(*CALLING, replied(ANSWER), verdict) == step


def test_a_valid_typed_answer_ends_the_invocation_with_its_output():
    step = step_after(*ANSWERED, check_output=lambda text: f'"{text}"')
    assert step == e.AfterInvocationEvent(stop_reason="end_turn", output='"Done."')


def test_an_invalid_typed_answer_is_sent_back_twice_and_then_fails():
    def refuse(text):
        raise ValueError("not a number")

    events = prompted(output_schema=freeze({"type": "integer"}))
    one_try = [FIRST_CALL, replied(ANSWER), added(ANSWER)]
    for _ in range(2):
        feedback = step_after(*events, *one_try, check_output=refuse)
        assert feedback.message["role"] == "user"
        assert "not a number" in feedback.message["content"][0]["text"]
        events += [*one_try, feedback]
    assert step_after(*events, *one_try, check_output=refuse).error.type == "OutputError"


# Retrying

WAITING_TO_RETRY = [*CALLING, failed(THROTTLED), e.BeforeRetryEvent(attempt=1, delay=5)]


def test_a_passing_fault_has_its_retry_planned():
    assert step_after(*CALLING, failed(THROTTLED)) == PlanRetry(STRATEGY, THROTTLED, failed_attempts=1)


@pytest.mark.parametrize(
    ("failure", "strategy"),
    [(FATAL, STRATEGY), (THROTTLED, None), (attrs.evolve(THROTTLED, retry_after=61), STRATEGY)],
    ids=["fatal", "retries are off", "too long a wait"],
)
def test_a_fault_that_may_not_be_retried_ends_the_invocation(failure, strategy):
    assert step_after(*CALLING, failed(failure), retry=strategy) == ends_with(failure)


@pytest.mark.parametrize("then", [[], [RESUMED]], ids=["in one run", "after a crash"])
def test_a_backoff_ends_at_its_logged_time(then):
    state = state_after([*WAITING_TO_RETRY, *then])
    assert decide(state, POLICY) == Pause()
    assert due_at(state) == NOW + timedelta(seconds=5)
    assert timer_event(state) == e.AfterRetryEvent()


def test_a_fork_does_not_wait_out_its_sources_backoff():
    assert step_after(*WAITING_TO_RETRY, FORKED) == e.AfterRetryEvent()


def test_attempts_are_numbered_and_the_last_failure_ends_the_invocation():
    waited = [*WAITING_TO_RETRY, e.AfterRetryEvent()]
    second = e.BeforeModelCallEvent(attempt=2)
    assert step_after(*waited) == second
    assert step_after(*waited, second, failed(THROTTLED)) == ends_with(THROTTLED)


# Trimming


@attrs.frozen
class Cuts:
    """A manager that has one plan, for one reason, as long as the old messages are there."""

    cut: TrimPlan
    reason: str = "before_call"

    def plan(self, request):
        return self.cut if request.reason == self.reason and request.messages[0] == OLD[0] else None


OLD = (text_message("user", "Old."), text_message("assistant", "Older."))
HISTORY = e.HistoryReplacedEvent(messages=OLD)
DROP = TrimPlan(drop=[(0, 2)])
SUMMARISE = TrimPlan(drop=[(0, 2)], summary_prompt="Sum up.")
TRIMMING = [HISTORY, *prompted(), e.BeforeTrimEvent(reason="before_call")]
SUMMARY_CALL = e.BeforeModelCallEvent(settings=Settings("writer", "Sum up."), summary=SUMMARISE)


@pytest.mark.parametrize(
    ("events", "reason", "afterwards"),
    [
        (prompted(), "before_call", FIRST_CALL),
        ([*CALLING, failed(OVERFLOW)], "overflow", e.BeforeModelCallEvent()),
        (ANSWERED, "end", e.AfterInvocationEvent(stop_reason="end_turn")),
    ],
)
def test_a_trim_is_begun_and_applied_and_the_loop_goes_on_where_it_was(events, reason, afterwards):
    manager = Cuts(DROP, reason)
    begun = e.BeforeTrimEvent(reason=reason)
    applied = e.AfterTrimEvent(plan=DROP)
    assert step_after(HISTORY, *events, manager=manager) == begun
    assert step_after(HISTORY, *events, begun, manager=manager) == applied
    assert step_after(HISTORY, *events, begun, applied, manager=manager) == afterwards


def test_a_manager_gets_one_chance_after_each_message():
    cut_nothing = e.AfterTrimEvent(plan=TrimPlan())
    assert step_after(*TRIMMING, cut_nothing, manager=Cuts(DROP)) == FIRST_CALL


def test_an_overflow_with_nothing_to_cut_ends_the_invocation():
    assert step_after(*CALLING, failed(OVERFLOW)) == ends_with(OVERFLOW)


def test_a_trim_resumed_without_its_manager_cuts_nothing():
    assert step_after(*TRIMMING, RESUMED) == e.AfterTrimEvent(plan=TrimPlan())


def test_a_summary_is_announced_and_written_and_then_takes_the_old_messages_place():
    manager = Cuts(SUMMARISE)
    written = replied(text_message("assistant", "The gist."))
    summary = text_message("user", "Summary of the earlier conversation:\n\nThe gist.")
    assert step_after(*TRIMMING, manager=manager) == SUMMARY_CALL
    assert step_after(*TRIMMING, SUMMARY_CALL, manager=manager) == CallModel()
    step = step_after(*TRIMMING, SUMMARY_CALL, written, manager=manager)
    assert step == e.AfterTrimEvent(plan=SUMMARISE, summary=summary)


@pytest.mark.parametrize(
    ("failure", "step"),
    [
        (THROTTLED, PlanRetry(STRATEGY, THROTTLED, failed_attempts=1)),
        (FATAL, ends_with(FATAL)),
        (OVERFLOW, ends_with(OVERFLOW)),  # since this manager has no smaller plan
    ],
)
def test_a_failed_summary_is_retried_only_if_it_may_pass(failure, step):
    assert step_after(*TRIMMING, SUMMARY_CALL, failed(failure), manager=Cuts(SUMMARISE)) == step


def test_an_answer_does_not_wait_for_a_summary():
    step = step_after(HISTORY, *ANSWERED, manager=Cuts(SUMMARISE, "end"))
    assert step == e.AfterInvocationEvent(stop_reason="end_turn")


# ExecutingTools: one call


def use(call=0, amount=1):
    return freeze({"toolUseId": f"id{call}", "name": "pay", "input": {"amount": amount}})


def result(call=0):
    return freeze({"toolUseId": f"id{call}", "status": "success", "content": [{"text": "Paid."}]})


def calls(count):
    return freeze({"role": "assistant", "content": [{"toolUse": use(call)} for call in range(count)]})


def batch_of(count):
    return [*CALLING, replied(calls(count), "tool_use"), added(calls(count)), e.BeforeToolsEvent()]


def checked(call=0, amount=1):
    return e.BeforeToolCallEvent(call=call, tool_use=use(call, amount))


def started(call=0):
    return e.ToolStartedEvent(call=call, tool_use=use(call), idempotency_key=f"key{call}")


def finished(call=0, outcome="ran"):
    return e.AfterToolCallEvent(call=call, tool_use=use(call), result=result(call), outcome=outcome)


def asked(call=0, question="q"):
    return e.InterruptEvent(call=call, tool_use=use(call), id=question)


def answered(answer, question="q"):
    return e.AnswerEvent(call=0, tool_use=use(), id=question, answer=answer)


def copied_wait(name):
    return e.WaitStartedEvent(call=0, tool_use=use(), id=name, signal="go", child="c", child_wait=name)


def pay(**rules):
    return {"pay": ToolRules(**rules)}


def assert_closes_with_an_error(step, outcome, words, call=0):
    assert isinstance(step, e.AfterToolCallEvent)
    assert (step.call, step.outcome, step.result["status"]) == (call, outcome, "error")
    assert words in step.result["content"][0]["text"]


AT = {
    Stage.NEW: batch_of(1),
    Stage.CHECKED: [*batch_of(1), checked()],
    Stage.WAITING: [*batch_of(1), checked(), asked()],
    Stage.STARTED: [*batch_of(1), checked(), started()],
    Stage.LOST: [*batch_of(1), checked(), started(), RESUMED],
    Stage.CLOSED: [*batch_of(1), checked(), started(), finished()],
}
OPEN_STAGES = [stage for stage in Stage if stage is not Stage.CLOSED]

# Written apart from STAGE_TABLE, so that a change to either shows. Any other move is refused.
MOVES = [
    (checked(), {Stage.NEW: Stage.CHECKED}),
    (started(), {Stage.CHECKED: Stage.STARTED, Stage.LOST: Stage.STARTED}),
    (asked(), dict.fromkeys([Stage.CHECKED, Stage.WAITING, Stage.STARTED, Stage.LOST], Stage.WAITING)),
    (answered(True), {Stage.WAITING: Stage.CHECKED}),
    (copied_wait("v"), dict.fromkeys([Stage.STARTED, Stage.WAITING], Stage.WAITING)),
    (e.WaitEndedEvent(call=0, tool_use=use(), id="w", by="signal"), {Stage.WAITING: Stage.CHECKED}),
    (e.SubAgentPausedEvent(call=0, tool_use=use(), child="c"), {Stage.STARTED: Stage.WAITING}),
    (
        e.SubAgentSuspendedEvent(call=0, tool_use=checked().tool_use, child="c"),
        {Stage.STARTED: Stage.STARTED},
    ),
    (RESUMED, {stage: stage for stage in Stage} | {Stage.STARTED: Stage.LOST}),
    (finished(), dict.fromkeys(OPEN_STAGES, Stage.CLOSED)),
]


@pytest.mark.parametrize("stage", Stage)
def test_a_call_moves_only_as_the_table_of_stages_says(stage):
    assert {type(event) for event, _ in MOVES} == set(STAGE_TABLE)
    before = [*AT[stage], copied_wait("w")] if stage is Stage.WAITING else AT[stage]
    assert state_after(before).batch.calls[0].stage is stage
    for event, targets in MOVES:
        if stage in targets:
            assert state_after([*before, event]).batch.calls[0].stage is targets[stage], event
        else:
            with pytest.raises(LogFormatError, match="call 0"):
                state_after([*before, event])


@pytest.mark.parametrize(
    ("stage", "step"),
    [
        (Stage.NEW, CheckCall(0)),
        (Stage.CHECKED, StartCall(0)),
        (Stage.WAITING, Pause()),
        (Stage.STARTED, AwaitCalls()),
        (Stage.CLOSED, e.AfterToolsEvent()),
    ],
)
def test_each_stage_of_a_call_has_its_next_step(stage, step):
    assert step_after(*AT[stage]) == step


def test_a_tool_that_needs_approval_is_asked_about_under_the_number_of_the_question():
    events = AT[Stage.CHECKED]
    assert step_after(*events, tools=pay(needs_approval=True)) == e.InterruptEvent(
        call=0, tool_use=use(), id=f"ask-{len(events) + 1}", kind="approval", reason="pay needs approval."
    )


@pytest.mark.parametrize("verdicts", [[Ask("Sure?")], [Ask("Sure?"), Respond(result())]])
def test_a_guards_question_is_asked_before_the_call_runs_or_is_responded_to(verdicts):
    step = step_after(*AT[Stage.CHECKED], ruled(*verdicts))
    assert (type(step), step.reason) == (e.InterruptEvent, "Sure?")


def test_a_guards_denial_closes_the_call_and_nobody_is_asked():
    step = step_after(*AT[Stage.CHECKED], ruled(Deny("No."), Ask("Sure?")), tools=pay(needs_approval=True))
    assert_closes_with_an_error(step, "denied", "No.")


def test_a_guards_response_closes_the_call_without_running_it():
    assert step_after(*AT[Stage.CHECKED], ruled(Respond(result()))) == finished(outcome="answered")


@pytest.mark.parametrize(
    ("answer", "step"),
    [
        (True, StartCall(0)),
        (Replace(freeze({"amount": 2})), CheckCall(0)),
        (Respond(result()), finished(outcome="answered")),
    ],
)
def test_an_answer_starts_the_call_or_has_it_checked_again_or_closes_it(answer, step):
    assert step_after(*AT[Stage.WAITING], answered(answer), tools=pay(needs_approval=True)) == step


@pytest.mark.parametrize(
    ("answer", "words"), [(False, "A person refused"), (Deny("Not today."), "Not today.")]
)
def test_a_refusal_closes_the_call_as_denied(answer, words):
    assert_closes_with_an_error(step_after(*AT[Stage.WAITING], answered(answer)), "denied", words)


def test_an_approval_holds_only_for_the_input_that_the_person_gave():
    edited = [*AT[Stage.WAITING], answered(Replace(freeze({"amount": 2}))), checked(amount=2)]
    tools = pay(needs_approval=True)
    assert step_after(*edited, tools=tools) == StartCall(0)
    step = step_after(*edited, ruled(Replace(freeze({"amount": 3}))), tools=tools)
    assert (type(step), step.tool_use) == (e.InterruptEvent, use(amount=3))


def test_a_call_waits_until_its_last_question_is_answered():
    one_left = [*AT[Stage.WAITING], asked(question="second"), answered(True)]
    assert step_after(*one_left) == Pause()
    assert step_after(*one_left, answered(True, "second")) == StartCall(0)


def test_an_approval_outlives_a_crash_but_not_a_fork():
    approved = [*AT[Stage.WAITING], answered(True)]
    assert step_after(*approved, RESUMED, tools=pay(needs_approval=True)) == StartCall(0)
    assert step_after(*approved, FORKED, tools=pay(needs_approval=True)) == Pause()


@pytest.mark.parametrize("tools", [pay(), {}], ids=["by default", "when the tool is gone"])
def test_a_lost_call_is_reported_and_not_run_again(tools):
    assert_closes_with_an_error(step_after(*AT[Stage.LOST], tools=tools), "unknown", "was interrupted")


def test_a_lost_call_is_asked_about_if_its_tool_says_so():
    tools = pay(on_crash="ask")
    question = step_after(*AT[Stage.LOST], tools=tools)
    assert (type(question), question.kind) == (e.InterruptEvent, "crash")
    assert step_after(*AT[Stage.LOST], question, answered(True, question.id), tools=tools) == StartCall(0)
    refused = step_after(*AT[Stage.LOST], question, answered(False, question.id), tools=tools)
    assert_closes_with_an_error(refused, "unknown", "Running it again was denied")


def test_a_lost_call_is_run_again_if_its_tool_says_so_until_it_is_out_of_reruns():
    lost_again = [started(), RESUMED]
    one_rerun_left = AT[Stage.LOST] + lost_again * (MAX_RERUNS - 1)
    none_left = one_rerun_left + lost_again
    assert step_after(*one_rerun_left, tools=pay(on_crash="rerun")) == StartCall(0)
    assert_closes_with_an_error(step_after(*none_left, tools=pay(on_crash="rerun")), "unknown", "interrupted")
    assert step_after(*none_left, tools=pay(on_crash="rerun", reruns_are_limited=False)) == StartCall(0)


# ExecutingTools: several calls

TWO_CHECKED = [*batch_of(2), checked(0), checked(1)]


def test_every_call_of_a_concurrent_batch_is_checked_before_any_starts():
    assert step_after(*batch_of(2), checked(0)) == CheckCall(1)
    assert step_after(*TWO_CHECKED) == StartCall(0)
    assert step_after(*TWO_CHECKED, started(0)) == StartCall(1)


def test_a_sequential_batch_finishes_one_call_before_it_checks_the_next():
    first = [*batch_of(2), checked(0)]
    assert step_after(*first, sequential=True) == StartCall(0)
    assert step_after(*first, asked(0), sequential=True) == Pause()
    assert step_after(*first, started(0), sequential=True) == AwaitCalls()
    assert step_after(*first, started(0), finished(0), sequential=True) == CheckCall(1)


def test_a_call_waits_for_room_under_max_concurrency():
    assert step_after(*TWO_CHECKED, started(0), max_concurrency=1) == AwaitCalls()
    assert step_after(*TWO_CHECKED, started(0), finished(0), max_concurrency=1) == StartCall(1)


def test_a_batch_pauses_only_when_nothing_but_questions_is_left():
    assert step_after(*TWO_CHECKED, asked(0)) == StartCall(1)
    assert step_after(*TWO_CHECKED, asked(0), started(1)) == AwaitCalls()
    assert step_after(*TWO_CHECKED, asked(0), started(1), finished(1)) == Pause()


def test_results_join_the_history_in_request_order():
    step = step_after(*TWO_CHECKED, started(0), started(1), finished(1), finished(0), e.AfterToolsEvent())
    assert step == added({"role": "user", "content": [{"toolResult": result(0)}, {"toolResult": result(1)}]})


def test_after_a_hook_fails_no_call_starts_and_running_ones_may_finish():
    events = [*TWO_CHECKED, started(0), HOOK_FAILED]
    skipped = step_after(*events)
    assert_closes_with_an_error(skipped, "skipped", "The run failed.", call=1)
    assert step_after(*events, skipped) == AwaitCalls()
    assert_closes_with_an_error(step_after(*events, skipped, CANCEL), "unknown", "The run failed.")


# Waiting

NEVER_DUE = {
    "in a model call": CALLING,
    "waiting for a person": AT[Stage.WAITING],
    "after a backoff": [*WAITING_TO_RETRY, e.AfterRetryEvent()],
    "forked in a backoff": [*WAITING_TO_RETRY, FORKED],
    "cancelled in a backoff": [*WAITING_TO_RETRY, CANCEL],
    "ended in a backoff": [*WAITING_TO_RETRY, e.AfterInvocationEvent(stop_reason="limit_cost")],
}


@pytest.mark.parametrize("where", NEVER_DUE)
def test_a_log_that_waits_for_no_moment_is_never_due(where):
    state = state_after(NEVER_DUE[where])
    assert due_at(state) is None


# Stopping

UNFINISHED = {
    "before a model call": prompted(),
    "in a model call": CALLING,
    "in a backoff": WAITING_TO_RETRY,
    "in a summary": [*TRIMMING, SUMMARY_CALL],
    **{f"with a call that is {stage.name}": events for stage, events in AT.items()},
}
WITHOUT_A_QUESTION = [name for name, events in UNFINISHED.items() if events is not AT[Stage.WAITING]]


def actions_after(*events):
    """What a run would do about each request to stop."""
    state = state_after(events)
    return {request: stop_action(request, state) for request in StopRequest}


@pytest.mark.parametrize("where", WITHOUT_A_QUESTION)
def test_a_caller_who_goes_away_cancels_a_run_that_has_asked_nothing(where):
    assert actions_after(*UNFINISHED[where]) == {
        StopRequest.NONE: StopAction.CONTINUE,
        StopRequest.SUSPEND: StopAction.SUSPEND,
        StopRequest.CALLER_GONE: StopAction.CANCEL,
        StopRequest.CANCEL: StopAction.CANCEL,
    }


@pytest.mark.parametrize(
    "events",
    [AT[Stage.WAITING], [*TWO_CHECKED, asked(0), started(1)]],
    ids=["alone", "beside a running call"],
)
def test_only_a_cancel_discards_an_open_question(events):
    assert actions_after(*events) == {
        StopRequest.NONE: StopAction.CONTINUE,
        StopRequest.SUSPEND: StopAction.SUSPEND,
        StopRequest.CALLER_GONE: StopAction.LEAVE_PAUSED,
        StopRequest.CANCEL: StopAction.CANCEL,
    }


def test_a_question_that_was_answered_no_longer_keeps_a_run_from_being_cancelled():
    assert actions_after(*AT[Stage.WAITING], answered(True))[StopRequest.CALLER_GONE] is StopAction.CANCEL


@pytest.mark.parametrize("where", UNFINISHED)
def test_once_a_cancel_is_logged_any_request_to_stop_carries_it_out(where):
    assert actions_after(*UNFINISHED[where], CANCEL) == {
        StopRequest.NONE: StopAction.CONTINUE,
        StopRequest.SUSPEND: StopAction.CANCEL,
        StopRequest.CALLER_GONE: StopAction.CANCEL,
        StopRequest.CANCEL: StopAction.CANCEL,
    }


@pytest.mark.parametrize("where", UNFINISHED)
def test_a_cancel_leads_to_the_end_through_events_alone(where):
    events = [*UNFINISHED[where], CANCEL]
    while state_after(events).phase is not Phase.DONE:
        step = step_after(*events, manager=Cuts(SUMMARISE))
        assert isinstance(step, e.Event)
        assert len(events) < 30
        events.append(step)
    assert events[-1] == ENDS_CANCELLED


def test_a_cancel_closes_an_announced_model_call_unmade():
    assert step_after(*CALLING, CANCEL) == e.AfterModelCallEvent(stop_reason="cancelled", cost=0.0)


@pytest.mark.parametrize("stage", OPEN_STAGES)
def test_a_cancel_tells_the_model_whether_an_open_call_may_have_run(stage):
    outcome = "unknown" if stage in (Stage.STARTED, Stage.LOST) else "skipped"
    assert_closes_with_an_error(step_after(*AT[stage], CANCEL), outcome, "The run was cancelled.")


def test_a_hooks_failure_outranks_a_later_cancel():
    assert step_after(*CALLING, HOOK_FAILED, CANCEL) == ends_with(FATAL)


def test_a_cancel_outlives_a_crash_but_not_a_fork():
    assert step_after(*prompted(), CANCEL, RESUMED) == ENDS_CANCELLED
    assert step_after(*prompted(), CANCEL, FORKED) == FIRST_CALL
