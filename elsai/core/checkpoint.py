"""A state as bytes, so that a long log opens without being folded again.

A checkpoint is only a cache of the fold. One made under another `SHAPE` is passed over, so it is no part of
the log format.
"""

from collections import deque
from collections.abc import Iterator
from functools import cache
from typing import Any, get_args

import attrs
import msgspec

from elsai.core.data.frozen import FrozenDict, freeze_trusted
from elsai.core.data.verdicts import Answer, Deny, Replace, Respond
from elsai.core.events import Event
from elsai.core.loop.batch import Batch, ChildAnswers, SavedBatch, ToolCall
from elsai.core.loop.steps import FinishedStep, WorkflowProgress
from elsai.core.machine import TABLE
from elsai.core.state import State
from elsai.errors import LogFormatError

_CHECKPOINT_EVENTS = 1000  # fewer are folded about as fast as a checkpoint is read
CHECKPOINT_EVENTS_AT_A_PAUSE = 100  # a log may be opened anew for each of many answers

_REVISION = 8  # raise it whenever `evolve` comes to give another state for the same events
# So many messages, and so many calls or finished steps, are saved in the time that one event takes to fold.
_MESSAGES_PER_EVENT = 2
_CALLS_PER_EVENT = 8
_SAVED: dict[str, Any] = {field.name: field.type for field in msgspec.structs.fields(State)}
_SAVED |= {"batch": SavedBatch, "awaiting_verdict": dict[str, Any] | None}


def _field_names(fields: dict[str, Any]) -> Iterator[str]:
    """Name some fields, and those of the structs that they hold."""
    for name, kind in fields.items():
        yield name
        if isinstance(kind, msgspec.StructMeta):
            yield from _field_names(kind.__annotations__)


_HELD_IN_COLLECTIONS = {kind.__name__: kind for kind in (WorkflowProgress, FinishedStep, ToolCall)}
SHAPE = repr(
    [_REVISION, *(event.__name__ for event in TABLE), *_field_names(_SAVED | _HELD_IN_COLLECTIONS)]
).encode()


def is_worth_saving(state: State, new_events: int) -> bool:
    """Whether enough events have come since the last checkpoint.

    A larger state waits longer, so that the cost per event stays flat.
    """
    is_paused = state.batch.has_questions_or_sleepers
    if new_events < (CHECKPOINT_EVENTS_AT_A_PAUSE if is_paused else _CHECKPOINT_EVENTS):
        return False
    finished_steps = 0 if state.workflow is None else len(state.workflow.finished)
    calls = len(state.batch.calls) + finished_steps
    return new_events >= len(state.messages) / _MESSAGES_PER_EVENT + calls / _CALLS_PER_EVENT


def to_checkpoint(state: State) -> bytes:
    """Encode a state, wherever in a run it is."""
    fields = msgspec.structs.asdict(state)
    fields["batch"] = state.batch.saved()
    if state.awaiting_verdict is not None:
        fields["awaiting_verdict"] = state.awaiting_verdict.to_dict()
    return msgspec.json.encode(fields, enc_hook=list)


def from_checkpoint(data: bytes) -> State | None:
    """Decode a checkpoint, or give `None` for one that cannot be read."""
    try:
        fields = msgspec.structs.asdict(_decoder().decode(data))
        if fields["awaiting_verdict"] is not None:
            fields["awaiting_verdict"] = Event.from_dict(fields["awaiting_verdict"])
    except (ValueError, RecursionError, LogFormatError):
        return None
    fields["batch"] = Batch.restored(fields["batch"])
    state = State(**fields)
    state.user_state = dict(freeze_trusted(state.user_state))
    if state.workflow is not None:
        for step in state.workflow.finished.values():
            step.value = freeze_trusted(step.value)
    configure = state.model.configure
    tools = None if configure.tools is None else tuple(configure.tools)
    state.model.configure = attrs.evolve(configure, tools=tools, hide_tools=tuple(configure.hide_tools))
    return state


@cache
def _decoder() -> "msgspec.json.Decoder[Any]":
    return msgspec.json.Decoder(msgspec.defstruct("Saved", list(_SAVED.items())), dec_hook=_read_custom)


def _read_custom(kind: Any, data: Any) -> Any:
    """Read one of the types that msgspec does not know: frozen data, answers or a deque."""
    if kind is FrozenDict:
        return freeze_trusted(data)
    if kind is ChildAnswers:
        return ChildAnswers((question, _read_answer(answer)) for question, answer in freeze_trusted(data))
    item: Any = get_args(kind)[0]
    return deque(msgspec.convert(data, list[item], dec_hook=_read_custom))


def _read_answer(data: Any) -> Answer:
    """Each kind of answer is known by its fields."""
    if isinstance(data, bool):
        return data
    if "reason" in data:
        return Deny(**data)
    return Respond(**data) if "result" in data else Replace(**data)
