"""A log as the person in it saw it: what was said, and nothing behind that.

It works by what it lets through. Nothing is shown unless a case below names it, so a new event or field
is hidden from callers until somebody decides otherwise.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from elsai.core import events as e
from elsai.core.data.client_results import error_in, result_in
from elsai.core.data.frozen import to_json
from elsai.core.data.messages import Json, ToolUse, text_of
from elsai.core.data.rewound_spans import RewoundSpan, is_rewound, last_that_stands, with_span
from elsai.core.data.verdicts import Deny, Replace, Retry, Stop
from elsai.core.loop.rewind import span_of
from elsai.core.machine import TABLE
from elsai.runtime.marks import CALLERS_MAIL, MESSAGE_KEY
from elsai.server._conversations.client_calls import call_id_of
from elsai.server._conversations.people import Person

"""What the id of a message begins with, if the log's own caller sent it."""

_OUTCOMES = {
    "done": "Done.",
    "approved": "Approved.",
    "denied": "The call was denied.",
    "unanswered": "Nobody answered in time.",
    "expired": "What the call waited for did not come in time.",
    "replaced": "The call was replaced by another.",
    "unknown": "The call's outcome is unknown.",
}


class Prompted(NamedTuple):
    """A user's message. `client_id` is the id that a chat client has given it."""

    id: str
    content: Sequence[Json]
    invocation: int
    client_id: str | None = None


class Piece(NamedTuple):
    """More text of the assistant's message with this id."""

    id: str
    text: str


class Said(NamedTuple):
    """The assistant's message, whole. `rest` is the end of it that no piece has had."""

    id: str
    text: str
    rest: str
    invocation: int
    agent: str | None


class Discarded(NamedTuple):
    """The pieces of this message will never be part of the conversation."""

    id: str


class Called(NamedTuple):
    """A call, as it runs or waits."""

    id: str
    name: str
    input: Mapping[str, Any]
    invocation: int
    agent: str | None


class Returned(NamedTuple):
    """The result of the call `call_id`, as the hooks have left it."""

    id: str
    call_id: str
    content: Sequence[Json]
    is_error: bool
    was_denied: bool
    invocation: int


class Progressed(NamedTuple):
    """A tool's word of how far it has got."""

    id: str
    progress: Mapping[str, Any]


class Rewound(NamedTuple):
    """All that was shown of the invocations from `before` on, which began at the event `since`, is void."""

    before: int
    since: int


Happening: TypeAlias = Prompted | Piece | Said | Discarded | Called | Returned | Progressed | Rewound


class _OpenCall(NamedTuple):
    id: str
    tool_use: ToolUse
    shows_its_result: bool


