"""Erasing a user's logs leaves nothing of them, and changes nobody else's."""

import asyncio
import logging
from pathlib import Path

import pytest

from elsai import Agent, Flow, tool
from elsai.errors import ConcurrencyError, ConfigError, StoreError
from elsai.hooks import Deny
from elsai.runtime import fork_log
from elsai.stores import SQLiteStore
from elsai.stores._query.catalog import catalog_of
from elsai.stores._query.erase import LOGS_PER_DELETE, delete_logs
from elsai.stores.contract import Plan, Record, Settlement
from elsai.testing import ScriptedModel, tool_call
from elsai.testing._contract.support import put, write
from tests.many_logs import assert_searches_equal_the_fold, fill
from tests.support import OwnStore, add, scripted, sql


def family(store, name, secret="secret", filler=1):
    """Give an agent whose log has a sub-agent with its own, a paused fork, and mail that waits."""
    text = f"{secret}-text " * filler
    approved = tool(add, approval=True)
    junior = Agent(ScriptedModel([text, tool_call("add", a=1, b=2)]), tools=[approved], name="junior")
    senior = Agent(
        ScriptedModel([tool_call("junior", prompt=text), text, tool_call("junior", prompt=text)]),
        tools=[junior.as_tool()],
        name="senior",
    )
    script = [tool_call("senior", prompt=text), text, tool_call("senior", prompt=text)]
    labels = {"user": f"{secret}-label"}
    agent, _ = scripted(*script, tools=[senior.as_tool()], store=store, session_id=name, labels=labels)
    agent(text)
    assert agent(text).stop_reason == "interrupt"
    agent.fork(session_id=f"{name} fork")
    agent.send(text)
    return agent


def contents(store):
    return {info.session_id: list(store.read(info.session_id)) for info in store.logs()}


def test_sqlites_files_keep_no_text_and_no_label_of_the_user(tmp_path):
    def is_in_the_files(text):
        return any(text in path.read_bytes() for path in Path(tmp_path).iterdir() if path.is_file())

    with SQLiteStore(tmp_path / "log.db") as store:
        for number, filler in enumerate([1, 30, 3000, 1, 300, 1]):
            fill(store, number, 8)
            family(store, f"ticket-{number}", filler=filler)
            store.find()
        store.find()
        theirs = {info.session_id for info in store.find(labels={"user": "secret-label"}, children=True)}
        others = {name: log for name, log in contents(store).items() if name not in theirs}
        assert is_in_the_files(b"secret-text") and is_in_the_files(b"secret-label")

        erased = [store.erase(info.session_id) for info in store.find(labels={"user": "secret-label"})]
        assert sorted(name for names in erased for name in names) == sorted(theirs)
        assert not is_in_the_files(b"secret") and not is_in_the_files(b"ticket-")
        assert contents(store) == others
        assert_searches_equal_the_fold(store)


def test_sqlites_files_keep_nothing_that_was_beside_the_log(tmp_path):
    text = "secret " * 2000
    with SQLiteStore(tmp_path / "log.db") as store:
        for name in ("waits", "refused", "taken"):
            put(store, name, content=text.encode())
        store.settle("log", "refused", Settlement(refusal=text))
        write(
            store,
            plan=Plan("clerk", obstacle=text),
            settles={"taken": Settlement(1, 0)},
            records=[Record("note", "secret", text.encode(), "log")],
            blobs={"0": text.encode()},
        )
        assert store.erase("log") == ["log"]
        assert not any(b"secret" in path.read_bytes() for path in tmp_path.iterdir())


def test_erasing_a_fork_leaves_its_source_whole(any_store):
    family(any_store, "s").fork(session_id="another")
    before = contents(any_store)
    erased = any_store.erase("s fork")
    assert len(erased) == 3  # with its own copies of the two sub-agents that are paused
    assert contents(any_store) == {name: log for name, log in before.items() if name not in erased}
    assert len(any_store.erase("s")) == len(before) - 3
    assert any_store.logs() == []


def test_a_workflows_steps_go_with_it(any_store):
    async def both(flow: Flow, text: str):
        return await flow.map("each", Agent(ScriptedModel(["Hi."] * 2), name="greeter"), ["a", "b"])

    Agent(workflow=both, store=any_store, session_id="s")("Go.")
    assert len(any_store.erase("s")) == 3
    assert any_store.logs() == []


