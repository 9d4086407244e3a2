"""A log that a newer release wrote to is listed, and anything more says to upgrade."""

import json

import pytest

from elsai import hooks as h
from elsai.errors import LogFormatError, needs_upgrade
from elsai.replay import read_log, replay, verify
from elsai.stores import SQLiteStore
from elsai.stores.contract import Change
from tests.replay.recorded import recorded, today
from tests.support import elsai_here, of_type

TELEPORT = {"type": "Teleport", "to": "Mars"}
NEWER_PARTS = {
    "event": (h.AfterToolsEvent, TELEPORT),
    "limit": (h.BeforeInvocationEvent, {"limits": {"Teleport": 1}}),
    "outcome": (h.AfterToolCallEvent, {"outcome": "Teleport"}),
    "verdict": (h.VerdictEvent, {"rulings": [{"hook": "a", "verdict": TELEPORT}]}),
}


@pytest.fixture(params=NEWER_PARTS)
def events(request):
    """An unfinished log, with one part that this release does not know."""
    kind, changes = NEWER_PARTS[request.param]
    log = recorded(session_id="s").log[:-1]
    changed = of_type(log, kind)[0]
    return [h.Event.from_dict(event.to_dict() | changes) if event is changed else event for event in log]


@pytest.fixture
def store(events, folder):
    with SQLiteStore("log.db") as opened:
        claim = opened.claim("s", lambda _: None)
        opened.append(claim, Change(events, "unfinished"))
        opened.release(claim)
        yield opened


def test_its_events_are_listed_exported_found_and_erased(store, events):
    assert list(read_log(store)) == events
    shown = elsai_here("show", "s", "--store", "log.db")
    assert "upgrade elsai" in shown.stderr and shown.stdout.count("\n") == len(events) + 1
    exported = elsai_here("export", "s", "--store", "log.db").stdout
    assert [h.Event.from_dict(json.loads(line)) for line in exported.splitlines()] == events
    assert [info.session_id for info in store.find(tool="add")] == ["s"]
    store.erase("s")
    assert store.logs() == []


def test_whatever_needs_its_state_says_to_upgrade(store, events):
    agent = today(store=store, session_id="s")
    uses = [lambda: agent.messages, agent.resume, agent.fork, lambda: agent.messages]
    for use in [*uses, lambda: replay(events), lambda: verify(events, today())]:
        with pytest.raises(LogFormatError, match=r"Teleport.*upgrade elsai") as raised:
            use()
        assert needs_upgrade(raised.value)
    assert list(read_log(store)) == events


def test_a_field_that_is_not_known_is_passed_over():
    opening = recorded().log[0]
    assert h.Event.from_dict(opening.to_dict() | {"a_new_field": 1}) == opening
