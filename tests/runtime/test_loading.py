"""An agent notices when another log has taken the name of its own."""

import json

import pytest

from elsai import hooks as h
from elsai import tool
from elsai.runtime import copy_log
from elsai.stores import MemoryStore, SQLiteStore
from tests.support import ADD, add, scripted, user


@pytest.fixture(params=["memory", "sqlite"])
def either(request, tmp_path):
    with MemoryStore() if request.param == "memory" else SQLiteStore(tmp_path / "log.db") as store:
        yield store


def test_a_live_agent_forgets_what_was_scrubbed_from_its_log(either):
    agent, model = scripted("One.", "Two.", store=either, session_id="s")
    agent("My SECRET.")
    lines = [json.dumps(event.to_dict()).replace("SECRET", "x") for event in agent.log]
    either.delete("s")
    copy_log([h.Event.from_dict(json.loads(line)) for line in lines], either, "s")
    agent("Again.")
    assert model.requests[1].messages[0] == user("My x.")


def test_a_cancel_reaches_a_shorter_log_that_took_the_same_name(either):
    old, _ = scripted(ADD, ADD, "Done.", store=either, session_id="s")
    old("Go.")
    either.delete("s")
    scripted(ADD, tools=[tool(add, approval=True)], store=either, session_id="s")[0]("Go.")
    old.cancel()
    assert [info.status for info in either.logs()] == ["cancelled"]
