"""Orders, which wait to be logged."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from functools import partial
from queue import SimpleQueue
from threading import Event
from typing import Any

import pytest

from elsai.errors import ConflictError
from elsai.stores import Store
from elsai.stores.contract import Change, Head, NewOrderError, Order, Plan, QueueFullError, Settlement
from elsai.testing._contract.support import (
    AWKWARD_IDS,
    PATIENCE,
    any_event,
    in_hours,
    order,
    put,
    waiting_ids,
    write,
    writing,
)


class Orders:
    """The tests of putting, reading and settling orders."""

    def test_an_unknown_log_has_no_orders(self, store: Store) -> None:
        assert store.order("log") is None
        assert waiting_ids(store) == store.logs_awaited_by("test") == []
        assert not store.settle("log", "a", Settlement())
        assert store.head("log") == Head("log")

    def test_an_order_creates_its_log(self, store: Store) -> None:
        given = order("a", digest=b"digest")
        stored = store.put(given, Head("log", labels={"user": "é"}))
        assert stored == given._replace(number=1, received=stored.received, due=stored.received)
        assert stored.received is not None and in_hours(-1) < stored.received < in_hours(1)
        assert store.order("log", "a") == stored
        head = store.head("log")
        assert head == Head("log", head.log_id, last_order=1, labels={"user": "é"}, plan=Plan("clerk"))
        assert [(info.session_id, info.seq, info.updated) for info in store.logs()] == [
            ("log", 0, stored.received)
        ]
        assert store.commits() == []

    def test_now_is_by_the_clock_that_stamps_orders(self, store: Store) -> None:
        for name in "abc":
            before = store.now()
            received = put(store, name).received
            assert received is not None and before <= received <= store.now()

    def test_an_append_waits_for_a_put_that_has_stamped_its_order(self, store: Store) -> None:
        """Or else a question could expire, though its answer was accepted in time."""
        stamped, looked = Event(), Event()

        class SlowOrder(Order):
            def as_stored(self, number: int, now: datetime) -> Order:
                stamped.set()
                looked.wait(0.2)
                return Order(*self).as_stored(number, now)

        write(store, status="paused")
        with writing(store) as claim, ThreadPoolExecutor(1) as pool:
            putting = pool.submit(store.put, SlowOrder(*order("a", "urgent")), store.head("log"))
            putting.add_done_callback(lambda _: stamped.set())
            assert stamped.wait(PATIENCE)
            store.append(claim, Change((), "paused"))
            found = waiting_ids(store, "urgent")
            looked.set()
        assert found == [putting.result().id]

    def test_only_the_first_order_sets_the_labels(self, store: Store) -> None:
        store.put(order("a"), Head("log", labels={"user": "a"}))
        store.put(order("b"), store.head("log")._replace(labels={"user": "b"}))
        assert store.head("log").labels == {"user": "a"}

    def test_an_order_outlives_a_claim_that_wrote_nothing(self, store: Store) -> None:
        with writing(store):
            put(store, "a")
        assert waiting_ids(store) == ["a"]

    def test_an_orders_text_is_data(self, store: Store) -> None:
        for text in AWKWARD_IDS:
            put(store, text[:200], agent=text[:200])
            store.settle("log", text[:200], Settlement(refusal=text))
        for text in AWKWARD_IDS:
            found = store.order("log", text[:200])
            assert found is not None and (found.agent, found.settlement) == (
                text[:200],
                Settlement(refusal=text),
            )

    def test_an_id_counts_once_in_its_log(self, store: Store) -> None:
        first = put(store, "a")
        assert store.put(order("a", content=b"other"), Head("log"), if_unchanged=True, room=0) == first
        store.settle("log", "a", Settlement(refusal="No."))
        assert put(store, "a") == first._replace(content=None, settlement=Settlement(refusal="No."))
        assert store.head("log").last_order == 1
        assert put(store, "a", session_id="other").settlement is None

    def test_an_order_never_reaches_another_log_of_that_name(self, store: Store) -> None:
        write(store)
        old = store.head("log")
        store.delete("log")
        with pytest.raises(ConflictError):
            store.put(order("a"), old)
        assert store.head("log") == Head("log")
        write(store)
        for seen in (old, Head("log")):
            with pytest.raises(ConflictError):
                store.put(order("a"), seen)
        assert store.order("log") is None

    @pytest.mark.parametrize("move_on", [write, partial(put, order_id="other")])
    def test_an_order_may_need_its_log_unchanged(self, store: Store, move_on: Callable[[Store], Any]) -> None:
        write(store)
        seen = store.head("log")
        move_on(store)
        with pytest.raises(ConflictError):
            store.put(order("a"), seen, if_unchanged=True)
        store.put(order("b"), seen)
        store.put(order("c"), store.head("log"), if_unchanged=True)
        assert waiting_ids(store)[-2:] == ["b", "c"] and store.order("log", "a") is None

    def test_of_many_senders_one_creates_the_log(self, store: Store) -> None:
        def send(number: int) -> None:
            with suppress(ConflictError):
                store.put(order(str(number)), Head("log", labels={"by": str(number)}))

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(send, range(8)))
        assert waiting_ids(store) == [store.head("log").labels["by"]]

    def test_each_lane_has_its_own_room(self, store: Store) -> None:
        put(store, "a")
        put(store, "b")
        with pytest.raises(QueueFullError):
            store.put(order("c"), store.head("log"), room=2)
        store.put(order("message", "mail"), store.head("log"), room=2)
        store.settle("log", "a", Settlement())
        store.put(order("c"), store.head("log"), room=2)
        assert waiting_ids(store) == ["b", "c"]

    def test_only_queued_orders_wait_by_when_they_are_due(self, store: Store) -> None:
        soon, late = in_hours(1), in_hours(2)
        for lane in ("queued", "urgent", "mail"):
            for name, due in (("late", late), ("soon", soon), ("soon too", soon), ("now", None)):
                put(store, f"{lane} {name}", lane, due=due)
        assert [each.number for each in store.waiting("log", "queued")] == [4, 2, 3, 1]
        assert [each.number for each in store.waiting("log", "queued", 2)] == [4, 2]
        assert [each.number for each in store.waiting("log", "urgent")] == [5, 6, 7, 8]
        assert [each.number for each in store.waiting("log", "mail", 1)] == [9]

    def test_the_last_order_is_never_mail(self, store: Store) -> None:
        put(store, "message", "mail")
        assert store.order("log") is None
        put(store, "prompt")
        answer = put(store, "answer", "urgent")
        put(store, "another message", "mail")
        assert store.order("log") == answer

    def test_an_order_is_settled_once(self, store: Store) -> None:
        stored = put(store, "a", digest=b"digest")
        assert store.logs_awaited_by("test") == ["log"] and store.logs_awaited_by("other") == []
        withdrawn = Settlement(refusal="Withdrawn.")
        assert store.settle("log", "a", withdrawn)
        assert store.settle("log", "a", withdrawn)
        assert not store.settle("log", "a", Settlement(1, 1))
        assert store.order("log", "a") == stored._replace(content=None, settlement=withdrawn)
        assert waiting_ids(store) == store.logs_awaited_by("test") == []

    def test_a_claim_comes_with_the_urgent_orders_and_the_mail(self, store: Store) -> None:
        _, *expected = (
            put(store, "a"),
            put(store, "b", "mail"),
            put(store, "c", "urgent"),
            put(store, "d", "mail"),
        )
        put(store, "settled", "urgent")
        store.settle("log", "settled", Settlement())
        before = store.head("log")
        with writing(store) as claim:
            assert (claim.head, list(claim.orders)) == (before, expected)

    def test_each_new_urgent_order_reaches_the_writer_once(self, store: Store) -> None:
        put(store, "before the claim", "urgent")
        heard: SimpleQueue[Order] = SimpleQueue()
        claim = store.claim("log", heard.put)
        put(store, "prompt")
        put(store, "message", "mail")
        for name in ("first", "second"):
            stored = put(store, name, "urgent")
            put(store, name, "urgent")
            assert heard.get(timeout=PATIENCE) == stored
        store.release(claim)
        put(store, "after the release", "urgent")
        assert heard.empty()

    @pytest.mark.parametrize("count", [0, 1])
    def test_a_change_settles_its_orders_and_with_events_may_be_repeated(
        self, store: Store, count: int
    ) -> None:
        stored = put(store, "a")
        change = Change([any_event(1)] * count, "idle", settles={"a": Settlement(1, 0)}, unless_order_after=1)
        with writing(store) as claim:
            store.append(claim, change)
            put(store, "b")
            if change.events:
                store.append(claim, change)
        assert store.order("log", "a") == stored._replace(content=None, settlement=Settlement(1, 0))
        assert (waiting_ids(store), store.head("log").seq) == (["b"], count)

    @pytest.mark.parametrize("count", [0, 1])
    @pytest.mark.parametrize("gone", ["withdrawn", "unknown"])
    def test_a_change_is_refused_whole_if_its_order_is_gone(
        self, store: Store, gone: str, count: int
    ) -> None:
        put(store, "a")
        put(store, "withdrawn")
        store.settle("log", "withdrawn", Settlement())
        settles = {"a": Settlement(1, 0), gone: Settlement()}
        with writing(store) as claim, pytest.raises(ConflictError):
            store.append(claim, Change([any_event(1)] * count, "idle", settles=settles))
        assert (waiting_ids(store), store.head("log").seq) == (["a"], 0)

    @pytest.mark.parametrize("count", [0, 1])
    def test_a_change_may_give_way_to_a_new_order(self, store: Store, count: int) -> None:
        with writing(store) as claim:
            store.append(claim, Change([any_event(1)], "unfinished", unless_order_after=0))
            put(store, "message", "mail")
            with pytest.raises(NewOrderError):
                store.append(claim, Change([any_event(2)] * count, "end_turn", unless_order_after=0))
            assert (store.head("log").seq, store.head("log").status) == (1, "unfinished")
            store.append(claim, Change([any_event(2)], "end_turn", unless_order_after=1))
        assert [each.seq for each in store.read("log")] == [1, 2]

    def test_a_change_may_add_orders(self, store: Store) -> None:
        write(store, orders=[order("a"), order("b", settlement=Settlement(1, 0))])
        write(store, orders=[order("a", content=b"other"), order("c", due=in_hours(-1))])
        settled = store.order("log", "b")
        assert settled is not None and (settled.content, settled.settlement) == (None, Settlement(1, 0))
        assert [(each.id, each.number) for each in store.waiting("log", "queued")] == [("c", 3), ("a", 1)]
        assert [due.session_id for due in store.due_logs(["clerk"], 9)] == ["log"]

    def test_a_change_whose_orders_create_the_log_fixes_its_labels(self, store: Store) -> None:
        for name in "ab":
            with writing(store) as claim:
                store.append(claim, Change((), "idle", orders=[order(name)], labels={"tenant": name}))
        assert store.head("log").labels == {"tenant": "a"}

    def test_orders_go_with_their_log(self, store: Store) -> None:
        put(store, "a")
        store.delete("log")
        assert store.logs() == []
        assert store.logs_awaited_by("test") == []
        assert store.due_logs(["clerk"], 9) == []
        assert put(store, "a", content=b"other").content == b"other"
