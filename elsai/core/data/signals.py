"""Signals, as a run holds them until a wait takes them."""

from datetime import datetime

from msgspec import Struct

from elsai.core.data.frozen import FrozenDict
from elsai.errors import ConfigError

MAX_SIGNALS = 1000
"""The most signals that one log holds for waits to take."""
MAX_SIGNAL_BYTES = 2**20

_MAX_NAME = 200


class HeldSignal(Struct, frozen=True):
    """A signal that the event `seq` has logged. `content` has its value under "value"."""

    seq: int
    sent: datetime
    content: FrozenDict


class Wake(Struct, frozen=True):
    """Word from outside a log that its wait or question `id` is over.

    With `content`, a signal has ended it, whose value is under "value". Without, its time has come.
    """

    id: str
    content: FrozenDict | None = None


def checked_signal_name(name: object) -> str:
    """Give a valid name for a signal, and raise `ConfigError` for anything else."""
    if isinstance(name, str) and 0 < len(name) <= _MAX_NAME and name.isprintable():
        return str.__str__(name)
    raise ConfigError(f"A signal's name is printable text of 1 to {_MAX_NAME} characters, not {name!r:.60}.")
