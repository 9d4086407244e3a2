"""Knowing that code runs for a trial or a verification, which must leave no work for workers.

A hook or a tool may have captured any agent, on any store. So this goes by who is calling, and not by which
log is named.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from elsai.core.data.options import Mode

_IS_A_TRIAL = ContextVar("elsai_is_a_trial", default=False)
_MODE = ContextVar[Mode]("elsai_mode", default="live")


@contextmanager
def in_mode(mode: Mode) -> Iterator[None]:
    """Give the runs that the code within starts this mode. Only a live one has durable subscribers."""
    token = _MODE.set(mode)
    try:
        yield
    finally:
        _MODE.reset(token)


@contextmanager
def as_a_trial(mode: Mode = "eval") -> Iterator[None]:
    """Have the code within, and the tasks and tools that it starts, submit and withdraw nothing."""
    token = _IS_A_TRIAL.set(True)
    try:
        with in_mode(mode):
            yield
    finally:
        _IS_A_TRIAL.reset(token)


def current_mode() -> Mode:
    """Give the mode that the running code is within."""
    return _MODE.get()


def is_in_a_trial() -> bool:
    """Whether the running code is within `as_a_trial`."""
    return _IS_A_TRIAL.get()
