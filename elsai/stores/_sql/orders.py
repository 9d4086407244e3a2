"""Orders, in the table `elsai_orders`, and the logs that are due.

A row belongs to a log's id, which is never used again, and not to its name. Once it is settled, the row stays
without its content. So a `put` that is repeated, after a commit of unknown fate, cannot count twice.
To write a log's orders, hold the lock on its own row.
"""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any

import msgspec

from elsai.stores._sql.database import NO_LIMIT, Database, Query, batches, placeholders, stored_text, text_of
from elsai.stores._sql.log_row import SET_PLAN, LogRow, create_row, find_row, locked_row, plan_values
from elsai.stores._sql.rows import from_micros, to_micros
from elsai.stores._types import Due, Head, Lane, Order, Plan, Settlement, check_put

_COLUMNS = "id, kind, lane, content, digest, agent, due, number, received, settled, invocation, seq, refusal"
_FIRST_DUE = "SELECT min(o.due) FROM elsai_orders o WHERE log = elsai_logs.id AND NOT settled"
_SET_FIRST_DUE = (
    f"urgent_due = ({_FIRST_DUE} AND lane = 'urgent'), queued_due = ({_FIRST_DUE} AND lane = 'queued')"
)


class Orders:
    """The orders of a log, which is given by its id or its name. Either way a read is one query."""

    def __init__(self, query: Query, log: int | str) -> None:
        self._query = query
        self._log_sql = "?" if isinstance(log, int) else "(SELECT id FROM elsai_logs WHERE name = ?)"
        self._log_value = log if isinstance(log, int) else stored_text(log)

    def get(self, order_id: str) -> Order | None:
        """The order with this id."""
        found = self._select("id = ?", stored_text(order_id))
        return found[0] if found else None

    def last(self) -> Order | None:
        """The last order that was not mail."""
        found = self._select("lane <> 'mail' ORDER BY number DESC LIMIT 1")
        return found[0] if found else None

    def waiting(self, lane: Lane, limit: int | None = None) -> list[Order]:
        """Those that wait in a lane, in their turn."""
        turn = "due, number" if lane == "queued" else "number"
        most = NO_LIMIT if limit is None else limit
        return self._select(f"lane = ? AND NOT settled ORDER BY {turn} LIMIT ?", lane, most)

    def urgent_and_mail(self) -> list[Order]:
        """Those that wait in these two lanes, by number."""
        found = self._select("lane IN ('mail', 'urgent') AND NOT settled")
        return sorted(found, key=lambda order: order.number)

    def count(self, lane: Lane) -> int:
        """Count those that wait in a lane."""
        [(count,)] = self._columns("count(*)", "lane = ? AND NOT settled", lane)
        return int(count)

    def awaits(self, order_id: str) -> bool:
        """Whether this order waits."""
        return any(not settled for (settled,) in self._columns("settled", "id = ?", stored_text(order_id)))

    def _select(self, rest: str, *values: object) -> list[Order]:
        return list(map(_order_of, self._columns(_COLUMNS, rest, *values)))

    def _columns(self, columns: str, rest: str, *values: object) -> list[Any]:
        sql = f"SELECT {columns} FROM elsai_orders WHERE log = {self._log_sql} AND {rest}"
        return self._query(sql, [self._log_value, *values])


def add_orders(
    database: Database, query: Query, row: LogRow, orders: Sequence[Order], labels: Mapping[str, str]
) -> list[Order]:
    """Add those whose ids are new, and give them as they are stored. `labels` are for a new log."""
    now = database.now(query)
    plan = row.plan
    added: list[Order] = []
    for given in orders:
        order = given.as_stored(row.last_order + len(added) + 1, now)
        if insert_order(query, row.id, order):
            added.append(order)
            plan = plan.after(order, now)
    if not row.exists:
        begin_log(query, row.id, labels, now)
    note_orders(query, row.id, row.last_order + len(added), plan, database.hint_if_due)
    return added


def insert_order(query: Query, log: int, order: Order) -> bool:
    """Store an order that has its number and its times, and say whether its id was new."""
    values = [log, *_values_of(order)]
    sql = f"INSERT INTO elsai_orders (log, {_COLUMNS}) VALUES ({placeholders(values)}) ON CONFLICT DO NOTHING"
    [(count,)] = query(sql, values)
    return bool(count)


def begin_log(query: Query, log: int, labels: Mapping[str, str], now: datetime) -> None:
    """Note what a log is known by until its first event."""
    values = [msgspec.json.encode(dict(labels)), to_micros(now), log]
    query("UPDATE elsai_logs SET labels = ?, updated = ? WHERE id = ?", values)


def note_orders(query: Query, log: int, last_order: int, plan: Plan, hint: str = "") -> None:
    """Bring a log's own row up to date with the orders that were inserted."""
    sql = f"UPDATE elsai_logs SET last_order = ?, {SET_PLAN}, {_SET_FIRST_DUE} WHERE id = ?{hint}"
    query(sql, [last_order, *plan_values(plan), log])