def test_a_new_log_of_an_old_name_owns_nothing_of_the_old_one(any_store, caplog):
    family(any_store, "s")
    any_store.delete("s")
    left = contents(any_store)
    scripted("Hi.", store=any_store, session_id="s")[0]("Go.")
    with caplog.at_level(logging.WARNING, "elsai"):
        assert any_store.erase("s") == ["s"]
    assert contents(any_store) == left
    assert "'s fork' names one that is erased" in caplog.text


def test_a_running_fork_keeps_everything_from_going_until_it_ends(any_store):
    family(any_store, "s")
    before = contents(any_store)
    claim = any_store.claim("s fork", bool)
    with pytest.raises(ConcurrencyError, match="s fork"):
        any_store.erase("s")
    assert contents(any_store) == before
    any_store.release(claim)
    assert set(asyncio.run(any_store.erase_async("s"))) == before.keys()


@pytest.mark.parametrize("deletes", range(2))
def test_repeating_an_erase_that_was_cut_off_finishes_it(deletes):
    class CutOff(OwnStore):
        left = deletes

        def delete_all(self, logs):
            self.left -= 1
            if self.left == -1:
                raise StoreError("Cut off.")
            super().delete_all(logs)

    agent = family(store := CutOff(), "s")
    for number in range(LOGS_PER_DELETE):
        agent.fork(2, session_id=f"fork {number}")
    with pytest.raises(StoreError):
        store.erase("s")
    store.erase("s")
    assert store.logs() == []


def test_a_message_sent_to_a_new_log_belongs_to_its_labels(any_store):
    agent, _ = scripted("Hello.", store=any_store, labels={"user": "ann"})
    agent.send("A secret.")
    with pytest.raises(ConfigError, match="label 'user'"):
        scripted("Hi.", store=any_store, session_id=agent.session_id, labels={"user": "bob"})[0]("Hi.")
    [info] = any_store.find(labels={"user": "ann"})
    assert any_store.erase(info.session_id) == [agent.session_id]
    assert agent.session(agent.session_id).queued == []


def test_a_log_that_is_written_to_after_it_was_found_stays(any_store):
    agent, _ = scripted("One.", "Two.", store=any_store)
    agent("Go.")
    found = [catalog_of(any_store).entry(agent.session_id)]
    agent("Again.")
    with pytest.raises(ConcurrencyError, match="just now"):
        delete_logs(any_store, found)
    assert len(agent.session(agent.session_id).messages) == 4


def test_a_fork_of_a_fork_is_found_once_the_middle_one_is_gone(any_store):
    agent, _ = scripted("A secret.", store=any_store, session_id="a")
    agent("Go.")
    agent.fork(session_id="b").fork(len(agent.log), session_id="c")
    any_store.delete("b")
    assert any_store.erase("a") == ["a", "c"]


def test_a_damaged_index_is_made_anew(sql_place):
    agent, _ = scripted("Hello.", store=sql_place)
    agent("Go.")
    found = agent.store.find()
    sql(sql_place, "UPDATE elsai_index SET overview = ?", b"\0")
    with pytest.raises(StoreError, match="index"):
        agent.store.find()
    assert agent.store.find() == found


def test_a_search_for_text_finds_what_waits(any_store):
    def session(name):
        script = [tool_call("add", a=1, b=2)]
        tools = [tool(add, approval=True)]
        return Agent(ScriptedModel(script), tools=tools, name="clerk", store=any_store, session_id=name)

    session("prompt").submit("A SECRET.")
    session("metadata").submit("Hello.", metadata={"note": "A secret."})
    session("message").submit("Hello.")
    session("message").send("A secret.")
    session("other").submit("Hello.")
    [asked] = session("answer")("Add.").interrupts
    session("answer").submit(answers={asked.id: Deny("A secret.")})

    found = {info.session_id for info in any_store.find(text="secret")}
    assert found == {"prompt", "metadata", "message", "answer"}
    assert any_store.find(text="deny") == any_store.find(text="user") == []


def test_a_fork_that_has_copied_nothing_goes_with_its_source_and_not_with_a_namesake(any_store):
    source, _ = scripted("A", store=any_store, session_id="s")
    namesake, _ = scripted("B", session_id="s")
    source("One.")
    namesake("Two.")
    source.fork(0, session_id="fork").fork(0, session_id="fork's fork")
    fork_log(namesake.log, 0, any_store, "stranger", None)
    assert any_store.erase("s") == ["s", "fork", "fork's fork"]
    assert [info.session_id for info in any_store.logs()] == ["stranger"]
