"""PostgreSQL's tables. Names and events are bytes, because text and jsonb refuse NUL."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from psycopg import Connection

# Each step takes the tables to the next layout. A released one never changes.
_STEPS = (
    """
    CREATE TABLE elsai_layout (version integer NOT NULL);
    CREATE TABLE elsai_logs (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name bytea NOT NULL,
        epoch bigint NOT NULL DEFAULT 0, seq bigint NOT NULL DEFAULT 0, base bigint NOT NULL DEFAULT 1,
        checksum bytea NOT NULL DEFAULT '', updated bigint NOT NULL DEFAULT 0,
        status text NOT NULL DEFAULT 'idle', writer text, cancel boolean NOT NULL DEFAULT false
    ) WITH (fillfactor = 70);
    CREATE UNIQUE INDEX elsai_logs_once ON elsai_logs (sha256(name));
    CREATE INDEX elsai_logs_by_name ON elsai_logs USING hash (name);
    CREATE INDEX elsai_cancels ON elsai_logs (id) WHERE cancel;
    CREATE TABLE elsai_commits (
        id bigint GENERATED ALWAYS AS IDENTITY, xid xid8 NOT NULL DEFAULT pg_current_xact_id(),
        log bigint NOT NULL, first_seq bigint NOT NULL, last_seq bigint NOT NULL, base bigint NOT NULL,
        version integer NOT NULL, previous bytea NOT NULL, checksum bytea NOT NULL, data bytea NOT NULL,
        PRIMARY KEY (log, last_seq)
    );
    CREATE INDEX elsai_commits_in_order ON elsai_commits (xid, id);
    CREATE TABLE elsai_checkpoints (
        log bigint PRIMARY KEY, seq bigint NOT NULL, checksum bytea NOT NULL, data bytea NOT NULL
    );
    CREATE TABLE elsai_inbox (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, key bytea NOT NULL UNIQUE, name bytea NOT NULL,
        agent text NOT NULL, kind text NOT NULL, payload bytea, invocation bigint, refusal bytea
    );
    CREATE INDEX elsai_inbox_by_name ON elsai_inbox USING hash (name);
    """,
)
LAYOUT = len(_STEPS)
_SETTING_UP = int.from_bytes(b"elsai-ddl"[:8])


def layout_of(connection: "Connection[Any]") -> int:
    sql = "SELECT 1 FROM pg_tables WHERE tablename = 'elsai_layout' AND schemaname = current_schema()"
    if not connection.execute(sql).fetchall():
        return 0
    return int(connection.execute("SELECT max(version) FROM elsai_layout").fetchall()[0][0])


def create_tables(connection: "Connection[Any]") -> None:
    if layout_of(connection) < LAYOUT:
        with connection.transaction():
            connection.execute("SELECT pg_advisory_xact_lock(%s)", [_SETTING_UP])
            for version in range(layout_of(connection), LAYOUT):
                connection.execute(_STEPS[version])
                connection.execute("INSERT INTO elsai_layout VALUES (%s)", [version + 1])