def settle_orders(query: Query, log: int, settlements: Mapping[str, Settlement]) -> None:
    """Settle orders that wait."""
    for order_id, settlement in settlements.items():
        query(
            "UPDATE elsai_orders SET content = NULL, settled = ?, invocation = ?, seq = ?, refusal = ? "
            "WHERE log = ? AND id = ?",
            [*_settlement_values(settlement), log, stored_text(order_id)],
        )
    query(f"UPDATE elsai_logs SET {_SET_FIRST_DUE} WHERE id = ?", [log])


def put_order(
    database: Database, query: Query, order: Order, seen: Head, *, if_unchanged: bool, room: int | None
) -> Order:
    """Do as `Store.put` says, in a transaction."""
    name = seen.session_id
    row = find_row(database, query, name, locked=True)
    if row is None:
        check_put(Head(name), seen, if_unchanged=if_unchanged, is_full=room is not None and room < 1)
        if not create_row(query, name):
            return put_order(database, query, order, seen, if_unchanged=if_unchanged, room=room)
        row = locked_row(database, query, name)
    else:
        orders = Orders(query, row.id)
        if (stored := orders.get(order.id)) is not None:
            return stored
        is_full = room is not None and row.last_order >= room and orders.count(order.lane) >= room
        check_put(row.head(), seen, if_unchanged=if_unchanged, is_full=is_full)
    return add_orders(database, query, row, [order], seen.labels)[0]


def logs_awaited_by(query: Query, kind: str) -> list[str]:
    """Name the logs for which an order of this kind waits."""
    its_name = "(SELECT name FROM elsai_logs WHERE id = log)"  # with a join, PostgreSQL might read every log
    sql = f"SELECT {its_name} FROM elsai_orders WHERE kind = ? AND NOT settled GROUP BY log"
    return [text_of(name) for (name,) in query(sql, [kind])]


def due_logs(database: Database, agents: Collection[str], limit: int, *, latest: bool) -> list[Due]:
    """Do as `Store.due_logs` says. It reads again whenever it meets a live writer that is new to it."""
    is_alive = database.liveness_check()
    live_writers: list[str] = []
    back_from = database.now(database.query) if latest else None
    while True:
        rows = _first_due(database.query, agents, live_writers, limit, back_from)
        rows = sorted(rows, key=lambda row: row[:2], reverse=latest)[:limit]
        found_alive = {writer for *_, writer in rows if is_alive(writer)}
        if not found_alive:
            break
        live_writers += found_alive
    if not rows:
        return []
    now = back_from or database.now(database.query)
    return [
        Due(text_of(name), text_of(agent), (from_micros(due) - now).total_seconds())
        for due, name, agent, _ in rows
    ]


def _first_due(
    query: Query, agents: Collection[str], live_writers: list[str], limit: int, back_from: datetime | None
) -> list[Any]:
    """Read each agent's part of the index, from its start or `back_from` a time, without these writers."""
    is_free = f"AND (writer IS NULL OR writer NOT IN ({placeholders(live_writers)}))" if live_writers else ""
    if back_from is None:
        is_due, times, first = "due IS NOT NULL", [], f"ORDER BY due LIMIT {limit:d}"
    else:
        is_due, times, first = "due <= ?", [to_micros(back_from)], f"ORDER BY due DESC LIMIT {limit:d}"
    for_one = (
        "SELECT * FROM (SELECT due, name, agent, writer FROM elsai_logs "
        f"WHERE agent = ? AND {is_due} {is_free} {first}) AS theirs"
    )
    rows = []
    for some in batches(list(set(agents))):
        values = [value for agent in some for value in (stored_text(agent), *times, *live_writers)]
        rows += query(f"{' UNION ALL '.join([for_one] * len(some))} {first}", values)
    return rows


def has_stuck_logs(query: Query, agent: str) -> bool:
    """Whether any of this agent's logs has an obstacle."""
    sql = "SELECT 1 FROM elsai_logs WHERE agent = ? AND obstacle IS NOT NULL LIMIT 1"
    return bool(query(sql, [stored_text(agent)]))


def lift_obstacles(database: Database, query: Query, agents: Collection[str]) -> None:
    """Do as `Store.lift_obstacles` says, in a transaction."""
    lifted = plan_values(Plan(wake_at=database.now(query)))
    for agent in agents:
        sql = (
            f"UPDATE elsai_logs SET {SET_PLAN} WHERE agent = ? AND obstacle IS NOT NULL{database.hint_if_due}"
        )
        query(sql, [*lifted, stored_text(agent)])


def _values_of(order: Order) -> list[Any]:
    assert order.due is not None and order.received is not None
    return [
        stored_text(order.id),
        order.kind,
        order.lane,
        order.content,
        order.digest,
        stored_text(order.agent),
        to_micros(order.due),
        order.number,
        to_micros(order.received),
        *_settlement_values(order.settlement),
    ]


def _settlement_values(settlement: Settlement | None) -> list[Any]:
    invocation, seq, refusal = settlement or Settlement()
    return [settlement is not None, invocation, seq, stored_text(refusal)]


def _order_of(row: Sequence[Any]) -> Order:
    order_id, kind, lane, content, digest, agent, due, number, received, settled, invocation, seq, refusal = (
        row
    )
    settlement = Settlement(invocation, seq, text_of(refusal)) if settled else None
    return Order(
        text_of(order_id),
        kind,
        lane,
        content,
        digest,
        text_of(agent),
        from_micros(due),
        number,
        from_micros(received),
        settlement,
    )
