"""Prompts, answers and cancels that wait for a worker. Temporal is told only that there is one."""

import hashlib
from typing import Any, Literal, NamedTuple

import msgspec

from elsai.errors import ConfigError
from elsai.stores import PostgresStore
from elsai.stores._database import stored_name
from elsai.stores._sql import SqlExtras
from elsai.stores._store import extras_of

Kind = Literal["prompt", "answer", "cancel"]
COMMAND = "elsai.command"  # the metadata key by which a log shows that it has taken a command


class Command(NamedTuple):
    """`payload` is `None` once it has been dealt with, in that `invocation` or with that `refusal`."""

    number: int
    agent: str
    kind: Kind
    payload: Any
    invocation: int | None
    refusal: str | None


class Inbox:
    """Its methods block."""

    def __init__(self, store: object) -> None:
        if not isinstance(store, PostgresStore):
            raise ConfigError(
                "Workers share their logs in PostgreSQL. Give a postgresql:// URL as the store."
            )
        self.store = store
        extras = extras_of(store)
        assert isinstance(extras, SqlExtras)
        self.extras = extras

    def put(self, session_id: str, command_id: str, agent: str, kind: Kind, payload: dict[str, Any]) -> None:
        """A command id that the log has had before changes nothing."""
        sql = "INSERT INTO elsai_inbox (key, name, agent, kind, payload) VALUES (?, ?, ?, ?, ?)"
        data = msgspec.json.encode(payload | {"id": command_id})
        values = [_key(session_id, command_id), stored_name(session_id), agent, kind, data]
        self.extras.write(f"{sql} ON CONFLICT DO NOTHING", values)

    def settle(self, command: Command, invocation: int | None, refusal: str | None = None) -> None:
        sql = "UPDATE elsai_inbox SET payload = NULL, invocation = ?, refusal = ? WHERE id = ?"
        values = [invocation, refusal and stored_name(refusal), command.number]
        self.extras.write(f"{sql} AND payload IS NOT NULL", values)

    def pending(self, session_id: str) -> list[Command]:
        return self._select("name = ? AND payload IS NOT NULL ORDER BY id", stored_name(session_id))

    def wants_cancel(self, session_id: str) -> bool:
        return bool(
            self._select("name = ? AND payload IS NOT NULL AND kind = 'cancel'", stored_name(session_id))
        )

    def find(self, session_id: str, command_id: str) -> Command | None:
        return next(iter(self._select("key = ?", _key(session_id, command_id))), None)

    def latest(self, session_id: str) -> Command | None:
        return next(iter(self._select("name = ? ORDER BY id DESC LIMIT 1", stored_name(session_id))), None)

    def _select(self, where: str, value: bytes) -> list[Command]:
        sql = f"SELECT id, agent, kind, payload, invocation, refusal FROM elsai_inbox WHERE {where}"
        return [
            Command(
                number,
                agent,
                kind,
                payload and msgspec.json.decode(payload),
                invocation,
                refusal and refusal.decode(),
            )
            for number, agent, kind, payload, invocation, refusal in self.extras.database.query(sql, [value])
        ]


def _key(session_id: str, command_id: str) -> bytes:
    return hashlib.sha256(msgspec.json.encode([session_id, command_id])).digest()
