"""What has become of a log's questions: who answered each, and what came of that."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from elsai.core import events as e
from elsai.core.data.messages import ToolUse, result_text, value_in
from elsai.core.data.verdicts import Approve, Deny, Replace, Respond, Ruling, Stop
from elsai.core.interrupt import Interrupt
from elsai.core.loop.standing import can_stand
from elsai.runtime.marks import BY_KEY, COMMAND_KEY
from elsai.server._transcripts.excerpts import excerpt

AnswerKind = Literal["approved", "always", "covered", "edited", "denied", "responded", "expired"]
EffectKind = Literal["running", "ran", "failed", "overruled", "asked_again", "not_run", "unknown"]

_LETS_THE_CALL_RUN = ("approved", "always", "covered", "edited")


class Answer(Struct):
    """An answer, or the want of one. A "covered" question was answered by a standing approval.

    `detail` is the reason, the edited input, the value, the scope of an approval that is to stand, or the id
    of the question that got one. `by` and `key` are the signature and the idempotency key of whoever answered
    through a server. An answer that `is_waiting` is stored, and the run has yet to take it.
    """

    kind: AnswerKind
    time: datetime
    detail: Any = None
    by: str | None = None
    key: str | None = None
    is_waiting: bool = False


class Effect(Struct):
    """What came of an answer. `text` is the call's result, or the reason why it has none.

    `guard` names the hook that stepped in, and `input` is what the call ran with, if that was not approved.
    """

    kind: EffectKind
    text: str = ""
    guard: str | None = None
    input: Any = None


class Question(Struct, tag="question", kw_only=True):
    """A question, as asked by the event `seq`. One that is not open, and has no answer, was cancelled.

    A sub-agent's is a copy of `child_question` in the log `child`. `schema` is that of the value which it
    asks for, or of its call's input, and `prompt` is what began its run.
    """

    id: str
    seq: int
    run: int
    kind: e.InterruptKind
    tool_use: ToolUse
    reason: str
    time: datetime
    expires: datetime | None
    can_stand: bool
    child: str | None
    child_question: str | None
    is_open: bool = False
    answer: Answer | None = None
    effect: Effect | None = None
    schema: Any = None
    prompt: str = ""
    may_answer: bool = False

    @classmethod
    def of(cls, asked: e.InterruptEvent) -> "Question":
        """Give a question as it was asked."""
        return cls(
            id=asked.id,
            seq=asked.seq,
            run=asked.invocation,
            kind=asked.kind,
            tool_use=asked.tool_use,
            reason=asked.reason,
            time=asked.time,
            expires=asked.expires,
            can_stand=can_stand(asked),
            child=asked.child if asked.child_interrupt else None,
            child_question=asked.child_interrupt,
        )

    @property
    def interrupt(self) -> Interrupt:
        """The question as a `may_answer` rule gets it."""
        return Interrupt(self.id, self.kind, self.tool_use, self.reason, self.expires)

    @property
    def approved_input(self) -> Any:
        """The input that its answer lets the call run with, or `None` if that is not to run."""
        if self.kind == "question" or self.answer is None or self.answer.kind not in _LETS_THE_CALL_RUN:
            return None
        return self.answer.detail if self.answer.kind == "edited" else self.tool_use["input"]


def answer_in(event: e.AnswerEvent) -> Answer:
    """Describe the answer that an event has."""
    kind, detail = _kind_and_detail(event)
    by = event.metadata.get(BY_KEY)
    return Answer(
        kind, event.time, detail, by if isinstance(by, str) else None, event.metadata.get(COMMAND_KEY)
    )


def _kind_and_detail(event: e.AnswerEvent) -> tuple[AnswerKind, Any]:
    if event.expired:
        return "expired", None
    if event.approved_by is not None:
        return "covered", event.approved_by
    match event.answer:
        case Approve(always=scope):
            return "always", scope
        case Deny(reason):
            return "denied", reason
        case Replace(arguments):
            return "edited", arguments
        case Respond(result):
            return "responded", value_in(result)
    return "approved" if event.answer else "denied", None


class Questions:
    """Takes a log's events in order, from any point, and follows the questions that they ask."""

    def __init__(self) -> None:
        self.by_id: dict[str, Question] = {}
        self._answered: dict[int, list[Question]] = {}  # by their calls, in the open batch
        self._judged: e.BeforeToolCallEvent | e.AfterToolCallEvent | None = None  # what a verdict may be on

    def take(self, event: e.Event) -> None:
        """Take the next event."""
        match event:
            case e.InterruptEvent():
                self._take_question(event)
            case e.AnswerEvent() if event.id in self.by_id:
                question = self.by_id[event.id]
                question.answer = answer_in(event)
                question.effect = None
                self._answered.setdefault(event.call, []).append(question)
            case e.BeforeToolCallEvent():
                self._judged = event
            case e.ToolStartedEvent():
                self._take_start(event)
            case e.AfterToolCallEvent():
                self._judged = event
                self._take_result(event)
            case e.VerdictEvent() if self._judged is not None and self._judged.seq == event.subject:
                self._take_verdict(event, self._judged)
            case e.AfterToolsEvent() | e.StepsSetAsideEvent():
                self._answered = {}

    def _take_question(self, asked: e.InterruptEvent) -> None:
        self.by_id[asked.id] = Question.of(asked)
        answered = self._answered.get(asked.call, [])
        for earlier in [each for each in answered if each.child_question == asked.child_interrupt]:
            earlier.effect = Effect("asked_again", asked.reason)
            answered.remove(earlier)

    def _approved(self, call: int) -> list[Question]:
        return [each for each in self._answered.get(call, ()) if each.approved_input is not None]

    def _take_start(self, start: e.ToolStartedEvent) -> None:
        for question in self._approved(start.call):
            if question.child is None:
                guard = None if question.effect is None else question.effect.guard
                ran_with = start.tool_use["input"]
                other_input = None if ran_with == question.approved_input else ran_with
                question.effect = Effect("running", guard=guard, input=other_input)

    def _take_result(self, closing: e.AfterToolCallEvent) -> None:
        """A sub-agent's own log says what came of its call, unless that never got the answer."""
        for question in self._approved(closing.call):
            effect = question.effect or Effect("running")
            is_the_sub_agents_result = question.child is not None and closing.outcome == "ran"
            if effect.kind != "overruled" and not is_the_sub_agents_result:
                effect.kind = _effect_of(closing)
                effect.text = excerpt(result_text(closing.result))
                question.effect = effect

    def _take_verdict(
        self, verdict: e.VerdictEvent, subject: e.BeforeToolCallEvent | e.AfterToolCallEvent
    ) -> None:
        for question in self._answered.get(subject.call, ()):
            if question.child is not None:
                continue
            if isinstance(subject, e.BeforeToolCallEvent):
                question.effect = _effect_of_guards(verdict) or question.effect
            else:
                _take_verdict_on_the_result(question, verdict)


