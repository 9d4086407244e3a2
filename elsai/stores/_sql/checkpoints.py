"""The checkpoint that saves folding a log's events, in the table `elsai_checkpoints`."""

from hashlib import sha256

from elsai.core.checkpoint import SHAPE, from_checkpoint
from elsai.core.state import State
from elsai.errors import LogFormatError
from elsai.stores._sql.database import Query
from elsai.stores._sql.log_row import LogRow
from elsai.stores._sql.reading import checked_rows

_EVENTS_CHECKED_PER_OPENING = 100  # on average
_REMEMBERED_LOGS = 4096


class FullChecks:
    """Which openings from a checkpoint check the rows before it too, which they have no need to read.

    A store's first opening of a log does. After that, one does in as many as the log has hundreds of events.
    So damage is noticed, and yet a log that is opened for each of many answers costs the same each time.
    """

    def __init__(self) -> None:
        self._openings_left: dict[int, int] = {}  # by log. Threads may race, which moves a check by one.

    def is_due(self, log: LogRow) -> bool:
        """Count an opening, and say whether it is to check every row. That holds until they have passed."""
        left = self._openings_left.pop(log.id, 0) - 1
        if left > 0:
            self._openings_left[log.id] = left
        return left <= 0

    def note_passed(self, log: LogRow) -> None:
        """Note that all of a log's rows are sound."""
        if len(self._openings_left) >= _REMEMBERED_LOGS:
            self._openings_left.clear()
        self._openings_left[log.id] = log.seq // _EVENTS_CHECKED_PER_OPENING


def read_checkpoint(query: Query, log: LogRow, full_checks: FullChecks) -> State | None:
    """Give the log's checkpoint, if it has one that can be believed.

    Its checksum is chained to the row that it follows, so it gives the state that the rows gave when they
    were written. It is passed over once they are found damaged.
    """
    found = query("SELECT seq, checksum, data FROM elsai_checkpoints WHERE log = ?", [log.id])
    if not found or tuple(map(type, found[0])) != (int, bytes, bytes):
        return None
    [(seq, checksum, data)] = found
    checks_all = full_checks.is_due(log)
    try:
        rows = checked_rows(query, log, 1 if checks_all else seq)
        follows = [row.checksum for row in rows if row.last == seq]
    except LogFormatError:  # it is for the fold to say where
        return None
    if checks_all:
        full_checks.note_passed(log)
    return from_checkpoint(data) if follows and checksum == _checksum(follows[0], data) else None


def replace_checkpoint(query: Query, log: LogRow, data: bytes) -> None:
    """Store a checkpoint of the whole log, whose row must be locked."""
    query("DELETE FROM elsai_checkpoints WHERE log = ?", [log.id])
    values = [log.id, log.seq, _checksum(log.checksum, data), data]
    query("INSERT INTO elsai_checkpoints VALUES (?, ?, ?, ?)", values)


def _checksum(row_checksum: bytes, data: bytes) -> bytes:
    digest = sha256(SHAPE + row_checksum)
    digest.update(data)
    return digest.digest()[:16]
