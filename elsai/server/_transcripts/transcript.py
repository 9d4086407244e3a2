"""Turning a stretch of a log into the entries of a conversation."""

from collections.abc import Callable, Iterable
from datetime import timedelta

import msgspec

from elsai.core import events as e
from elsai.core.data.frozen import to_json
from elsai.core.data.messages import ToolResult, result_text
from elsai.core.data.verdicts import Deny, Replace
from elsai.core.loop.common import can_be_retried
from elsai.core.summary import has_an_error
from elsai.runtime.marks import BY_KEY
from elsai.server._conversations.people import Person
from elsai.server._conversations.shown import Conversation, Said
from elsai.server._transcripts.entries import (
    Call,
    CallStatus,
    Ending,
    Entry,
    FailedTry,
    Handoff,
    Prompt,
    Reply,
    Retry,
    Wait,
)
from elsai.server._transcripts.excerpts import excerpt
from elsai.server._transcripts.prompts import blocks_in, files_in, text_in
from elsai.server._transcripts.questions import Questions, replacement_in

_STATUS_BY_OUTCOME: dict[str, CallStatus] = {
    "denied": "denied",
    "skipped": "skipped",
    "unknown": "unknown",
    "recorded": "recorded",
}

_CallEvent = e.BeforeToolCallEvent | e.ToolStartedEvent | e.AfterToolCallEvent | e.InterruptEvent


class Transcript:
    """Takes a log's events in order, from the start of a run or of a turn, in which `speaker` answers.

    `event_at` gives an earlier event by its `seq`.
    """

    def __init__(self, speaker: str | None, event_at: Callable[[int], e.Event]) -> None:
        self.questions = Questions()
        self._entries: dict[int, list[Entry]] = {}  # by `seq`
        self._speaker = speaker
        self._event_at = event_at
        # It knows which replies hooks let stand.
        self._said = Conversation(Person(has_the_token=True), show_tools=(), guarded=())
        self._calls: dict[int, Call] = {}  # of the open batch
        self._step_kinds: dict[str, e.StepKind] = {}
        self._judged: dict[int, Prompt | Call] = {}  # by the `seq` that a verdict on it would name
        self._failure: e.Event | None = None

    def entries(self) -> list[Entry]:
        """List the entries so far."""
        return [entry for entries in self._entries.values() for entry in entries]

    def take_all(self, events: Iterable[e.Event]) -> None:
        """Take the next events."""
        for event in events:
            self.questions.take(event)
            self._take_replies(event)
            self._take(event)
            if has_an_error(event) and not isinstance(event, e.AfterInvocationEvent):
                self._failure = event

    def _add(self, entry: Entry) -> None:
        self._entries.setdefault(entry.seq, []).append(entry)

    def _take_replies(self, event: e.Event) -> None:
        from elsai.server._transcripts.markdown import html_of  # large, and only the console needs it

        for said in self._said.take(event):
            if isinstance(said, Said) and said.text.strip():
                reply = Reply(
                    seq=event.seq,
                    id=said.id,
                    run=event.invocation,
                    time=event.time,
                    agent=self._speaker,
                    text=said.text,
                    html=html_of(said.text),
                )
                self._add(reply)

    def _take(self, event: e.Event) -> None:
        match event:
            case e.BeforeInvocationEvent():
                self._take_opening(event)
            case e.MessageTakenEvent():
                sent = _prompt_of(self._event_at(event.received), event)
                self._judged[event.received] = sent
                self._add(sent)
            case e.HandoffEvent():
                self._speaker = event.to
                self._add(Handoff(seq=event.seq, source=event.source, to=event.to))
            case e.BeforeRetryEvent():
                error = getattr(self._failure, "error", None) or "The model call failed."
                until = event.time + timedelta(seconds=event.delay)
                self._add(FailedTry(seq=event.seq, error=str(error), until=until))
            case e.VerdictEvent() if event.subject in self._judged:
                _take_verdict(self._judged[event.subject], event)
            case e.AfterInvocationEvent():
                self._take_ending(event)
            case _:
                self._take_call_event(event)

    def _take_opening(self, opening: e.BeforeInvocationEvent) -> None:
        self._speaker = opening.active or opening.agent_name
        self._failure = None
        if opening.goes_on:
            self._add(Retry(seq=opening.seq, by=_author_of(opening)))
        elif blocks_in(opening):
            self._add(_prompt_of(opening, opening))

    def _take_ending(self, closing: e.AfterInvocationEvent) -> None:
        ending = Ending(
            seq=closing.seq,
            run=closing.invocation,
            stop_reason=closing.stop_reason,
            error=None if closing.error is None else str(closing.error),
            failed_at=None if self._failure is None else self._failure.seq,
            can_retry=can_be_retried(closing.stop_reason),
        )
        self._add(ending)

    # Calls

    def _take_call_event(self, event: e.Event) -> None:
        match event:
            case e.StepsRequestedEvent():
                self._step_kinds = {step.name: step.kind for step in event.steps}
            case e.BeforeToolsEvent():
                self._calls = {}
            case e.BeforeToolCallEvent():
                self._call_of(event)
            case e.InterruptEvent():
                self._call_of(event).status = "asking"
                self._add(self.questions.by_id[event.id])
            case e.AnswerEvent() if event.call in self._calls:
                self._calls[event.call].status = "pending"
            case e.ToolStartedEvent():
                call = self._call_of(event)
                call.status = "running"
                call.child = event.child
            case e.WaitStartedEvent() if event.call in self._calls:
                call = self._calls[event.call]
                error = None if event.error is None else str(event.error)
                call.status = "waiting"
                call.waits[event.id] = Wait(event.until, event.signal, error, event.client)
            case e.WaitEndedEvent() if event.call in self._calls:
                self._calls[event.call].waits.pop(event.id, None)
            case e.AfterToolCallEvent():
                self._take_result(event)

    def _call_of(self, event: _CallEvent) -> Call:
        """Give a call's entry, with its input as it is now. A sub-agent's question has another call's."""
        use = event.tool_use
        call = self._calls.get(event.call)
        if call is None:
            call = Call(
                seq=event.seq,
                run=event.invocation,
                agent=self._speaker,
                tool_use_id=use["toolUseId"],
                name=use["name"],
                input="",
                step=use.get("step"),
                step_kind=self._step_kinds.get(use.get("step", "")),
            )
            self._calls[event.call] = call
            self._add(call)
        if not isinstance(event, e.InterruptEvent):
            call.input = excerpt(msgspec.json.format(to_json(use["input"])))
        return call

    def _take_result(self, closing: e.AfterToolCallEvent) -> None:
        call = self._call_of(closing)
        if closing.handoff is not None:  # the handoff itself is shown
            self._entries[call.seq].remove(call)
            return
        call.status = _STATUS_BY_OUTCOME.get(closing.outcome, "done")
        call.seconds = closing.duration_ms / 1000
        call.child = closing.child or call.child
        call.waits = {}
        _give_result(call, closing.result)
        self._judged[closing.seq] = call


