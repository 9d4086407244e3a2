"""Searches and statistics give what a plain fold of every log gives, whatever has happened to the index."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from elsai import Agent
from elsai.errors import ConfigError
from elsai.stores import MemoryStore, SQLiteStore
from elsai.stores._open import open_store
from elsai.testing import ScriptedModel, tool_call
from tests.many_logs import (
    FILTERS,
    RUN_FILTERS,
    assert_reports_equal_the_runs,
    assert_searches_equal_the_fold,
    fill,
)
from tests.support import ROOT, OwnStore, scripted, sql, wait_until

INDEX_TABLES = [
    "elsai_index",
    "elsai_index_tags",
    "elsai_index_runs",
    "elsai_index_run_tags",
    "elsai_index_figures",
    "elsai_index_mark",
]
FILL_AND_SEARCH = """
import itertools, sys
from elsai.stores._open import open_store
from tests.many_logs import fill

store = open_store(sys.argv[1])
for seed in itertools.count(int(sys.argv[2])):
    fill(store, seed, 2)
    store.find(limit=1)
"""


def test_a_store_that_grows_between_searches(any_store):
    Agent(ScriptedModel([]), store=any_store).state.set("begun", False)
    for seed in range(3):
        fill(any_store, seed, 25)
        assert_searches_equal_the_fold(any_store)
    unmet = [wanted for wanted in FILTERS if not any_store.find(**wanted)]
    assert unmet == [{"tool": "pay", "children": True}]  # which only the release's program calls
    assert [wanted for wanted in RUN_FILTERS if not any_store.runs(**wanted)] == []


def test_a_users_own_store():
    fill(store := OwnStore(), 0, 25)
    assert_searches_equal_the_fold(store)


@pytest.mark.parametrize("dropped", [INDEX_TABLES, *([table] for table in INDEX_TABLES)])
def test_after_the_index_is_dropped(sql_place, dropped):
    with open_store(sql_place) as store:
        fill(store, 0, 8)
        store.find()
        for table in dropped:
            sql(sql_place, f"DROP TABLE {table}")
        fill(store, 1, 3)
        assert_searches_equal_the_fold(store)


def test_after_writers_are_killed_while_they_run_and_index(sql_place):
    with open_store(sql_place) as store:
        for kill in range(3):
            goal = len(store.logs()) + 12
            commands = [[sys.executable, "-c", FILL_AND_SEARCH, sql_place, f"{kill}{n}000"] for n in (1, 2)]
            writers = [subprocess.Popen(command, cwd=ROOT) for command in commands]
            try:
                wait_until(lambda goal=goal: len(store.logs()) >= goal)
            finally:
                for writer in writers:
                    writer.kill()
            assert [writer.wait() for writer in writers] == [-9, -9]
        wait_until(lambda: all(info.status != "running" for info in store.logs()))
        for info in store.logs():  # searches show the labels and feedback that wait, and a fold does not
            if store.waiting(info.session_id, "mail"):
                scripted(store=store, session_id=info.session_id)[0].label(was="killed")
        assert_searches_equal_the_fold(store)


def test_a_crowd_can_make_the_index_at_once(sql_place):
    def search(_):
        with open_store(sql_place) as own:
            return own.find(children=True)

    with open_store(sql_place) as store, ThreadPoolExecutor(6) as pool:
        fill(store, 0, 10)
        assert list(pool.map(search, range(6))) == [store.find(children=True)] * 6
        assert_searches_equal_the_fold(store)


def test_a_name_that_is_used_again_has_nothing_of_the_old_log(any_store):
    scripted("Hi.", store=any_store, session_id="s", labels={"user": "old"})[0]("Go.")
    any_store.find()
    any_store.delete("s")
    scripted("Hi.", store=any_store, session_id="s", labels={"user": "new"})[0]("Go.")
    assert any_store.find(labels={"user": "old"}) == []
    assert any_store.info("s").labels == {"user": "new"}


def test_a_label_is_found_while_it_waits_for_its_run(any_store):
    seen = {}

    def names(**wanted):
        return [info.session_id for info in any_store.find(**wanted)]

    def classify() -> None:
        scripted("Hi.", store=any_store, session_id="newer", labels={"user": "u"})[0]("Go.")
        agent.label(user="u", topic="refund")
        seen["logged"] = [event.labels for event in any_store.read("s") if hasattr(event, "labels")]
        seen["found"] = names(labels={"user": "u"})
        seen["by its old label"] = names(labels={"topic": "unknown"})
        seen["second page"] = names(labels={"user": "u"}, limit=1, cursor=any_store.info("s"))
        assert_reports_equal_the_runs(any_store)
        seen["counted"] = any_store.stats(labels={"user": "u"}).total.runs

    scripted("Hi.", store=any_store, session_id="older", labels={"user": "u"})[0]("Go.")
    agent, _ = scripted(tool_call("classify"), "Done.", tools=[classify], store=any_store, session_id="s")
    agent.state.set("begun", True)
    agent.label(topic="unknown")
    agent("Go.")
    assert seen == {
        "logged": [{"topic": "unknown"}],
        "found": ["newer", "s", "older"],
        "by its old label": [],
        "second page": ["older"],
        "counted": 3,
    }


def test_the_index_holds_nothing_that_was_said(tmp_path):
    with SQLiteStore(tmp_path / "log.db") as store:
        agent, _ = scripted(tool_call("add", a="private"), "private", store=store, system_prompt="private")
        agent("private", metadata={"private": "private"})
        assert len(store.find(text="private")) == 1
    rows = [sql(tmp_path / "log.db", f"SELECT * FROM {table}") for table in INDEX_TABLES]
    assert all(rows) and "private" not in str(rows)


def test_a_damaged_log_is_still_found_and_erased(sql_place):
    with open_store(sql_place) as store:
        for name in ("damaged", "sound"):
            scripted("Hi.", store=store, session_id=name, labels={"user": "u"})[0]("Go.")
        sql(sql_place, "DELETE FROM elsai_commits WHERE log = 1 AND last_seq > 5")
        assert [info.session_id for info in store.find(labels={"user": "u"})] == ["sound", "damaged"]
        assert store.erase("damaged") == ["damaged"]


def test_a_damaged_log_counts_as_active_until_its_last_write(sql_place):
    with open_store(sql_place) as store:
        agent, _ = scripted("Hi.", "Bye.", store=store)
        agent("Go.")
        agent("Thanks.")
        last_write = agent.log[-1].time
        sql(sql_place, "DELETE FROM elsai_commits WHERE last_seq > 5")
        assert store.find(before=last_write) == []


def test_an_index_of_an_earlier_revision_is_made_anew(tmp_path):
    path = shutil.copy(ROOT / "specs" / "logs" / "v1" / "added.db", tmp_path)
    assert sql(path, "SELECT revision FROM elsai_index_mark") == [(1,)]
    with SQLiteStore(path) as store:
        now = datetime.now(UTC)
        Agent(store=store, session_id="team").label(rating="bad")
        assert "team" in [info.session_id for info in store.find(before=now)]
        assert store.find(since=now) == []


def test_text_is_looked_for_in_what_was_said_and_not_in_the_logs_own_words():
    agent, _ = scripted(tool_call("add", a="Straße"), "Done.")
    agent("Go.")
    found = {text: bool(agent.store.find(text=text)) for text in ("STRASSE", "done", "assistant", "toolUse")}
    assert found == {"STRASSE": True, "done": True, "assistant": False, "toolUse": False}


@pytest.mark.parametrize(
    ("wanted", "cause"),
    [
        ({"agent": ""}, "blank"),
        ({"text": " "}, "blank"),
        ({"labels": {}}, "labels is empty"),
        ({"labels": None, "status": "paused"}, "labels is None"),
        ({"before": None}, "before is None"),
        ({"labels": {"user": " "}}, "'user' has no value"),
        ({"labels": {"user": None}}, "must be text"),
        ({"labels": "user=u"}, "dict"),
        ({"since": datetime(2026, 1, 1)}, "time zone"),
        ({"before": "7d"}, "timedelta"),
        ({"errors": "no"}, "True or False"),
        ({"limit": 0}, "limit"),
        ({"cursor": "s"}, "last log of a page"),
    ],
)
def test_a_bad_filter_is_refused_and_never_means_everything(wanted, cause):
    with pytest.raises(ConfigError, match=cause):
        MemoryStore().find(**wanted)


def test_an_age_is_that_long_ago():
    agent, _ = scripted("Hi.")
    agent("Go.")
    assert agent.store.find(since=timedelta(hours=1)) and not agent.store.find(before=timedelta(hours=1))


def test_statistics_count_a_sub_agents_and_a_forks_tokens_once():
    helper = Agent(ScriptedModel(["Helped."]), name="helper")
    script = [tool_call("helper", prompt="Help."), "Done.", "More."]
    agent, _ = scripted(*script, tools=[helper.as_tool()], name="boss", labels={"user": "u"})
    agent("Go.")
    agent.fork()("More?")

    def rows(by, **wanted):
        return {
            row.key: (row.runs, row.tokens) for row in agent.store.stats(by=by, forks=True, **wanted).rows
        }

    assert rows("agent") == rows("agent", agent="boss") == {"boss": (2, 45), "helper": (1, 15)}
    assert rows("label:user") == {"u": (2, 60)}
    assert rows("model") == {"scripted": (4, 60)}
    assert rows("label:user", labels={"user": "another"}) == {}
