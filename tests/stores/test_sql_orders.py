"""Orders in a database that several processes share. Each store object here stands for one of them."""

import re
import sqlite3
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from queue import SimpleQueue

import psycopg
import pytest

from elsai.errors import ConflictError, StoreError
from elsai.stores import PostgresStore, SQLiteStore, Store
from elsai.stores._sql.sqlite.database import SQLiteDatabase
from elsai.stores._sql.storage import SqlStorage
from elsai.stores.contract import Change, Head, Plan, Record, Settlement
from elsai.testing._contract.support import PATIENCE, any_event, claim_of, order, put, write, writing
from tests.support import elsai_here, sql, wait_until

LISTENERS = "FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'LISTEN%%'"


class StoreOn(SqlStorage, Store):
    """A store on any `Database`."""


def opened(place):
    return PostgresStore(place) if place.startswith("postgresql:") else SQLiteStore(place)


@contextmanager
def listening(store):
    """Give a function that waits for a hint after which this many logs are due."""
    counts = SimpleQueue()

    def wait_for(count):
        while counts.get(timeout=PATIENCE) != count:
            pass

    with store.listen(lambda: counts.put(len(store.due_logs(["clerk"], 9)))):
        wait_for(0)
        yield wait_for


def test_what_has_nothing_to_change_creates_no_store(sql_place, tmp_path):
    with opened(sql_place) as store, listening(store):
        store.delete("log")
        store.lift_obstacles(["clerk"])
        store.write_records([])
        assert not store.settle("log", "a", Settlement())
        assert store.erase("log") == store.records("note") == store.logs_awaited_by("test") == []
        assert (store.head("log"), store.blob("0"), store.was_deleted("log")) == (Head("log"), None, False)
    assert list(tmp_path.iterdir()) == []
    if isinstance(store, PostgresStore):
        assert sql(sql_place, "SELECT * FROM pg_tables WHERE schemaname = 'public'") == []


def test_another_processs_urgent_orders_reach_the_writer_once(sql_place):
    heard = SimpleQueue()
    with opened(sql_place) as worker, opened(sql_place) as sender:
        claim = worker.claim("log", heard.put)
        for name in ("first", "second"):
            put(sender, f"before the {name}", "mail")
            stored = put(sender, name, "urgent")
            assert heard.get(timeout=PATIENCE) == stored
        worker.release(claim)
    assert heard.empty()


def test_a_listener_hears_of_another_processs_order_and_release(sql_place):
    with opened(sql_place) as worker, opened(sql_place) as other, listening(worker) as wait_for:
        put(other, "prompt")
        wait_for(1)
        write(other, "asleep", plan=Plan("clerk", datetime.now(UTC) + timedelta(days=1)))
        wait_for(2)


def test_a_listener_connects_again(database):
    with opened(database) as worker, opened(database) as other, listening(worker) as wait_for:
        assert sql(database, f"SELECT pg_terminate_backend(pid, 9000) {LISTENERS}") == [(True,)]
        put(other, "unheard")
        wait_for(1)
        put(other, "prompt", session_id="another")
        wait_for(2)


def test_a_listener_gives_up_its_connection_when_there_are_too_few(database):
    role = database.rpartition("/")[2] + "_modest"
    sql(database, f"CREATE ROLE {role} LOGIN PASSWORD 'dummy' CONNECTION LIMIT 2")
    sql(database, f"GRANT CREATE ON SCHEMA public TO {role}")
    with opened(f"postgresql://{role}:dummy@{database.rpartition('@')[2]}") as store, store.listen(bool):
        wait_until(lambda: sql(database, f"SELECT 1 {LISTENERS}"))
        with writing(store):
            put(store, "prompt")
        assert len(store.due_logs(["clerk"], 9)) == 1


