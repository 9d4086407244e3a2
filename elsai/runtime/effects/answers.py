"""People's answers, checked and turned into events."""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

from elsai.core import events as e
from elsai.core.data.durations import in_words
from elsai.core.data.frozen import escape_surrogates, validate_and_freeze
from elsai.core.data.messages import ToolResult, value_in
from elsai.core.data.verdicts import Answer, Approve, Deny, Replace, Respond
from elsai.core.loop.pauses import is_yes_or_no
from elsai.core.loop.standing import can_stand
from elsai.core.state import State
from elsai.errors import ConfigError, TooLateError
from elsai.runtime.definition.commands import Resume
from elsai.runtime.effects.tool_inputs import ToolInputs
from elsai.tools._output import OutputShape
from elsai.tools._question import QuestionTool
from elsai.tools._results import to_result

TOO_LATE = "came too late: the question expired"
"""Part of the refusal of a late answer. A store keeps only that text, so the server looks for this."""


def answer_events(command: Resume, state: State, inputs: ToolInputs | None) -> list[e.AnswerEvent]:
    """Check all the answers before any is logged, and against the agent's tools if those are known.

    Standing approvals come last, so that a crash between two cannot leave one to overrule a denial.
    """
    questions = {asked.id: asked for asked in state.batch.interrupts()}
    events = []
    for interrupt_id, given in command.answers.items():
        asked = questions.get(interrupt_id)
        if interrupt_id in state.current.expired:
            raise too_late_error(interrupt_id, state.current.expired[interrupt_id])
        if asked is None:
            raise ConfigError(
                f"Log {state.session_id!r} has no open interrupt {interrupt_id!r}; an answer counts once. "
                f"Open now: {', '.join(questions) or 'none'}."
            )
        _require_in_time(asked, command.answered_at)
        answer = _loggable_answer(given, asked)
        if inputs is not None:
            answer = _checked_against_tools(answer, asked, state, inputs)
        event = e.AnswerEvent(
            call=asked.call, tool_use=asked.tool_use, id=asked.id, answer=answer, metadata=command.metadata
        )
        events.append(event)
    return sorted(events, key=lambda event: isinstance(event.answer, Approve))


def deadlines_of(answers: Mapping[str, Any], state: State) -> dict[str, datetime]:
    """Say when the questions that these answers are for expire, or have expired, if they do."""
    deadlines = {name: state.current.expired[name] for name in answers if name in state.current.expired}
    waiting = state.batch.waiting
    if answers and waiting is not None and waiting.expiring_questions:
        questions = (asked for asked in state.batch.interrupts() if asked.id in answers)
        deadlines |= {asked.id: asked.expires for asked in questions if asked.expires is not None}
    return deadlines


def _require_in_time(asked: e.InterruptEvent, answered_at: datetime | None) -> None:
    """Refuse an answer that was given when its question's time was up, even if that is not logged yet."""
    if asked.expires is not None and answered_at is not None and answered_at >= asked.expires:
        raise too_late_error(asked.id, asked.expires)


def too_late_error(interrupt_id: str, expired: datetime) -> TooLateError:
    """Give the error for an answer to a question that has expired."""
    return TooLateError(f"The answer to {interrupt_id} {TOO_LATE} at {in_words(expired)}.")


def _loggable_answer(given: object, asked: e.InterruptEvent) -> Answer:
    if isinstance(given, Approve) and not can_stand(asked):
        raise ConfigError(f"{asked.id} can be answered only for this once, and not with `always`.")
    if asked.kind == "question":
        return _answer_to_a_question(given, asked)
    match given:
        case bool() | Approve():
            return given
        case Deny(str(reason)):
            return Deny(escape_surrogates(reason))
        case Respond(result):
            return Respond(to_result(asked.tool_use, result))
        case Replace(dict(arguments)):
            return Replace(validate_and_freeze(arguments, f"The input for {asked.id}"))
    raise ConfigError(
        f"The answer to {asked.id} must be True, False, Deny(reason), Replace(input) or Respond(result), "
        f"or else Approve(always=...), not {given!r:.60}."
    )


def _answer_to_a_question(given: object, asked: e.InterruptEvent) -> Answer:
    """Check the answer to a workflow's `ask`. A typed one is the value itself, or `Respond(value)`."""
    if isinstance(given, Deny):
        return Deny(escape_surrogates(str(given.reason)))
    value = given.result if isinstance(given, Respond) else given
    result = None if isinstance(value, Replace) else to_result(asked.tool_use, value)
    if is_yes_or_no(asked):
        if result is None or not isinstance(answer := value_in(result), bool):
            raise ConfigError(f"The answer to {asked.id} must be True or False, not {given!r:.60}.")
        return answer
    if result is None:
        raise ConfigError(f"{asked.id} asks for a value, and has no input to replace.")
    schema = asked.tool_use["input"]["schema"]
    if given is False and schema.get("type") != "boolean":
        return False
    _require_fit(OutputShape.of(schema).read, result, asked)
    return Respond(result)


def _require_fit(read: Callable[[Any], Any], result: ToolResult, asked: e.InterruptEvent) -> None:
    try:
        read(value_in(result))
    except ValueError as error:
        raise ConfigError(f"The answer to {asked.id} is not valid: {error}") from None


def _checked_against_tools(
    answer: Answer, asked: e.InterruptEvent, state: State, inputs: ToolInputs
) -> Answer:
    call = state.batch.calls[asked.call]
    name = call.tool_use["name"]
    lets_it_run = answer is True or isinstance(answer, Approve | Replace)
    tool = inputs.tools.get(call.tool_key)
    if isinstance(tool, QuestionTool) and isinstance(answer, Respond):
        _require_fit(tool.read, answer.result, asked)  # its type may have rules that no schema says
    if lets_it_run and tool is None and call.step is None:
        raise ConfigError(f"{asked.id} is a call to {name!r}, which this agent lacks. Is it the right agent?")
    if not isinstance(answer, Replace) or asked.child is not None:  # a sub-agent checks its own calls
        return answer
    try:
        return Replace(inputs.validate(call, answer.value))
    except ValueError as error:
        raise ConfigError(f"The input for {asked.id} is not valid: {error}") from None
