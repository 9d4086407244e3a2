"""The five fields that every event has."""

from datetime import UTC, datetime
from enum import StrEnum

from attrs import frozen


class Phase(StrEnum):
    """The five states of the loop."""

    AWAITING_MODEL = "AwaitingModel"
    EXECUTING_TOOLS = "ExecutingTools"
    TRIMMING = "Trimming"
    RETRYING = "Retrying"
    DONE = "Done"


@frozen(kw_only=True, eq=False, repr=False)
class Header:
    """An event's place in its log. `seq` counts from 1 without gaps, and `phase` is the phase after it."""

    seq: int = 0
    time: datetime = datetime.min.replace(tzinfo=UTC)
    phase: Phase = Phase.DONE
    session_id: str = ""
    invocation: int = 0


HEADER = ("seq", "time", "phase", "session_id", "invocation")

# A frozen class refuses assignment, but the descriptors of its slots do not.
_set_seq = vars(Header)["seq"].__set__
_set_time = vars(Header)["time"].__set__
_set_phase = vars(Header)["phase"].__set__
_set_session_id = vars(Header)["session_id"].__set__
_set_invocation = vars(Header)["invocation"].__set__


def assign_header(
    event: Header, seq: int, time: datetime, phase: Phase, session_id: str, invocation: int
) -> None:
    """Fill in the header of a new event that nobody else holds yet.

    It is done in place, because building the event a second time would double its cost.
    """
    _set_seq(event, seq)
    _set_time(event, time)
    _set_phase(event, phase)
    _set_session_id(event, session_id)
    _set_invocation(event, invocation)
