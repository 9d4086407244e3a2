"""The checkpoints of long logs, in a database.

A log has at most one. Its checksum is chained to the row that it follows, and the log's rows are checked
before it is believed. So a log opens the same, or fails the same, with it or without it.
"""

from hashlib import sha256

from elsai.core.checkpoint import SHAPE, from_checkpoint
from elsai.core.state import State
from elsai.errors import LogFormatError
from elsai.stores._rows import RowReader
from elsai.stores._sql import Query, SqlClaim, SqlStore, name_of


class CheckpointedStore(SqlStore):
    def _checkpoint(self, session_id: str) -> State | None:
        found = self._query(
            "SELECT seq, checksum, data FROM elsai_checkpoints "
            "WHERE log = (SELECT id FROM elsai_logs WHERE name = ?)",
            [name_of(session_id)],
        )
        if not found or tuple(map(type, found[0])) != (int, bytes, bytes):
            return None
        [(seq, checksum, data)] = found
        chain = self._chain_at(session_id, seq)
        if chain is None or checksum != _checksum(chain, data):
            return None
        return from_checkpoint(data)

    def _chain_at(self, session_id: str, seq: int) -> bytes | None:
        """The checksum of the row that ends there. If any row is damaged, it is for the fold to say where."""
        head, chain = self._head(self._query, session_id), None
        reader = RowReader(session_id, self._place, 1)
        try:
            for row in self._rows(self._query, session_id, head, reader) if head else ():
                reader.skip(row)
                chain = row.checksum if row.last == seq else chain
        except LogFormatError:
            return None
        return chain

    def _replace_checkpoint(self, claim: SqlClaim, seq: int, data: bytes, query: Query) -> None:
        """Inside a transaction."""
        head = self._head(query, claim.session_id, self._LOCK_ROW)
        if head is not None and (head.log, head.seq) == (claim.log, seq):
            query("DELETE FROM elsai_checkpoints WHERE log = ?", [head.log])
            values = [head.log, seq, _checksum(head.checksum, data), data]
            query("INSERT INTO elsai_checkpoints VALUES (?, ?, ?, ?)", values)


def _checksum(chain: bytes, data: bytes) -> bytes:
    return sha256(SHAPE + chain + data).digest()[:16]