def _give_result(call: Call, result: ToolResult) -> None:
    call.result = excerpt(result_text(result))
    if call.status in ("done", "failed"):
        call.status = "failed" if result.get("status") == "error" else "done"


def _take_verdict(entry: Prompt | Call, verdict: e.VerdictEvent) -> None:
    """Show a result as the hooks have left it, and say so if they kept a sent message from the model."""
    if isinstance(entry, Call):
        replacement = replacement_in(verdict)
        if replacement is not None and isinstance(replacement.verdict, Replace):
            _give_result(entry, replacement.verdict.value)
    elif verdict.error is not None:
        entry.refusal = str(verdict.error)
    else:
        denials = (each.verdict.reason for each in verdict.rulings if isinstance(each.verdict, Deny))
        entry.refusal = next(denials, None)


def _prompt_of(source: e.Event, place: e.Event) -> Prompt:
    """Give the prompt that the event `source` has, at the `place` where it joins the conversation."""
    blocks = blocks_in(source)
    return Prompt(
        seq=place.seq,
        source=source.seq,
        run=place.invocation,
        time=source.time,
        by=_author_of(source) if isinstance(source, e.BeforeInvocationEvent) else None,
        text=text_in(blocks),
        files=files_in(blocks),
        was_sent=source is not place,
    )


def _author_of(opening: e.BeforeInvocationEvent) -> str | None:
    by = opening.metadata.get(BY_KEY)
    return by if isinstance(by, str) else None
