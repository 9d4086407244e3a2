"""Writing, reading, following and deleting logs."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

import pytest
from msgspec.structs import replace

from elsai.core.events import Event
from elsai.errors import ConcurrencyError, ConflictError
from elsai.stores import Store
from elsai.stores.contract import Change, Head, Plan
from elsai.testing._contract.runs import converse, events_of_a_run, write_a_run
from elsai.testing._contract.support import (
    AWKWARD_IDS,
    claim_of,
    in_hours,
    put,
    wait_for_commits,
    write,
    writing,
)
from elsai.testing._scripted import tool_call


class Logs:
    """The tests of logs."""

    def test_an_unknown_log_is_empty(self, store: Store) -> None:
        assert list(store.read("log")) == []
        assert store.logs() == []
        assert store.commits() == []

    @pytest.mark.parametrize("size", [1, 3, 100])
    def test_events_come_back_whole_from_any_seq(self, store: Store, size: int) -> None:
        events = write_a_run(store, size=size)
        for after in range(len(events) + 2):
            assert list(store.read("log", after)) == events[after:]
        assert repr([event.to_dict() for event in store.read("log")]) == repr([e.to_dict() for e in events])

    def test_a_session_id_is_data(self, store: Store) -> None:
        written = {session_id: write_a_run(store, session_id, 100) for session_id in AWKWARD_IDS}
        assert {info.session_id: list(store.read(info.session_id)) for info in store.logs()} == written

    def test_an_append_may_be_repeated(self, store: Store) -> None:
        events, claim = events_of_a_run(), claim_of(store)
        for part in (events[:5], events[:5], events[5:], events[5:]):
            store.append(claim, Change(part, "unfinished"))
        assert list(store.read("log")) == list(events)

    def test_a_gap_or_a_rewrite_is_refused_whole(self, store: Store) -> None:
        events, claim = events_of_a_run(), claim_of(store)
        store.append(claim, Change(events[:5], "unfinished"))
        for wrong in (events[6:], events[3:8], [replace(events[4], invocation=9)]):
            with pytest.raises(ConflictError):
                store.append(claim, Change(wrong, "unfinished"))
        assert list(store.read("log")) == list(events[:5])
        store.append(claim, Change(events[5:], "end_turn"))
        assert list(store.read("log")) == list(events)

    def test_each_writer_goes_on_from_the_last(self, store: Store) -> None:
        events = events_of_a_run()
        for index, event in enumerate(events):
            claim = claim_of(store)
            assert (claim.head.seq, claim.head.updated) == (index, events[index - 1].time if index else None)
            store.append(claim, Change([event], "unfinished"))
            store.release(claim)
        assert list(store.read("log")) == list(events)

    def test_of_many_rivals_one_gets_the_log(self, store: Store) -> None:
        barrier, won = threading.Barrier(8), []

        def rival(_: int) -> None:
            barrier.wait()
            with suppress(ConcurrencyError):
                won.append(claim_of(store))

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(rival, range(8)))
        assert len(won) == 1

    def test_a_forced_claim_fences_the_old_writer(self, store: Store) -> None:
        events, old = events_of_a_run(), claim_of(store)
        store.append(old, Change(events[:3], "unfinished"))
        new = claim_of(store, force=True)
        with pytest.raises(ConflictError):
            store.append(old, Change(events[3:], "unfinished"))
        store.release(old)
        with pytest.raises(ConcurrencyError):
            claim_of(store)
        store.append(new, Change(events[3:], "end_turn"))
        assert list(store.read("log")) == list(events)

    def test_a_head_says_how_its_log_stands(self, store: Store) -> None:
        assert store.head("log") == Head("log")
        events = write_a_run(store)
        with writing(store, "claimed"):
            heads = store.heads(["log", "claimed", "unknown"])
        assert heads["log"] == Head("log", heads["log"].log_id, len(events), events[-1].time, "end_turn")
        assert heads["claimed"].has_writer and not heads["claimed"].exists
        assert heads["unknown"] == Head("unknown")

    def test_many_heads_come_at_once(self, store: Store) -> None:
        write(store, "1500")
        heads = store.heads([str(number) for number in range(2000)])
        assert len(heads) == 2000
        assert [name for name, head in heads.items() if head.exists] == ["1500"]

    def test_a_log_that_was_only_claimed_leaves_no_trace(self, store: Store) -> None:
        with writing(store) as claim:
            store.append(claim, Change([], "idle", Plan("clerk", in_hours(-1))))
        assert store.head("log") == Head("log")
        assert store.due_logs(["clerk"], 9) == []
        assert not store.was_deleted("log")

    def test_a_name_that_is_used_again_gets_a_new_id(self, store: Store) -> None:
        write(store)
        first = store.head("log").log_id
        store.delete("log")
        write(store)
        assert store.head("log").log_id not in (first, None)
        assert store.was_deleted("log")
        store.delete("never there")
        assert not store.was_deleted("never there")

    @pytest.mark.parametrize("move_on", [write, partial(put, order_id="new")])
    def test_no_log_is_deleted_if_one_has_moved_on(
        self, store: Store, move_on: Callable[[Store], Any]
    ) -> None:
        write(store, "other")
        write(store)
        seen = store.heads(["other", "log"])
        move_on(store)
        with pytest.raises(ConcurrencyError):
            store.delete_all(seen)
        assert len(store.logs()) == 2
        store.delete_all(store.heads(["other", "log"]))
        assert store.logs() == []

    def test_a_listing_is_newest_first_and_knows_who_is_running(self, store: Store) -> None:
        events = write_a_run(store, "first")
        claim = claim_of(store, "second")
        assert [info.session_id for info in store.logs()] == ["first"]
        store.append(claim, Change(events_of_a_run("second")[:3], "unfinished"))
        assert [(info.session_id, info.seq, info.status) for info in store.logs()] == [
            ("second", 3, "running"),
            ("first", len(events), "end_turn"),
        ]
        store.release(claim)
        assert store.logs()[0].status == "abandoned"
        assert store.logs()[1].updated == events[-1].time

    def test_delete_removes_one_log_and_waits_for_its_writer(self, store: Store) -> None:
        kept, _ = write_a_run(store, "kept"), write_a_run(store)
        claim = claim_of(store)
        with pytest.raises(ConcurrencyError):
            store.delete("log")
        store.release(claim)
        store.delete("log")
        store.delete("log")
        assert list(store.read("log")) == []
        assert [
            event for commit in wait_for_commits(store, None, len(kept)) for event in commit.events
        ] == kept

    def test_a_cursor_outlives_a_deleted_log(self, store: Store) -> None:
        cursor = wait_for_commits(store, None, len(write_a_run(store)))[-1].cursor
        store.delete("log")
        events = write_a_run(store)
        assert [
            event for commit in wait_for_commits(store, cursor, len(events)) for event in commit.events
        ] == events

    def test_following_all_logs_skips_and_repeats_nothing(self, store: Store) -> None:
        seen: dict[str, list[Event]] = {}
        cursor, names = None, [f"log {number}" for number in range(12)]
        with ThreadPoolExecutor(6) as pool:
            writing = [pool.submit(write_a_run, store, name, 1) for name in names]
            while not all(job.done() for job in writing) or seen != {
                j.result()[0].session_id: j.result() for j in writing
            }:
                for commit in store.commits(cursor, limit=7):
                    cursor = commit.cursor
                    log = seen.setdefault(commit.events[0].session_id, [])
                    assert commit.events[0].seq == len(log) + 1
                    log += commit.events

    def test_the_commits_of_a_forks_copy_say_so(self, store: Store) -> None:
        agent = converse(store, "log", tool_call("echo", text="a"), "Done.", "Bye.")
        fork = agent.fork(session_id="fork")
        copy = list(fork.log)
        fork("Thanks.")
        commits = wait_for_commits(store, None, len(agent.log) + len(fork.log))
        assert [event for commit in commits if commit.copied for event in commit.events] == copy

    def test_following_catches_up_and_then_waits(self, store: Store) -> None:
        events, claim = events_of_a_run(), claim_of(store)
        store.append(claim, Change(events[:5], "unfinished"))

        async def follow(append: Callable[[], Any]) -> list[Event]:
            seen = []
            async for event in store.follow("log", after=2):
                seen.append(event)
                if event.seq == 5:
                    await append()
                if event.seq == len(events):
                    break
            return seen

        assert asyncio.run(
            follow(partial(store.append_async, claim, Change(events[5:], "end_turn")))
        ) == list(events[2:])

    def test_an_event_loop_claims_and_releases_as_a_thread_does(self, store: Store) -> None:
        async def take_over_and_let_go() -> None:
            first = await store.claim_async("log", lambda _: None)
            store.append(first, Change(events_of_a_run(), "end_turn"))
            with pytest.raises(ConcurrencyError):
                await store.claim_async("log", lambda _: None)
            second = await store.claim_async("log", lambda _: None, force=True)
            await store.release_async(first)
            assert store.head("log").has_writer
            await store.release_async(second)
            assert not store.head("log").has_writer

        asyncio.run(take_over_and_let_go())

    def test_a_closed_store_opens_again(self, store: Store) -> None:
        first = write_a_run(store, "first")
        store.close()
        second = write_a_run(store, "second")
        assert (list(store.read("first")), list(store.read("second"))) == (first, second)
