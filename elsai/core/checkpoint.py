"""A state between invocations as bytes, so that a long log opens without being folded again.

A checkpoint is only a cache of the fold. One made under another `SHAPE` is passed over, so it is no
part of the log format.
"""

from collections.abc import Iterator

import attrs
import cattrs
import msgspec

from elsai.core.codec import log_converter
from elsai.core.machine import TABLE
from elsai.core.state import State

_REVISION = 3  # raise it whenever `evolve` comes to give another state for the same events


def _field_names(cls: type) -> Iterator[str]:
    """Name the fields of a class, and those of the classes that it is made of."""
    for field in attrs.fields(cls):
        yield field.name
        if isinstance(field.type, type) and attrs.has(field.type):
            yield from _field_names(field.type)


SHAPE = repr([_REVISION, *(event.__name__ for event in TABLE), *_field_names(State)]).encode()


def to_checkpoint(state: State) -> bytes:
    """Encode a state that is at rest."""
    return msgspec.json.encode(log_converter().unstructure(state))


def from_checkpoint(data: bytes) -> State | None:
    """Decode a checkpoint, or give `None` for one that cannot be read."""
    try:
        return log_converter().structure(msgspec.json.decode(data), State)
    except (ValueError, RecursionError, cattrs.BaseValidationError):
        return None