def test_only_what_leaves_a_log_due_in_this_schema_is_announced(database):
    sql(database, "CREATE SCHEMA other")
    with (
        opened(database) as store,
        opened(f"{database}?options=-csearch_path%3Dother") as elsewhere,
        psycopg.connect(database, autocommit=True) as listener,
    ):
        heard = []
        listener.add_notify_handler(heard.append)
        [(channel,)] = listener.execute("SELECT 'elsai_' || md5('public')")
        listener.execute(f"LISTEN {channel}")
        write(store)
        put(store, "message", "mail")
        put(elsewhere, "prompt")
        with writing(store) as claim:
            store.append(claim, Change([any_event(2)], "unfinished", Plan("clerk", datetime.now(UTC))))
        listener.execute(f"NOTIFY {channel}, 'the end'")
        wait_until(lambda: listener.execute("SELECT 1") and heard and heard[-1].payload)
    assert len(heard) == 2  # the release, and the end


class Forgetful(SQLiteDatabase):
    """Loses the answer to every other commit, so that each job is done twice."""

    has_just_failed = False

    def __init__(self, path, meanwhile=lambda: None):
        super().__init__(path)
        self.meanwhile = meanwhile

    @contextmanager
    def transaction(self):
        with super().transaction() as query:
            yield query
        self.has_just_failed = not self.has_just_failed
        if self.has_just_failed:
            self.meanwhile()
            raise ConnectionError

    def is_worth_retrying(self, error, waited):
        return isinstance(error, ConnectionError)


def test_every_job_may_be_repeated_after_a_commit_of_unknown_fate(tmp_path):
    def records(version):
        return [Record("note", "checked", b"", version=version), Record("note", "unchecked", b"")]

    with StoreOn(Forgetful(tmp_path / "log.db")) as store:
        assert store.put(order("a"), Head("log"), if_unchanged=True, room=1).number == 1
        put(store, "b")
        put(store, "c")
        assert store.settle("log", "c", Settlement())
        store.write_records(records(0))
        with writing(store) as claim:
            store.append(claim, Change([], "idle", settles={"a": Settlement()}, records=records(1)))
            parts = {"settles": {"b": Settlement()}, "orders": [order("d")], "unless_order_after": 3}
            store.append(claim, Change([any_event(1)], "idle", records=records(2), **parts))
        assert [record.version for record in store.records("note")] == [3, 3]
        assert [(each.id, each.number) for each in store.waiting("log", "queued")] == [("d", 4)]
        store.write_records([Record("note", "checked", None, version=3)])
        assert [record.key for record in store.records("note")] == ["unchecked"]
        store.delete_all(store.heads(["log"]))
        assert store.logs() == []


@pytest.mark.parametrize("version", [None, 0])
def test_a_repeated_write_of_a_record_leaves_what_a_rival_has_written_since(tmp_path, version):
    with SQLiteStore(tmp_path / "log.db") as rival:
        overwrite = partial(rival.write_records, [Record("note", "a", b"later", version=1)])
        with StoreOn(Forgetful(tmp_path / "log.db", overwrite)) as store:
            store.write_records([Record("note", "a", b"first", version=version)])
        assert rival.records("note") == [Record("note", "a", b"later", version=2)]


def test_a_repeated_delete_leaves_a_new_log_of_that_name(tmp_path):
    with SQLiteStore(tmp_path / "log.db") as rival:
        write(rival)
        with StoreOn(Forgetful(tmp_path / "log.db", partial(put, rival, "prompt"))) as store:
            store.delete("log")
        assert [(info.session_id, info.seq) for info in rival.logs()] == [("log", 0)]


def test_old_receipts_do_not_pile_up(sql_place):
    with opened(sql_place) as store:
        store.write_records([Record("note", "a", b"")])
        sql(sql_place, "UPDATE elsai_receipts SET written = 0")
        store.write_records([Record("note", "b", b"")])
        with pytest.raises(ConflictError):
            store.write_records([Record("note", "b", b"", version=0)])
    assert sql(sql_place, "SELECT count(*), min(written) > 0 FROM elsai_receipts") == [(1, True)]


