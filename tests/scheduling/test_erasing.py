"""A delete, and the feedback that waits beside it, under crashes."""

from contextlib import suppress

import pytest

from elsai import hooks as h
from elsai import tool
from elsai.errors import StoreError
from elsai.runtime import Sender, Session, Terms
from elsai.runtime.sending import Feedback
from elsai.testing import tool_call
from tests.scheduling.test_submitting import clerk
from tests.scheduling.test_taking_over import turn
from tests.simulation import FaultyStore
from tests.support import add, of_type


def sender_of(agent):
    session = Session(agent.store, agent.session_id)
    return Sender(session.live, session.seed)


def work_through(agent, fault, crash_at):
    """Say whether the crash came."""
    faulty = FaultyStore(agent.store, {crash_at: fault})
    while agent.store.due_logs(["clerk"], 1):
        with suppress(StoreError):
            turn(agent, faulty)
    return faulty.appends >= crash_at


@pytest.mark.parametrize("fault", ["before", "after", "repeat"])
def test_a_crash_at_any_commit_leaves_nothing_of_a_deleted_log(fault):
    for crash_at in range(1, 20):
        helper = clerk(tool_call("add", a=1, b=2), tools=[tool(add, approval=True)])
        agent = clerk(tool_call("clerk", prompt="Add."), tools=[helper.as_tool()])
        assert agent("Go.").interrupts and len(agent.store.logs()) == 2
        sender_of(agent).erase(Terms(agent="clerk"))
        has_crashed = work_through(agent, fault, crash_at)
        assert agent.store.logs() == []
        if not has_crashed:
            break
    assert 1 < crash_at < 19


@pytest.mark.parametrize("fault", ["before", "after", "repeat"])
def test_a_crash_at_any_commit_logs_feedback_once(fault):
    for crash_at in range(1, 20):
        agent = clerk(*["Done."] * 9)
        agent("One.")
        sender_of(agent).feedback(Feedback(0.5))
        agent.submit("Two.")
        has_crashed = work_through(agent, fault, crash_at)
        assert [(each.about, each.score) for each in of_type(agent.log, h.FeedbackEvent)] == [(1, 0.5)]
        if not has_crashed:
            break
    assert 1 < crash_at < 19
