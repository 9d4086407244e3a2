"""The shapes of what elsai's own routes give, from which /openapi.json has its schemas."""

from datetime import datetime
from typing import Any, Literal, NotRequired, TypedDict


class Accepted(TypedDict):
    """It is durable, and will be done."""


class Place(TypedDict):
    """It is durable. Follow the session past the event `seq` to see it done."""

    seq: int


class Sent(TypedDict):
    """The message is durable. `running` says whether a run is under way to take it."""

    running: bool


class Content(TypedDict):
    """A message. Each block has one key: text, image, document, toolUse or toolResult."""

    role: Literal["user", "assistant"]
    content: list[dict[str, Any]]


class Message(Content):
    """A message of the conversation. The assistant's says which `agent` it is from."""

    id: str
    invocation: int
    agent: NotRequired[str | None]


class Question(TypedDict):
    """A question that waits. Whoever may not answer it gets only its `id`."""

    id: str
    call_id: NotRequired[str]
    kind: NotRequired[Literal["approval", "crash", "question"]]
    reason: NotRequired[str]
    name: NotRequired[str]
    input: NotRequired[dict[str, Any]]
    expires: NotRequired[datetime | None]


class Wait(TypedDict):
    """A call that waits. With `client`, the client runs it. `signal` and `error` are the operator's."""

    id: str
    call_id: str | None
    until: datetime | None
    client: NotRequired[bool]
    name: NotRequired[str]
    input: NotRequired[dict[str, Any]]
    signal: NotRequired[str | None]
    error: NotRequired[str | None]


class _Outlook(TypedDict):
    interrupts: list[Question]
    waits: list[Wait]
    wake_at: datetime | None
    needs_resume: NotRequired[bool]
    error: NotRequired[str]


class Result(_Outlook):
    """How a run has ended or come to rest. `needs_resume` and `error` are the operator's."""

    stop_reason: str
    invocation: int
    text: str
    output: Any
    usage: dict[str, int]


class Session(_Outlook):
    """A conversation as of the event `seq`. `needs_resume` and `error` are the operator's."""

    status: str
    seq: int
    messages: list[Message]
    queued: list[Content]


class Rewound(TypedDict):
    """Drop the messages whose `invocation` is `before` or later."""

    before: int


class Progress(TypedDict):
    """How far a call has got."""

    toolUseId: str
    message: str | None
    done: float | None
    total: float | None


class StreamItem(TypedDict, total=False):
    """The data of one event in a caller's stream, which has one of these keys. The last has the `result`."""

    data: str
    reset: bool
    message: Message
    progress: Progress
    rewound: Rewound
    result: Result
