"""A state between invocations as bytes, so that a long log opens without being folded again.

A checkpoint is only a cache of the fold. One made under another `SHAPE` is passed over, so it is no
part of the log format.
"""

import attrs
import cattrs
import msgspec

from elsai.core.codec import TYPES, log_converter
from elsai.core.state import Run, State

_REVISION = 1  # raise it whenever `evolve` comes to give another state for the same events
SHAPE = repr([_REVISION, *TYPES, *attrs.fields_dict(State), *attrs.fields_dict(Run)]).encode()


def to_checkpoint(state: State) -> bytes:
    return msgspec.json.encode(log_converter().unstructure(state))


def from_checkpoint(data: bytes) -> State | None:
    try:
        return log_converter().structure(msgspec.json.decode(data), State)
    except (ValueError, RecursionError, cattrs.BaseValidationError):
        return None
