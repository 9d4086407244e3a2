"""What only saves time. A store may do without each, but must not get one wrong."""

from collections.abc import Callable
from functools import partial
from queue import SimpleQueue

from elsai.core.evolve import fold
from elsai.stores import MemoryStore, Store
from elsai.stores.contract import Change, Plan
from elsai.testing._contract.runs import write_a_run
from elsai.testing._contract.support import (
    PATIENCE,
    any_event,
    claim_of,
    in_hours,
    put,
    wait_for_commits,
    write,
    writing,
)


class Caches:
    """The tests of the methods that have defaults."""

    def test_a_checkpoint_is_the_state_that_was_kept(self, store: Store) -> None:
        assert store.checkpoint("log") is None
        events = write_a_run(store)
        state = fold(events)
        with writing(store) as claim:
            store.keep_checkpoint(claim, state)
        state.messages.clear()  # as the writer's own state goes on changing
        assert store.checkpoint("log") in (None, fold(events))
        store.delete("log")
        write(store)
        assert store.checkpoint("log") is None

    def test_the_newest_cursor_skips_nothing_that_is_to_come(self, store: Store) -> None:
        write(store, "old")
        wait_for_commits(store, None, 1)
        cursor = store.newest_cursor()
        write(store, "new")
        assert [commit.events[0].session_id for commit in wait_for_commits(store, cursor, 1)] == ["new"]

    def test_a_change_mark_changes_with_every_commit_and_release(self, store: Store) -> None:
        claim = claim_of(store)
        marks = [store.change_mark()]
        store.append(claim, Change([any_event(1)], "idle"))
        marks.append(store.change_mark())
        store.release(claim)
        marks.append(store.change_mark())
        write(store)
        store.close()
        marks.append(store.change_mark())
        assert all(mark is None or mark not in marks[:place] for place, mark in enumerate(marks))

    def test_a_listener_hears_of_each_way_to_become_due(self, store: Store) -> None:
        write(store, "stuck", plan=Plan("clerk", obstacle="Stuck."))
        held = claim_of(store, "held")
        store.append(held, Change([any_event(1, "held")], "idle", Plan("clerk", in_hours(1))))
        ways: list[Callable[[], object]] = [
            partial(put, store, "prompt"),
            partial(store.release, held),
            partial(store.lift_obstacles, ["clerk"]),
        ]
        seen_due: SimpleQueue[int] = SimpleQueue()
        gives_hints = type(store).listen is not Store.listen
        with store.listen(lambda: seen_due.put(len(store.due_logs(["clerk"], 9)))):
            for count, make_due in enumerate(ways, 1):
                make_due()
                while gives_hints and seen_due.get(timeout=PATIENCE) < count:
                    pass
        assert len(store.due_logs(["clerk"], 9)) == len(ways)

    def test_an_index_is_up_to_date(self, store: Store) -> None:
        for _ in range(2):
            write(store)
            if (index := store.index(lambda doing, done, total: None)) is not None:
                entry = index.entry("log")
                assert entry is not None and entry.head == store.head("log")

    def test_a_store_keeps_its_identity(self, store: Store) -> None:
        known = {store.identity}
        write(store)
        store.close()
        assert store.identity in known
        assert MemoryStore().identity not in known
