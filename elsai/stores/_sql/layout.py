"""The tables that both databases declare alike. Each has the rest in the module `tables` of its package.

- `elsai_logs` has each log's head and writer, and when it next needs a worker.
- `elsai_commits` has the events, as `rows` defines them.
- `elsai_orders` has what waits to be logged. Afterwards only an order's id, hash and outcome stay, so that it
  counts once.
- `elsai_records` has small values that are kept beside the logs.
- `elsai_ledger` has the dollars that budgets have counted, by label and minute.
- `elsai_receipts` has, for a day, a random id of each write with no event or order, so that it counts once if
  its connection is lost.
- `elsai_blobs` has workspaces' files and snapshots by SHA-256, and `elsai_blob_links` the logs that refer to
  them.
- `elsai_deleted` has a hash of each deleted log's name.
- On PostgreSQL, `elsai_layout` has `LAYOUT`, which SQLite keeps in `user_version`, and `elsai_eras` keeps
  cursors valid across a dump and restore.
- `elsai_checkpoints` and the `elsai_index` tables are caches, and no part of the format. A release passes
  over what it would not have written.

Times are microseconds since 1970. Text that users choose is UTF-8 in bytes, as PostgreSQL's text refuses NUL.

A log's `due` is `due_time`, worked out from its own row. `urgent_due` and `queued_due` are the earliest of
the orders that wait in those lanes, and `labels` is a JSON object. No index of `elsai_logs` has a column
whose value a usual append changes on PostgreSQL, so that its update touches none of them.
"""

from typing import NamedTuple

LAYOUT = 2


class Dialect(NamedTuple):
    """The pieces of SQL in which the databases differ."""

    bytes_type: str
    keyed_table: str
    """What the definition of a table ends with, if its rows are small and only found by its key."""
    generated_column: str
    """How a column that is worked out from others is kept."""
    order_keys: str
    """The key of `elsai_orders`, and the column that tells the index which orders are new."""
    own_statements: tuple[str, ...]
    """Its own tables and indexes that layout 1 lacks, or may lack."""


def plan_columns(dialect: Dialect) -> tuple[str, ...]:
    """Give the columns of `elsai_logs` that layout 1 lacks."""
    blob = dialect.bytes_type
    return (
        "last_order bigint NOT NULL DEFAULT 0",
        f"labels {blob}",
        f"agent {blob}",
        "wake_at bigint",
        f"obstacle {blob}",
        "urgent_due bigint",
        "queued_due bigint",
        f"""due bigint GENERATED ALWAYS AS (CASE
            WHEN obstacle IS NOT NULL THEN wake_at
            WHEN wake_at IS NOT NULL OR status IN ('paused', 'sleeping')
                THEN {_earlier("wake_at", "urgent_due")}
            ELSE {_earlier("queued_due", "urgent_due")} END) {dialect.generated_column}""",
    )


def order_tables(dialect: Dialect) -> tuple[str, ...]:
    """Give the tables and indexes that layout 1 lacks, or may lack."""
    blob = dialect.bytes_type
    return (
        "CREATE INDEX elsai_logs_due ON elsai_logs (agent, due) WHERE due IS NOT NULL",
        "CREATE INDEX elsai_logs_stuck ON elsai_logs (agent) WHERE obstacle IS NOT NULL",
        f"""CREATE TABLE elsai_orders (
            log bigint NOT NULL, id {blob} NOT NULL, number bigint NOT NULL, kind text NOT NULL,
            lane text NOT NULL, digest {blob}, agent {blob}, due bigint NOT NULL, received bigint NOT NULL,
            settled boolean NOT NULL, invocation bigint, seq bigint, refusal {blob}, content {blob},
            {dialect.order_keys})""",
        "CREATE INDEX elsai_orders_by_due ON elsai_orders (log, lane, due, number) WHERE NOT settled",
        "CREATE INDEX elsai_orders_waiting ON elsai_orders (log, lane, number) WHERE NOT settled",
        "CREATE INDEX elsai_orders_by_kind ON elsai_orders (kind, log) WHERE NOT settled",
        "CREATE INDEX elsai_orders_not_mail ON elsai_orders (log, number) WHERE lane <> 'mail'",
        f"""CREATE TABLE elsai_records (
            kind text NOT NULL, key {blob} NOT NULL, log bigint, due bigint, version bigint NOT NULL,
            value {blob} NOT NULL, PRIMARY KEY (kind, key))""",
        "CREATE INDEX elsai_records_due ON elsai_records (kind, due, key) WHERE due IS NOT NULL",
        "CREATE INDEX elsai_records_by_log ON elsai_records (log) WHERE log IS NOT NULL",
        f"CREATE TABLE elsai_blobs (hash text NOT NULL PRIMARY KEY, content {blob} NOT NULL)",
        f"""CREATE TABLE elsai_blob_links (
            log bigint NOT NULL, hash text NOT NULL, PRIMARY KEY (log, hash)) {dialect.keyed_table}""",
        "CREATE INDEX elsai_blob_links_by_hash ON elsai_blob_links (hash)",
        f"""CREATE TABLE elsai_ledger (
            per {blob} NOT NULL, value_hash {blob} NOT NULL, minute bigint NOT NULL, slot bigint NOT NULL,
            value {blob} NOT NULL, budgets {blob} NOT NULL, dollars double precision NOT NULL,
            PRIMARY KEY (per, value_hash, minute, slot)) {dialect.keyed_table}""",
        f"CREATE TABLE elsai_receipts (id {blob} NOT NULL PRIMARY KEY, written bigint NOT NULL)",
        "CREATE INDEX elsai_receipts_by_time ON elsai_receipts (written)",
        f"CREATE TABLE IF NOT EXISTS elsai_deleted (name_hash {blob} PRIMARY KEY) {dialect.keyed_table}",
        *dialect.own_statements,
    )


def _earlier(one: str, other: str) -> str:
    """SQL for the earlier of two times, either of which may be NULL."""
    return f"CASE WHEN {one} < {other} THEN {one} ELSE coalesce({other}, {one}) END"
