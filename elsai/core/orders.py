"""What an order may ask of a log. This is what a store keeps as its `content`, so it is part of the format.

Each kind knows its lane, and the event that logs it. The order is settled in that event's very commit.

A new kind changes no store, to which an order is bytes in a lane. An older release leaves it waiting.

- Add it to `Queued`, which begins an invocation, to `Mail`, which wakes no log, or else to `Content`. An
  urgent one names its invocation, so that it can touch no other. Its log is due until it is settled, so
  `drive` must log or refuse it at once. If it may come before the run wants it, keep it in the state.
- Give `Sender` a method that checks it and passes it to `_place`, which sees to keys, labels and races.
  `Agent` reaches that through `LogAccess.with_sender`.
- Mail needs only an `event_for`. Any other gets a case in `_Driver._carry_out` and in `command_for`, which
  serve a log with no writer. For a live run to hear of it, add it to `Intake.begin` and `Intake.hear_of`.
- Say how it is imported (`replay/_import.py`), redacted (`replay/_redact.py`) and listed (`cli/_outlook.py`).
- For a route, give `Submitter` a method and add an `Endpoint`.
- Test it in `tests/scheduling`, with a crash at every commit.
"""

from collections.abc import Iterable, Mapping
from datetime import datetime
from functools import cache
from hashlib import sha256
from typing import Any, ClassVar, Literal, TypeAlias, get_args

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from elsai.core import events as e
from elsai.core.data.frozen import FrozenDict, freeze_logged
from elsai.core.data.labels import MAX_LABELS, freeze_labels, relabelled
from elsai.core.data.messages import LoggedMessage, check_message
from elsai.core.loop.feedback import check_feedback
from elsai.core.loop.queue import check_sent
from elsai.core.state import State

ERASE_ID = "erase"


class _Content(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="kind"):
    lane: ClassVar[Literal["queued", "urgent", "mail"]]

    key: str | None = None
    """The sender's idempotency key."""

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)


class _Queued(_Content, frozen=True, kw_only=True):
    lane = "queued"

    limits: dict[str, Any] | None = None
    metadata: dict[str, Any] = {}
    not_before: datetime | None = None

    def is_logged_by(self, event: e.Event) -> bool:
        return isinstance(event, e.BeforeInvocationEvent)


class Prompt(_Queued, frozen=True, kw_only=True, tag="prompt"):
    """Begin an invocation, in a log that has these `labels`."""

    messages: list[dict[str, Any]]
    labels: dict[str, str] = {}
    output_schema: dict[str, Any] | None = None
    agent_labels: dict[str, str] = {}
    """Those of the agent that it was submitted to, which tell that from a namesake of another tenant."""


class Retry(_Queued, frozen=True, kw_only=True, tag="retry"):
    """Go on after a failure, as `resume(retry=True)` does."""


class Answers(_Content, frozen=True, kw_only=True, tag="answers"):
    """Answer questions of that `invocation`. Each answer is an `AnswerEvent`, as `to_dict` gives it."""

    lane = "urgent"

    invocation: int
    answers: list[dict[str, Any]]
    metadata: dict[str, Any] = {}

    def given(self) -> dict[str, Any]:
        """Give the answers by the ids of their questions."""
        events = map(e.Event.from_dict, self.answers)
        return {event.id: event.answer for event in events if isinstance(event, e.AnswerEvent)}

    def open_ids(self, state: State) -> set[str]:
        """Name the questions that it could still answer. A later invocation has none."""
        if state.invocation != self.invocation:
            return set()
        return {asked.id for asked in state.batch.interrupts()}

    def still_open(self, state: State) -> "Answers | None":
        """Leave out the answers whose questions are closed, as some are after a crash between two of them."""
        open_ids = self.open_ids(state)
        answers = [answer for answer in self.answers if answer.get("id") in open_ids]
        return replace(self, answers=answers) if answers else None

    def is_logged_by(self, event: e.Event) -> bool:
        """Only the last answer counts, so that a crash between two of them loses none."""
        return isinstance(event, e.AnswerEvent) and event.id == self.answers[-1]["id"]


class Cancel(_Content, frozen=True, kw_only=True, tag="cancel"):
    """End that `invocation`, and no other."""

    lane = "urgent"

    invocation: int

    def is_logged_by(self, event: e.Event) -> bool:
        """An invocation that ends by itself meanwhile needs no more."""
        return isinstance(event, e.CancelRequestedEvent | e.AfterInvocationEvent)


class Rewind(_Content, frozen=True, kw_only=True, tag="rewind"):
    """Go back to `before` an invocation, if the log's latest is still that `invocation`. Then take `prompt`.

    With a prompt it is settled only as that begins, and the log says whether it was rewound already.
    """

    lane = "urgent"

    event_id: str
    invocation: int
    before: int
    prompt: Prompt | None = None
    files: bool = True
    by_a_caller: bool = False
    """Whether a server's caller has asked for it, who may discard only what is their own."""

    def is_logged_by(self, event: e.Event) -> bool:
        """Its last step settles it."""
        return isinstance(event, e.RewoundEvent if self.prompt is None else e.BeforeInvocationEvent)


