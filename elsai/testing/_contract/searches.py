"""Finding and erasing logs, which elsai builds on what a store gives."""

import asyncio
from typing import Any

import pytest

from elsai.core.orders import Labels, encode
from elsai.errors import ConfigError
from elsai.stores import Store
from elsai.stores.contract import Change, Head, Plan
from elsai.testing._contract.runs import converse
from elsai.testing._contract.support import (
    AWKWARD_IDS,
    in_hours,
    order,
    put,
    write,
    writing,
)
from elsai.testing._scripted import tool_call


def _found(store: Store, **filters: Any) -> list[str]:
    return [info.session_id for info in store.find(**filters)]


class Searches:
    """The tests of `find`, `info` and `erase`."""

    def test_find_applies_every_filter_and_gives_the_newest_first(self, store: Store) -> None:
        assert store.find() == []
        converse(store, "plain", "Hello.", user="a")
        converse(store, "echoed", tool_call("echo", text="Kettle"), "Done.", user="a", tenant="t")
        converse(store, "mistaken", tool_call("echo"), "Sorry.", user="b", tenant="t")
        converse(store, "helped", tool_call("helper", prompt="Help."), "Done.", user="b")
        middle = store.find()[1].updated

        assert _found(store) == _found(store, agent="clerk") == ["helped", "mistaken", "echoed", "plain"]
        assert _found(store, labels={"user": "a"}) == ["echoed", "plain"]
        assert _found(store, labels={"user": "a", "tenant": "t"}) == ["echoed"]
        assert _found(store, tool="echo") == ["mistaken", "echoed"]
        assert _found(store, errors=True) == ["mistaken"]
        assert _found(store, text="KETTLE") == ["echoed"]
        assert _found(store, since=middle) == ["helped", "mistaken"]
        assert _found(store, before=middle, status="end_turn") == ["echoed", "plain"]
        assert _found(store, status="paused") == _found(store, agent="helper") == []
        [child] = store.find(agent="helper", children=True)
        assert (child.parent, child.labels) == ("helped", {"user": "b"})

    def test_since_and_before_go_by_the_conversation(self, store: Store) -> None:
        agent = converse(store, "old", "Hello.", "Bye.")
        said_at = agent.log[-1].time
        cutoff = converse(store, "new", "Hello.").log[0].time
        assert _found(store, before=cutoff) == ["old"]

        agent.label(rating="bad")
        agent.state.set("reviewed", True)
        [info] = store.find(before=cutoff)
        assert (info.last_active, info.updated) == (said_at, agent.log[-1].time)
        assert _found(store, since=cutoff) == ["new"]

        agent("Thanks.")
        assert _found(store, before=cutoff) == []

    def test_find_refuses_an_empty_filter(self, store: Store) -> None:
        converse(store, "log", "Hello.", user="a")
        empty_filters: list[dict[str, Any]] = [
            {"labels": {}},
            {"labels": {"user": ""}},
            {"labels": {"user": None}},
            *({name: " "} for name in ("agent", "status", "tool", "text")),
            *({name: None} for name in ("labels", "agent", "status", "tool", "text", "since", "before")),
        ]
        for empty in empty_filters:
            with pytest.raises(ConfigError):
                store.find(**empty, children=True)
            with pytest.raises(ConfigError):
                asyncio.run(store.find_async(**empty))
        assert _found(store) == ["log"]

    def test_the_pages_of_find_skip_and_repeat_nothing(self, store: Store) -> None:
        for number in range(7):
            converse(store, f"log {number}", "Hello.")
        pages = [store.find(limit=3)]
        converse(store, "newer", "Hello.")
        while pages[-1]:
            pages.append(store.find(limit=3, cursor=pages[-1][-1]))
        assert [len(page) for page in pages] == [3, 3, 1, 0]
        assert [info for page in pages for info in page] == store.find()[1:]

    def test_info_keeps_up_with_the_log(self, store: Store) -> None:
        assert store.info("log") is None
        agent = converse(store, "log", tool_call("echo", text="a"), "Done.", "Bye.", user="a")
        first = store.info("log")
        assert first is not None
        assert (first.turns, first.tokens, first.created) == (2, 30, agent.log[0].time)
        agent("Thanks.")
        agent.label(rating="bad")
        [later] = store.find(labels={"rating": "bad"})
        assert later == store.info("log")
        assert (later.seq, later.turns, later.tokens) == (len(agent.log), 3, 45)

    def test_a_label_is_data(self, store: Store) -> None:
        values = [value for value in AWKWARD_IDS if value != "\0"]
        for number, value in enumerate(values):
            converse(store, str(number), "Hello.", key=value)
        for number, value in enumerate(values):
            assert _found(store, labels={"key": value}) == [str(number)]

    def test_erase_takes_sub_agents_and_forks_and_nothing_else(self, store: Store) -> None:
        kept = converse(store, "kept", tool_call("helper", prompt="Help."), "Done.")
        before = {info.session_id: list(store.read(info.session_id)) for info in store.logs()}
        kept.fork(session_id="fork of kept")
        assert store.erase("fork of kept") == ["fork of kept"]

        agent = converse(store, "log", tool_call("helper", prompt="Help."), "Done.")
        agent.fork(session_id="fork").fork(session_id="fork of fork")
        everything = {info.session_id for info in store.logs()}
        assert set(store.erase("log")) == everything - before.keys()
        assert store.erase("log") == []
        assert {info.session_id: list(store.read(info.session_id)) for info in store.logs()} == before
        assert set(_found(store, children=True)) == before.keys()

    def test_a_log_that_has_only_orders_is_found_and_erased(self, store: Store) -> None:
        write(store, "other")
        assert _found(store) == ["other"]
        prompt = store.put(order("prompt"), Head("log", labels={"user": "a"}))
        [info] = store.find(labels={"user": "a"}, agent="clerk")
        assert (info.session_id, info.seq, info.created) == ("log", 0, prompt.received)
        put(store, "for another", agent="helper")
        assert (_found(store, agent="clerk"), _found(store, agent="helper")) == ([], ["log"])
        assert store.erase("log") == ["log"]
        assert _found(store) == ["other"]
        assert store.order("log") is None

    def test_a_log_that_an_order_began_is_then_found_by_its_events(self, store: Store) -> None:
        put(store, "prompt")
        assert _found(store, labels={"seq": "1"}) == []
        write(store)
        assert _found(store, labels={"seq": "1"}) == ["log"]

    def test_a_stuck_log_is_found_though_it_has_no_new_event(self, store: Store) -> None:
        write(store, status="unfinished")
        assert _found(store, status="abandoned") == ["log"]
        with writing(store) as claim:
            store.append(claim, Change([], "unfinished", Plan("clerk", obstacle="A step has changed.")))
        assert (_found(store, status="stuck"), _found(store, status="abandoned")) == (["log"], [])
        store.lift_obstacles(["clerk"])
        assert (_found(store, status="stuck"), _found(store, status="abandoned")) == ([], ["log"])

    def test_labels_that_wait_are_found(self, store: Store) -> None:
        write(store)
        put(store, "label", "mail", kind="labels", content=encode(Labels(event_id="1", labels={"user": "a"})))
        assert _found(store, labels={"user": "a"}) == ["log"]

    def test_a_log_is_not_old_while_fresh_input_waits(self, store: Store) -> None:
        for name in ("old", "prompted", "later"):
            write(store, name)
        prompt = put(store, "prompt", session_id="prompted", due=in_hours(-9))
        put(store, "prompt", session_id="later", due=in_hours(9))
        assert "prompted" not in _found(store, before=prompt.received)
        assert _found(store, before=in_hours(1)) == ["prompted", "old"]
