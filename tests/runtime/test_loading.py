"""An agent notices when another log has taken the name of its own."""

import json

from elsai import hooks as h
from elsai import tool
from elsai.runtime import copy_log
from tests.support import ADD, add, scripted, user


def test_a_live_agent_forgets_what_was_scrubbed_from_its_log(any_store):
    agent, model = scripted("One.", "Two.", store=any_store, session_id="s")
    agent("My SECRET.")
    lines = [json.dumps(event.to_dict()).replace("SECRET", "x") for event in agent.log]
    any_store.delete("s")
    copy_log([h.Event.from_dict(json.loads(line)) for line in lines], any_store, "s")
    agent("Again.")
    assert model.requests[1].messages[0] == user("My x.")


def test_a_cancel_reaches_a_shorter_log_that_took_the_same_name(any_store):
    old, _ = scripted(ADD, ADD, "Done.", store=any_store, session_id="s")
    old("Go.")
    any_store.delete("s")
    scripted(ADD, tools=[tool(add, approval=True)], store=any_store, session_id="s")[0]("Go.")
    old.cancel()
    assert [info.status for info in any_store.logs()] == ["cancelled"]