class Erase(_Content, frozen=True, kw_only=True, tag="erase"):
    """End the invocation, and erase the log once nothing stands in the way. A log has one, as `ERASE_ID`."""

    lane = "urgent"

    def is_logged_by(self, event: e.Event) -> bool:
        """It is never settled, but goes with its log."""
        return False


class _Signal(_Content, frozen=True, kw_only=True):
    event_id: str
    name: str
    value: Any = None

    def event_for(self, sent: datetime, *, is_unused: bool) -> e.Event:
        """Give the event that logs it."""
        value = freeze_logged(self.value)
        return e.SignalReceivedEvent(
            name=self.name, value=value, sent=sent, id=self.event_id, unused=is_unused, key=self.key
        )

    def is_logged_by(self, event: e.Event) -> bool:
        return isinstance(event, e.SignalReceivedEvent) and event.id == self.event_id


class Signal(_Signal, frozen=True, kw_only=True, tag="signal"):
    """Give a signal to that `invocation`, which was under way when it was sent."""

    lane = "urgent"

    invocation: int


class EarlySignal(_Signal, frozen=True, kw_only=True, tag="early signal"):
    """Give a signal to the invocation that the queued order `prompt` is to begin. It wakes nobody."""

    lane = "mail"

    prompt: str


_MailEvent: TypeAlias = e.MessageReceivedEvent | e.LabelledEvent | e.FeedbackEvent


class _Mail(_Content, frozen=True, kw_only=True):
    lane = "mail"

    event_id: str

    def is_logged_by(self, event: e.Event) -> bool:
        return isinstance(event, _MailEvent) and event.id == self.event_id


class Message(_Mail, frozen=True, kw_only=True, tag="message"):
    """Add a message before the next model call."""

    message: dict[str, Any]

    def __post_init__(self) -> None:
        check_message(self.message)
        check_sent(self.frozen_message)

    @property
    def frozen_message(self) -> LoggedMessage:
        """The message, as a log keeps it."""
        message: LoggedMessage = freeze_logged(self.message)
        return message

    def event_for(self, state: State) -> e.Event:
        """Give the event that logs it."""
        return e.MessageReceivedEvent(message=self.frozen_message, id=self.event_id)


class Labels(_Mail, frozen=True, kw_only=True, tag="labels"):
    """Add or change `labels`, and take away those with the keys `removed`."""

    labels: dict[str, str]
    removed: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        freeze_labels(self.labels)

    def event_for(self, state: State) -> e.Event:
        """Give the event that logs them. Those that the log has had no room for since are left out."""
        labels = {key: value for key, value in self.labels.items() if key not in state.fixed_labels}
        removed = tuple(key for key in self.removed if key not in state.fixed_labels)
        if len(relabelled(state.labels, labels, removed)) > MAX_LABELS:
            labels = {key: value for key, value in labels.items() if key in state.labels}
        return e.LabelledEvent(labels=FrozenDict(labels), id=self.event_id, removed=removed)


class Feedback(_Mail, frozen=True, kw_only=True, tag="feedback"):
    """Give that `invocation` a score, or with none take one back."""

    invocation: int
    name: str
    score: float | None
    comment: str | None = None

    def __post_init__(self) -> None:
        check_feedback(self.score, self.comment, self.name)

    def event_for(self, state: State) -> e.FeedbackEvent:
        """Give the event that logs it."""
        return e.FeedbackEvent(
            about=self.invocation, name=self.name, score=self.score, comment=self.comment, id=self.event_id
        )


def with_labels_of(mail: Iterable["Content"], labels: Mapping[str, str]) -> dict[str, str]:
    """Give labels as the changes among some mail leave them."""
    changed = dict(labels)
    for each in mail:
        if isinstance(each, Labels):
            changed = relabelled(changed, each.labels, each.removed)
    return changed


Queued: TypeAlias = Prompt | Retry
Remark: TypeAlias = Labels | Feedback
"""The mail that no model is to see, and so may be logged at any time."""
Mail: TypeAlias = Message | Remark
AnySignal: TypeAlias = Signal | EarlySignal
Content: TypeAlias = Queued | Answers | Cancel | Rewind | Erase | AnySignal | Mail
SIGNAL_KINDS = frozenset(each.__struct_config__.tag for each in get_args(AnySignal))
KINDS = frozenset(each.__struct_config__.tag for each in get_args(Content))
"""Those that this release knows. Any other is a newer release's, and is left for that."""


class Taken(Struct, frozen=True):
    """An order's id, what it asks, and when the store `received` it."""

    id: str
    content: Content
    received: datetime


def encode(content: Content) -> bytes:
    """Give what a store keeps."""
    return msgspec.json.encode(content)


def decode(data: bytes) -> Content:
    """Read what `encode` gave. Anything else raises `ValueError`."""
    try:
        content: Content = _decoder().decode(data)
    except (TypeError, RecursionError) as error:
        raise ValueError(str(error)) from None
    return content


@cache
def _decoder() -> "msgspec.json.Decoder[Any]":
    return msgspec.json.Decoder(Content)


def id_for(session_id: str, key: str) -> str:
    """Give the id of the order that has this idempotency key. It outlives the content, so it is a hash."""
    return sha256(msgspec.json.encode([session_id, key])).hexdigest()
