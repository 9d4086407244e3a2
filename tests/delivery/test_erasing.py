"""Erasing, exporting and importing logs whose deliveries wait."""

import asyncio
import json

import pytest

from elsai import Agent
from elsai.errors import ConcurrencyError, UndeliveredError
from elsai.replay import read_log
from elsai.stores import SQLiteStore
from elsai.testing import ScriptedModel, tool_call
from tests.delivery.operating import being_sent, command
from tests.delivery.support import Receiver, adder
from tests.support import OwnStore, wait_until
from tests.waiting.support import DAY, work


@pytest.fixture
def crm():
    receiver = Receiver()
    receiver.is_down = True
    return receiver


@pytest.fixture
def store(tmp_path):
    with SQLiteStore(tmp_path / "log.db") as store:
        yield store


def names(store):
    return {info.session_id for info in store.logs()}


@pytest.mark.parametrize("method", ["erase", "delete"])
def test_a_log_stays_until_it_is_delivered_or_that_is_forced(any_store, crm, method):
    remove = getattr(any_store, method)
    agent = adder(crm, any_store)
    for name in "ab":
        agent.session(name)("go")
        with pytest.raises(UndeliveredError, match=f"elsai deliveries {name}.*force=True"):
            remove(name)
    assert names(any_store) == {"a", "b"}
    remove("a", force=True)
    crm.is_down = False
    agent.session("b").resume()
    remove("b")
    assert (names(any_store), any_store.record_kinds()) == (set(), set())


def test_nothing_goes_while_a_sub_agents_or_a_forks_deliveries_wait(store, crm):
    clerk = adder(crm, description="Adds.")
    boss = Agent(
        ScriptedModel([tool_call("adder", prompt="go"), "Done."]), tools=[clerk.as_tool()], store=store
    )
    boss("go")
    adder(None, store, session_id="source")("go")
    adder(crm, store, session_id="source").fork()("more")
    before = names(store)
    for name in (boss.session_id, "source"):
        with pytest.raises(UndeliveredError):
            store.erase(name)
    assert (names(store), len(before)) == (before, 4)
    assert len(asyncio.run(store.erase_async("source", force=True))) == 2


@pytest.mark.parametrize("method", ["erase", "delete"])
def test_what_comes_to_be_owed_after_the_check_is_not_lost(crm, method):
    class Raced(OwnStore):
        def delete_all(self, logs):
            adder(crm, self, session_id="s")("more")
            super().delete_all(logs)

    raced = Raced()
    adder(None, raced, session_id="s")("go")
    with pytest.raises(ConcurrencyError):
        getattr(raced, method)("s")
    assert len(raced.deliveries()) == 1


def test_with_no_backlog_in_the_store_erasing_reads_no_record():
    class Counting(OwnStore):
        def records(self, *arguments, **options):
            asked.append(arguments)
            return super().records(*arguments, **options)

    asked = []
    counting = Counting()
    adder(None, counting, session_id="s")("go")
    assert (counting.erase("s"), asked) == (["s"], [])


def test_rm_refuses_it_and_retention_passes_over_it(clock, store, crm):
    adder(crm, store, session_id="owed")("go")
    adder(None, store, session_id="plain")("go")
    clock.shift(2 * DAY)
    for flags in ([], ["--dry-run"]):
        assert "elsai deliveries owed" in command(store, "rm", "owed", *flags, code=1).stderr
    done = command(store, "rm", "--before", "1d", "--yes", code=1)
    assert "Passed over owed, which has deliveries that wait: see `elsai deliveries`" in done.stderr
    assert names(store) == {"owed"}
    command(store, "rm", "--before", "1d", "--yes", "--force")
    adder(crm, store, session_id="other")("go")
    command(store, "rm", "other", "--force")
    assert names(store) == set()


def test_a_forced_erase_leaves_no_label_and_no_error(store, crm, tmp_path):
    def all_bytes():
        return b"".join(path.read_bytes() for path in tmp_path.glob("log.db*"))

    agent = adder(crm, store, labels={"user": "wilhelmina"}, session_id="s")
    agent("one")
    agent("two")
    assert b"CRM is down" in all_bytes()
    store.erase("s", force=True)
    assert b"CRM is down" not in all_bytes()
    assert b"wilhelmina" not in all_bytes()


def test_a_forced_erase_stops_a_sender_quietly(any_store, caplog):
    with being_sent(any_store):
        wait_until(lambda: not any_store.head("s").has_writer)
        any_store.erase("s", force=True)
    assert (names(any_store), any_store.record_kinds(), caplog.messages) == (set(), set(), [])


def test_what_an_import_or_a_fork_has_copied_is_never_sent(clock, store, crm, tmp_path):
    agent = adder(crm, store, session_id="s")
    agent("go")
    fork = agent.fork()
    assert store.deliveries(fork.session_id) == []
    command(store, "export", "s", "-o", tmp_path / "s.jsonl")
    assert "CRM is down" not in (tmp_path / "s.jsonl").read_text()
    with SQLiteStore(tmp_path / "other.db") as other:
        command(other, "import", tmp_path / "s.jsonl")
        assert other.deliveries() == []
        crm.is_down = False
        imported = adder(crm, other, session_id="s")
        for copy in (imported, fork):
            work(imported)
            copy("more")
            assert [event for event in crm.events if event.session_id == copy.session_id] == [
                event for event in copy.log if event.invocation == 2
            ]


@pytest.mark.parametrize("pattern", ["wilhelmina", r"\w+"])
def test_redacting_covers_a_subscribers_labels_and_the_log_still_reads(store, crm, tmp_path, pattern):
    adder(crm, store, labels={"user": "wilhelmina"}, session_id="s")("go")
    path = tmp_path / "s.jsonl"
    command(store, "export", "s", "--redact", pattern, "-o", path)
    assert "wilhelmina" not in path.read_text()
    [subscribed] = next(event for event in read_log(path) if hasattr(event, "subscribers")).subscribers
    assert list(subscribed.agent_labels.values()) == ["[redacted]"]
    assert json.loads(command(store, "check", path, "--json").stdout)["ok"]
