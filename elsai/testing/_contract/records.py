"""Records and blobs, which are kept beside the logs."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from hashlib import sha256
from typing import Any

import pytest
from msgspec.structs import replace

from elsai.errors import ConfigError, ConflictError
from elsai.stores import Store
from elsai.stores.contract import Change, Plan, Record, Settlement
from elsai.testing._contract.support import (
    AWKWARD_IDS,
    any_event,
    in_hours,
    order,
    put,
    waiting_ids,
    write,
    writing,
)

_CONTENT = b"\0 content"
_HASH = sha256(_CONTENT).hexdigest()


def _keys(store: Store, prefix: str = "", **options: Any) -> list[str]:
    return [record.key for record in store.records("note", prefix, **options)]


class RecordsAndBlobs:
    """The tests of records and blobs."""

    def test_a_record_counts_its_writes_until_it_is_removed(self, store: Store) -> None:
        assert store.records("note") == []
        record = Record("note", "a", b"", due=in_hours(1))
        store.write_records([record, Record("other", "a", b"other")])
        assert store.records("note") == [record._replace(version=1)]
        store.write_records([Record("note", "a", b"\0")])
        assert store.records("note") == [Record("note", "a", b"\0", version=2)]
        store.write_records([Record("note", "a", None), Record("note", "never there", None)])
        assert (store.records("note"), len(store.records("other"))) == ([], 1)

    def test_a_kind_is_listed_while_it_has_a_record(self, store: Store) -> None:
        assert store.record_kinds() == set()
        write(store, records=[Record("Note 1", "a", b"", "log")])
        store.write_records([Record(kind, key, b"") for kind in ("note", "note 1") for key in "ab"])
        store.write_records([Record("note", "a", None), Record("note", "b", b"again")])
        assert store.record_kinds() == {"note", "note 1", "Note 1"}
        store.write_records([Record("note", "b", None), Record("never there", "a", None)])
        store.delete("log")
        assert store.record_kinds() == {"note 1"}

    def test_records_come_by_key_and_a_prefix_is_data(self, store: Store) -> None:
        keys = [text[:512] for text in AWKWARD_IDS]
        store.write_records([Record("note", key, b"") for key in keys])
        for prefix in ("", *keys):
            assert _keys(store, prefix) == sorted(key for key in keys if key.startswith(prefix))
        assert _keys(store, limit=2) == sorted(keys)[:2]

    @pytest.mark.parametrize("keys", [["a", "k" * 513], ["a", "a"]])
    def test_a_key_that_is_too_long_or_written_twice_refuses_them_all(
        self, store: Store, keys: list[str]
    ) -> None:
        records = [Record("note", key, b"") for key in keys]
        with pytest.raises(ConfigError):
            store.write_records(records)
        with pytest.raises(ConfigError):
            write(store, records=records)
        assert (store.records("note"), store.logs()) == ([], [])

    def test_records_may_come_by_when_they_are_due(self, store: Store) -> None:
        times = {"a1": in_hours(2), "a2": None, "a3": in_hours(1), "b": in_hours(-1)}
        store.write_records([Record("note", key, b"", due=due) for key, due in times.items()])
        assert _keys(store, by_due=True) == ["b", "a3", "a1"]
        assert _keys(store, "a", by_due=True, limit=1) == ["a3"]

    @pytest.mark.parametrize("value", [b"old", None])
    @pytest.mark.parametrize(("key", "version"), [("there", 0), ("there", 2), ("not there", 1)])
    def test_one_stale_record_refuses_them_all(
        self, store: Store, key: str, version: int, value: bytes | None
    ) -> None:
        store.write_records([Record("note", "there", b"old", version=0)])
        with pytest.raises(ConflictError):
            store.write_records([Record("note", "new", b""), Record("note", key, value, version=version)])
        assert store.records("note") == [Record("note", "there", b"old", version=1)]
        store.write_records(
            [Record("note", "there", None, version=1), Record("note", "new", None, version=0)]
        )
        assert store.records("note") == []

    @pytest.mark.parametrize("version", [0, 1])
    def test_of_rivals_who_write_the_same_value_one_wins(self, store: Store, version: int) -> None:
        store.write_records([Record("note", "a", b"old")] * version)
        won = []

        def rival(number: int) -> None:
            with suppress(ConflictError):
                store.write_records([Record("note", "a", b"new", version=version)])
                won.append(number)

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(rival, range(8)))
        assert len(won) == 1

    def test_a_logs_record_needs_that_log_and_goes_with_it(self, store: Store) -> None:
        own = Record("note", "own", b"", "log")
        with writing(store), pytest.raises(ConflictError):
            store.write_records([own])
        write(store, records=[own, Record("note", "free", b""), Record("note", "moved", b"", "log")])
        put(store, "prompt", session_id="other")
        store.write_records([Record("note", "moved", b"", "other")])
        assert [record.session_id for record in store.records("note")] == [None, "other", "log"]
        store.delete("log")
        assert _keys(store) == ["free", "moved"]
        with pytest.raises(ConflictError):
            store.write_records([own])

    def test_a_repeated_change_writes_its_records_once(self, store: Store) -> None:
        write(store)
        records = [Record("note", "a", b"", version=0), Record("note", "b", b"")]
        change = Change([any_event(2)], "idle", records=records)
        with writing(store) as claim:
            store.append(claim, change)
            store.append(claim, change)
        assert [record.version for record in store.records("note")] == [1, 1]

    @pytest.mark.parametrize(
        "fault", [{"records": [Record("note", "a", b"", version=7)]}, {"blobs": {"0" * 64: None}}]
    )
    def test_a_stale_record_or_a_missing_blob_refuses_the_change(
        self, store: Store, fault: dict[str, Any]
    ) -> None:
        put(store, "a")
        before = store.head("log")
        whole = Change(
            [any_event(1)],
            "end_turn",
            Plan("helper"),
            settles={"a": Settlement(1, 0)},
            orders=[order("b")],
            records=[Record("note", "a", b"")],
            blobs={_HASH: _CONTENT},
        )
        with writing(store) as claim:
            with pytest.raises(ConflictError):
                store.append(claim, replace(whole, **fault))
            assert store.head("log") == before._replace(has_writer=True)
            assert (waiting_ids(store), _keys(store), store.blob(_HASH)) == (["a"], [], None)
            store.append(claim, whole)
        assert (waiting_ids(store), _keys(store), store.blob(_HASH)) == (["b"], ["a"], _CONTENT)
        assert list(store.read("log")) == whole.events

    def test_a_blob_stays_as_long_as_any_log_that_named_it(self, store: Store) -> None:
        assert store.blob(_HASH) is None
        for name, content in (("a", _CONTENT), ("a", None), ("b", None), ("c", _CONTENT)):
            write(store, name, blobs={_HASH: content})
        for name in "acb":
            assert store.blob(_HASH) == _CONTENT
            store.delete(name)
        assert store.blob(_HASH) is None

    def test_many_blobs_are_read_and_looked_for_at_once(self, store: Store) -> None:
        contents = [b"", *(b"\0%d" % number for number in range(1200))]
        stored = {sha256(content).hexdigest(): content for content in contents}
        assert (store.blobs([]), store.missing_blobs([])) == ({}, set())
        assert (store.blobs(stored), store.missing_blobs(stored)) == ({}, set(stored))
        write(store, "log", blobs=stored)
        asked = [_HASH, *stored, _HASH, *stored]
        assert (store.blobs(asked), store.missing_blobs(asked)) == (stored, {_HASH})
        store.delete("log")
        assert (store.blobs(stored), store.missing_blobs(stored)) == ({}, set(stored))

    def test_a_log_that_never_began_keeps_no_blob(self, store: Store) -> None:
        with writing(store) as claim:
            store.append(claim, Change([], "idle", blobs={_HASH: _CONTENT}))
        assert store.blob(_HASH) is None
