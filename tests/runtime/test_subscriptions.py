"""A subscriber that follows a log with `after=` misses nothing, whoever writes it."""

from elsai import Agent
from tests.support import scripted


def test_a_follower_gets_what_another_agent_wrote(any_store):
    agent, _ = scripted("Two.", store=any_store, session_id="s")
    seen = []
    agent.subscribe(seen.append, after=0)
    scripted("One.", store=any_store, session_id="s")[0]("First.")
    agent("Second.")
    assert seen == agent.log


def test_a_follower_starts_over_on_a_log_that_was_deleted_and_begun_again(any_store):
    agent, _ = scripted("One.", "Two.", store=any_store, session_id="s")
    seen = []
    agent.subscribe(seen.append, after=0)
    agent("First.")
    old_log = agent.log

    any_store.delete("s")
    Agent(store=any_store, session_id="s").state.set("begun", "again")
    agent("Second.")
    assert seen == old_log + agent.log


def test_a_follower_that_has_heard_nothing_yet_also_starts_over(any_store):
    agent, _ = scripted("One.", "Two.", store=any_store, session_id="s")
    agent("First.")
    seen = []
    agent.subscribe(seen.append, after=len(agent.log))

    any_store.delete("s")
    scripted("A.", "B.", store=any_store, session_id="s")[0]("Another.")
    agent("Second.")
    assert seen == agent.log
