"""The parts of a conversation, as the console shows them. Each has the `seq` of the event that began it."""

from datetime import datetime
from typing import Literal, TypeAlias

from msgspec import Struct

from elsai.core.events import StepKind
from elsai.server._transcripts.questions import Question

CallStatus: TypeAlias = Literal[
    "pending", "asking", "running", "waiting", "done", "failed", "denied", "skipped", "unknown", "recorded"
]


class Attachment(Struct):
    """A file, without its bytes."""

    name: str
    is_an_image: bool


class Prompt(Struct, tag="prompt", kw_only=True):
    """What a person wrote. One that `was_sent` joined a run, and a guard may have given it a `refusal`.

    `source` is the `seq` of the event that has its files.
    """

    seq: int
    source: int
    run: int
    time: datetime
    by: str | None
    text: str
    files: list[Attachment]
    was_sent: bool = False
    refusal: str | None = None


class Reply(Struct, tag="reply", kw_only=True):
    """What an agent said. Its pieces were streamed under the same `id`."""

    seq: int
    id: str
    run: int
    time: datetime
    agent: str | None
    text: str
    html: str


class Wait(Struct):
    """What a call waits for. With an `error` it has failed, and waits for its next try."""

    until: datetime | None
    signal: str | None
    error: str | None
    is_for_a_client: bool


class Call(Struct, tag="call", kw_only=True):
    """A call to the tool `name`, or a workflow's `step`. `child` is a sub-agent's log."""

    seq: int
    run: int
    agent: str | None
    tool_use_id: str
    name: str
    input: str
    step: str | None
    step_kind: StepKind | None
    status: CallStatus = "pending"
    result: str | None = None
    seconds: float = 0.0
    child: str | None = None
    waits: dict[str, Wait] = {}


class Handoff(Struct, tag="handoff", kw_only=True):
    """Another agent answers from here on."""

    seq: int
    source: str | None
    to: str


class FailedTry(Struct, tag="failed_try", kw_only=True):
    """A model call has failed, and is made again at `until`."""

    seq: int
    error: str
    until: datetime


class Retry(Struct, tag="retry", kw_only=True):
    """A run takes up the work of the one before."""

    seq: int
    by: str | None


class Ending(Struct, tag="ending", kw_only=True):
    """The end of a run. `failed_at` is the `seq` of the last event in it that tells of a failure."""

    seq: int
    run: int
    stop_reason: str
    error: str | None
    failed_at: int | None
    can_retry: bool


Entry: TypeAlias = Prompt | Reply | Call | Question | Handoff | FailedTry | Retry | Ending


class Queued(Struct):
    """A message that waits for its turn. A prompt has the id of its `order`, and can be taken back."""

    text: str
    files: list[Attachment]
    order: str | None = None
    not_before: datetime | None = None