class Recording(SQLiteDatabase):
    """Notes every statement."""

    def __init__(self, path):
        super().__init__(path)
        self.statements = []

    def query(self, text, values):
        self.statements.append((text, values))
        return super().query(text, values)

    @contextmanager
    def transaction(self):
        with super().transaction() as query:
            yield lambda text, values: self.statements.append((text, values)) or query(text, values)


def test_no_work_on_one_log_reads_a_whole_table_or_sorts_its_orders(tmp_path):
    database = Recording(tmp_path / "log.db")
    with StoreOn(database) as store:
        write(store, "other", plan=Plan("clerk", obstacle="Stuck."))
        store.find()
        database.statements.clear()
        for lane in ("queued", "urgent", "mail"):
            put(store, lane, lane)
            store.waiting("log", lane, 1)
        store.order("log")
        store.lift_obstacles(["clerk"])
        with writing(store, "other"):
            store.due_logs(["clerk", "helper"], 1)
            store.due_logs(["clerk", "helper"], 1, latest=True)
        records = [Record("note", "a", b"", "log")]
        write(store, settles={"queued": Settlement()}, records=records, blobs={"0": b""})
        store.records("note", by_due=True)
        assert store.erase("log") == ["log"]

    with closing(sqlite3.connect(tmp_path / "log.db")) as connection:
        for text, values in database.statements:
            plan = str(connection.execute(f"EXPLAIN QUERY PLAN {text}", values).fetchall())
            stops_at_once = text == "SELECT 1 FROM elsai_logs LIMIT 1"
            assert stops_at_once or not re.search(r"SCAN (elsai_(?!index_mark)|[ilto]\b)", plan), text
            assert not ("FROM elsai_orders WHERE log" in text and "TEMP B-TREE" in plan), text


def test_a_reader_that_cannot_write_still_finds_orders(database):
    with opened(database) as store:
        store.put(order("prompt"), Head("log", labels={"user": "a"}))
    with opened(f"{database}?options=-cdefault_transaction_read_only%3Don") as reader:
        assert [info.session_id for info in reader.find(labels={"user": "a"})] == ["log"]
        assert len(reader.due_logs(["clerk"], 9)) == len(reader.waiting("log", "queued")) == 1
        with pytest.raises(StoreError, match="read_only"):
            claim_of(reader)


def test_retention_takes_a_log_that_has_only_orders_unless_one_is_yet_to_be_due(tmp_path):
    path, tomorrow = tmp_path / "log.db", datetime.now(UTC) + timedelta(days=1)
    with SQLiteStore(path) as store:
        put(store, "prompt", session_id="overdue")
        put(store, "prompt", session_id="later", due=tomorrow + timedelta(days=9))
        assert "overdue" in elsai_here("ls", "--store", path).stdout
        assert "no events yet" in elsai_here("replay", "overdue", "--store", path, code=2).stderr
        elsai_here("rm", "--before", "1d", "--yes", "--store", path)
        assert len(store.logs()) == 2
        elsai_here("rm", "--before", (tomorrow + timedelta(days=2)).date(), "--yes", "--store", path)
        assert [info.session_id for info in store.logs()] == ["later"]
        elsai_here("rm", "later", "--store", path)
        assert store.logs() == []


def test_rm_by_filter_passes_over_a_log_whose_prompt_waits(tmp_path):
    with SQLiteStore(tmp_path / "log.db") as store:
        for name, lane in (("prompted", "queued"), ("mailed", "mail")):
            write(store, name, "end_turn")
            put(store, "a", lane, name)
        rm = ["rm", "--status", "end_turn", "--yes", "--store", str(store)]
        assert "Passed over prompted, which has work that waits" in elsai_here(*rm, code=1).stderr
        assert [info.session_id for info in store.logs()] == ["prompted"]
        elsai_here(*rm, "--force")
        assert store.logs() == []
