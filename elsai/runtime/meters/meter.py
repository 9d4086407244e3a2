"""Meters: the limits on a run that are not in its own log, such as a budget, its caller's or an eval's.

`decide` keeps a run within the limits that its log holds. What others have spent is a fact from outside, so
the runner asks its meters before each step that `needs_admission`, and logs their refusal as the run's end.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from contextvars import ContextVar
from typing import TypeAlias

from elsai.core.events import AfterModelCallEvent, ResumedEvent
from elsai.runtime.meters.in_flight import Reservation, Room

Billed: TypeAlias = AfterModelCallEvent | ResumedEvent
"""The end of a model call, or a resume that is charged an estimate for a call that was cut off."""


class Meter(ABC):
    """One limit on a run's model calls."""

    @property
    def counts_dollars(self) -> bool:
        """Whether a model call whose cost is unknown needs an estimate."""
        return False

    @abstractmethod
    async def admit(self) -> str | None:
        """Give `None` if a model call may begin, and else the stop reason that the invocation ends with."""

    @abstractmethod
    def count(self, event: Billed) -> None:
        """Hear what the run has spent."""

    def rooms(self) -> Sequence[Room]:
        """List where a model call needs a place, beside the calls of other runs."""
        return ()

    def expect(self, call: Reservation) -> None:  # noqa: B027
        """Hear which model call is about to ask for that place, and then to be admitted."""

    def waiting(self) -> AbstractContextManager[object]:
        """Give a `with` block that lasts as long as a call waits for that place."""
        return nullcontext()


EVALS_METER = ContextVar[Callable[[], Meter] | None]("elsai_evals_meter", default=None)
"""Within an eval, what gives the meter for a run that one of its graders, hooks or tools starts by itself."""


class Meters:
    """All the meters of one run, and the place that its next model call has under them."""

    def __init__(self, meters: Sequence[Meter]) -> None:
        self.are_any = bool(meters)
        self._meters = meters
        self._reservation: Reservation | None = None

    @property
    def counts_dollars(self) -> bool:
        """Whether any of them does."""
        return self.are_any and any(meter.counts_dollars for meter in self._meters)

    async def admit(self) -> str | None:
        """Give the stop reason of the first meter that refuses a model call, if any does."""
        for meter in self._meters:
            if (stop_reason := await meter.admit()) is not None:
                return stop_reason
        return None

    def count(self, event: Billed) -> None:
        """Tell every meter what the run has spent. A model call that has ended gives up its place."""
        for meter in self._meters:
            meter.count(event)
        if self._reservation is not None and isinstance(event, AfterModelCallEvent):
            self._reservation.learn_from(event)
            self.release()

    def note_that_the_reader_lags(self) -> None:
        """Hear that the model call is held up by the reader of its stream, who may never come back."""
        if self._reservation is not None:
            self._reservation.learn_from_the_request()

    def rooms(self) -> list[Room]:
        """List all in which a model call needs a place."""
        return [room for meter in self._meters for room in meter.rooms()]

    def reserve_if_free(self, reservation: Reservation) -> bool:
        """Take a place for the next model call, if that needs no wait, and say whether it has."""
        self._expect(reservation)
        return reservation.take_if_free()

    async def reserve(self, reservation: Reservation) -> None:
        """Wait for a place for the next model call, and keep it until that is counted or `release`."""
        self._expect(reservation)
        with ExitStack() as stack:
            for meter in self._meters:
                stack.enter_context(meter.waiting())
            await reservation.wait_for_room()

    def _expect(self, reservation: Reservation) -> None:
        self.release()
        self._reservation = reservation
        for meter in self._meters:
            meter.expect(reservation)

    def release(self) -> None:
        """Give up that place."""
        if self._reservation is not None:
            self._reservation.release()
            self._reservation = None