class Conversation:
    """Takes a log's events in order, from between two invocations, and the pieces between them.

    Its ids hold the `seq` at which a thing was first shown, since a model's own ids repeat.
    A caller sees the calls to `show_tools`, those that they may answer, and those that their client runs.
    `guarded` names the events that have hooks, today or earlier on. Replies and results that hooks may judge
    come only once they have.

    Nothing is shown of the spans that are known to be `rewound`. A later rewind is told as it comes.
    """

    def __init__(
        self,
        person: Person,
        show_tools: Collection[str],
        guarded: Iterable[str],
        rewound: Sequence[RewoundSpan] = (),
    ) -> None:
        self.last_text = ""
        """What the assistant last said in the latest invocation."""
        self.call_ids: dict[str, str] = {}
        """The id of the call that each question is about, for the questions that the person may answer."""
        self.is_rewound = False
        """Whether the last event is among those that a rewind has discarded."""
        self.person = person
        self._rewound = rewound
        self._invocation = 0
        self._agent: str | None = None
        self._show_tools = show_tools
        self._guarded = set(guarded)
        self._reply_id = ""
        self._pieces: list[str] = []
        self._reply_seq: int | None = None  # of the reply that is due to join the history, and may be shown
        self._seq = 0
        self._open_calls: dict[int | str, _OpenCall] = {}  # by index, or a sub-agent's by its question
        self._unjudged: e.AfterToolCallEvent | None = None
        self._unanswered: set[int] = set()  # the calls whose question has expired
        self._for_the_client: dict[str, e.WaitStartedEvent] = {}  # the open waits, by their ids
        self._run_by_the_client: set[int] = set()

    def call_that_shows(self, wait: e.WaitStartedEvent) -> str | None:
        """Give the id of a shown call that waits. A failed try, or a sub-agent's wait, is behind the call."""
        if wait.client:
            return call_id_of(wait)
        call = self._open_calls.get(wait.call)
        is_its_own = wait.error is None and wait.child_wait is None
        return call.id if call is not None and call.shows_its_result and is_its_own else None

    def open_call_ids(self) -> list[str]:
        """List the calls that were shown, and have had no result."""
        return [call.id for call in self._open_calls.values()]

    def take_item(self, item: Mapping[str, Any]) -> Iterator[Happening]:
        """Take what a run produces besides its events."""
        if self.is_rewound:
            return
        if item.get("data") and e.AfterModelCallEvent.__name__ not in self._guarded:
            self._pieces.append(item["data"])
            yield Piece(self._reply_id, item["data"])
        elif "reset" in item:
            yield from self._discard_pieces()
        elif (progress := item.get("progress")) is not None:
            for call in self._open_calls.values():
                if call.shows_its_result and call.tool_use["toolUseId"] == progress["toolUseId"]:
                    yield Progressed(call.id, {key: progress[key] for key in ("message", "done", "total")})

    def take(self, event: e.Event, *, may_answer: bool = False) -> Iterator[Happening]:
        """Take the next event. `may_answer` says of a question whether the person may."""
        self._seq = event.seq
        self.is_rewound = is_rewound(self._rewound, event.seq)
        # What is sent between two invocations counts to the one before, and so goes when that does.
        self._invocation = last_that_stands(self._rewound, event.invocation)
        happenings = list(self._happenings_of(event, may_answer=may_answer))
        if self.is_rewound:
            self.last_text = ""
            self.call_ids.clear()
        else:
            yield from happenings

    def _happenings_of(self, event: e.Event, *, may_answer: bool) -> Iterator[Happening]:
        row = TABLE.get(type(event))
        if self._unjudged is not None and row is not None and not row.is_aside:
            yield from self._release_result(self._unjudged, event)
        match event:
            case e.BeforeInvocationEvent():
                yield from self._open(event)
            case e.HandoffEvent():
                self._guarded.update(event.guarded)
                self._agent = event.to
            case e.MessageReceivedEvent():
                yield from self._show_sent(event)
            case e.RewoundEvent():
                yield from self._rewind(event)
            case e.BeforeModelCallEvent() | e.AfterInvocationEvent():
                yield from self._discard_pieces()
                self._reply_id = f"elsai-{event.seq}"
                self._reply_seq = None
            case e.AfterModelCallEvent() if event.phase is not e.Phase.TRIMMING and event.error is None:
                self._reply_seq = event.seq
            case e.WorkflowEndedEvent():
                self._reply_id = f"elsai-{event.seq}"
                self._reply_seq = event.seq
            case e.VerdictEvent():
                yield from self._take_verdict(event)
            case e.MessageAddedEvent() if (
                event.message["role"] == "assistant" and self._reply_seq is not None
            ):
                self._reply_seq = None
                yield from self._say(self._reply_id, text_of(event.message))
            case _:
                yield from self._take_call_event(event, may_answer=may_answer)

    def _open(self, opening: e.BeforeInvocationEvent) -> Iterator[Happening]:
        """A prompt is shown as its author wrote it. What a hook made of it is behind the conversation."""
        self.last_text = ""
        self._agent = opening.active or opening.agent_name
        self._guarded.update(opening.guarded, opening.active_guarded)
        is_their_own = self.person.is_operator or self.person.has_begun(opening)
        prompts = [message for message in opening.messages if message["role"] == "user"]
        if is_their_own and prompts and not opening.goes_on:
            content = [block for message in prompts for block in message["content"]]
            yield Prompted(
                f"elsai-{opening.seq}", content, self._invocation, opening.metadata.get(MESSAGE_KEY)
            )

    def _show_sent(self, sent: e.MessageReceivedEvent | e.QueuedMessage) -> Iterator[Happening]:
        if self.person.is_operator or sent.id.startswith(CALLERS_MAIL):
            yield Prompted(f"elsai-{sent.seq}", sent.message["content"], self._invocation)

    def _rewind(self, rewind: e.RewoundEvent) -> Iterator[Happening]:
        """Tell of a rewind, and show again the sent messages that it has left waiting for their turn."""
        is_news = not self._rewound or self._rewound[-1].until < rewind.seq
        if is_news:
            self._rewound = with_span(self._rewound, span_of(rewind))
        self._invocation = last_that_stands(self._rewound, rewind.invocation)
        self.last_text = ""
        self.call_ids.clear()
        yield Rewound(rewind.before, rewind.since)
        for sent in rewind.queued:
            if sent.seq > rewind.since:
                yield from self._show_sent(sent)

    def _take_verdict(self, event: e.VerdictEvent) -> Iterator[Happening]:
        """A reply that hooks rejected may be kept for the model. A hook's last word is the assistant's."""
        verdicts = [ruling.verdict for ruling in event.rulings]
        is_rejected = event.error is not None or any(isinstance(each, Retry | Stop) for each in verdicts)
        if is_rejected and event.subject == self._reply_seq:
            self._reply_seq = None
        stop = next((each for each in verdicts if isinstance(each, Stop)), None)
        if stop is not None and event.error is None:
            yield from self._discard_pieces()
            yield from self._say(f"elsai-{event.seq}", stop.text)

    def _say(self, message_id: str, text: str) -> Iterator[Happening]:
        if not text.startswith("".join(self._pieces)):
            yield from self._discard_pieces()
        rest = text[len("".join(self._pieces)) :]
        if text.strip() or self._pieces:
            self.last_text = text
            yield Said(message_id, text, rest, self._invocation, self._agent)
        self._pieces = []

    def _discard_pieces(self) -> Iterator[Happening]:
        if self._pieces:
            self._pieces = []
            yield Discarded(self._reply_id)

    # Calls

    def _take_call_event(self, event: e.Event, *, may_answer: bool) -> Iterator[Happening]:
        match event:
            case e.BeforeToolsEvent():
                self._open_calls = {}
                self._unanswered = set()
                self._run_by_the_client = set()
            case e.InterruptEvent() if may_answer:
                key = event.call if event.child_interrupt is None else event.id
                yield from self._show_call(key, event.tool_use)
                self.call_ids[event.id] = self._open_calls[key].id
            case e.AnswerEvent(answer=Replace()) if event.id in self.call_ids:
                call = self._open_calls.pop(event.id, None) or self._open_calls.pop(event.call)
                yield self._without_content(call.id, "replaced")
            case e.AnswerEvent() if event.id in self._open_calls:  # a sub-agent's result never gets here
                yield self._without_content(self._open_calls.pop(event.id).id, _outcome_of(event))
            case e.AnswerEvent(expired=True):
                self._unanswered.add(event.call)
            case e.ToolStartedEvent(client=True):  # it is shown as it begins to wait
                self._run_by_the_client.add(event.call)
                if (approved := self._open_calls.pop(event.call, None)) is not None:
                    yield self._without_content(approved.id, "approved")
            case e.WaitStartedEvent(client=True):
                self._for_the_client[event.id] = event
                use = event.tool_use
                yield Called(call_id_of(event), use["name"], use["input"], self._invocation, self._agent)
            case e.WaitEndedEvent() if event.id in self._for_the_client:
                yield self._as_the_client_gave_it(call_id_of(self._for_the_client.pop(event.id)), event)
            case e.ToolStartedEvent():
                self._unanswered.discard(event.call)  # the question was its sub-agent's
                if self._is_shown(event.tool_use):
                    yield from self._show_call(event.call, event.tool_use)
            case e.AfterToolCallEvent():
                yield from self._give_up_on_the_client(event.call)
                if event.call in self._run_by_the_client:
                    return
                ran_before_a_rewind = event.outcome == "recorded" and self._is_shown(event.tool_use)
                if self.person.is_operator or ran_before_a_rewind:  # a caller gets no call that never ran
                    yield from self._show_call(event.call, event.tool_use)
                self._unjudged = event
                if e.AfterToolCallEvent.__name__ not in self._guarded:
                    yield from self._release_result(event, None)

    def _as_the_client_gave_it(self, call_id: str, ending: e.WaitEndedEvent) -> Returned:
        """What hooks make of a client's result is behind the conversation, as it is with a prompt."""
        if ending.by == "time":
            return self._without_content(call_id, "expired")
        error = error_in(ending.value)
        given = result_in(ending.value) if error is None else error
        content = [{"text": given if isinstance(given, str) else to_json(given)}]
        return Returned(
            f"elsai-{self._seq}-result", call_id, content, error is not None, False, self._invocation
        )

    def _give_up_on_the_client(self, call: int) -> Iterator[Happening]:
        """A sub-agent's call may close over several, and each needs a message of its own."""
        for wait in [each for each in self._for_the_client.values() if each.call == call]:
            del self._for_the_client[wait.id]
            returned = self._without_content(call_id_of(wait), "unknown")
            yield returned._replace(id=f"{returned.id}-{wait.seq}")

    def _is_shown(self, tool_use: ToolUse) -> bool:
        return self.person.is_operator or self.person.is_local or tool_use["name"] in self._show_tools

    def _show_call(self, key: int | str, tool_use: ToolUse) -> Iterator[Happening]:
        if key not in self._open_calls:
            call_id = f"elsai-{self._seq}-call"
            self._open_calls[key] = _OpenCall(call_id, tool_use, self._is_shown(tool_use))
            yield Called(call_id, tool_use["name"], tool_use["input"], self._invocation, self._agent)

    def _release_result(
        self, closing: e.AfterToolCallEvent, following: e.Event | None
    ) -> Iterator[Happening]:
        """Only the next step shows what hooks made of a result. An error's text may be an exception's."""
        self._unjudged = None
        is_unanswered = closing.call in self._unanswered and closing.outcome in ("denied", "expired")
        self._unanswered.discard(closing.call)
        outcome = "unanswered" if is_unanswered else closing.outcome
        call = self._open_calls.pop(closing.call, None)
        if call is None:
            return
        result = closing.result
        if isinstance(following, e.VerdictEvent) and following.subject == closing.seq:
            if following.error is not None:
                yield self._without_content(call.id, "failed")
                return
            replaced = [each.verdict.value for each in following.rulings if isinstance(each.verdict, Replace)]
            result = replaced[-1] if replaced else result

        is_error = result.get("status") == "error"
        if self.person.is_operator or (call.shows_its_result and not is_error):
            message_id = f"elsai-{self._seq}-result"
            was_denied = outcome == "denied"
            yield Returned(message_id, call.id, result["content"], is_error, was_denied, self._invocation)
        else:
            yield self._without_content(call.id, outcome if is_error else "done")

    def _without_content(self, call_id: str, outcome: str) -> Returned:
        content = [{"text": _OUTCOMES.get(outcome, "The call failed.")}]
        is_error = outcome not in ("done", "approved")
        message_id = f"elsai-{self._seq}-outcome"
        return Returned(message_id, call_id, content, is_error, outcome == "denied", self._invocation)


def _outcome_of(event: e.AnswerEvent) -> str:
    if event.expired:
        return "unanswered"
    return "denied" if event.answer is False or isinstance(event.answer, Deny) else "approved"