def _effect_of(closing: e.AfterToolCallEvent) -> EffectKind:
    if closing.outcome == "unknown":
        return "unknown"
    if closing.outcome not in ("ran", "recorded", "expired"):
        return "not_run"
    return "failed" if closing.result.get("status") == "error" else "ran"


def _effect_of_guards(verdict: e.VerdictEvent) -> Effect | None:
    """Guards judge an edited call anew. They may refuse it, answer in its place, or change it again."""
    if verdict.error is not None:
        return Effect("overruled", str(verdict.error), verdict.failed_hook)
    effect = None
    for ruling in verdict.rulings:
        match ruling.verdict:
            case Deny(reason) | Stop(reason):
                return Effect("overruled", reason, ruling.hook)
            case Respond(result):
                effect = Effect(
                    "overruled", f"It gave the result: {excerpt(result_text(result))}", ruling.hook
                )
            case Replace() if effect is None:
                effect = Effect("running", guard=ruling.hook)
    return effect


def _take_verdict_on_the_result(question: Question, verdict: e.VerdictEvent) -> None:
    """If the answer is itself the call's result, then to replace that is to overrule it."""
    replacement = replacement_in(verdict)
    if replacement is None or question.answer is None:
        return
    assert isinstance(replacement.verdict, Replace)
    text = excerpt(result_text(replacement.verdict.value))
    if question.kind == "question" or question.answer.kind == "responded":
        question.effect = Effect("overruled", f"It changed the answer to: {text}", replacement.hook)
    elif question.effect is not None and question.effect.kind != "overruled":
        question.effect.text = text


def replacement_in(verdict: e.VerdictEvent) -> Ruling | None:
    """Give the last ruling that replaces what was judged, if there is one."""
    return next((each for each in reversed(verdict.rulings) if isinstance(each.verdict, Replace)), None)
