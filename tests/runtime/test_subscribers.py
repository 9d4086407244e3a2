"""Subscribers see every event in order, and cannot alter the run."""

import asyncio
import logging

from elsai import hooks as h
from tests.support import (
    ADD,
    scripted,
)


def test_a_subscriber_cannot_alter_the_run_and_nothing_is_printed(caplog, capsys):
    async def broken(event):
        raise RuntimeError("async")

    agent, _ = scripted(ADD, "Done.", subscribers=[lambda event: h.Stop("x"), lambda event: 1 / 0, broken])
    with caplog.at_level(logging.ERROR, "elsai"):
        assert str(agent("Go.")) == "Done."
    assert len(caplog.records) == 2 * len(agent.log)
    assert capsys.readouterr().out == ""


def test_an_async_subscriber_has_drained_in_order_when_the_call_returns():
    seen = []

    async def slow(event):
        await asyncio.sleep(0)
        seen.append(event.seq)

    agent, _ = scripted(*[ADD] * 100, "Done.", subscribers=[slow])
    agent("Go.")
    assert seen == [event.seq for event in agent.log]


def test_a_subscriber_catches_up_without_a_gap_or_a_repeat_and_can_leave():
    agent, _ = scripted(ADD, "One.", "Two.", "Three.", "Four.")
    seen = []
    handles = []
    agent.add_hook(lambda event: handles.append(agent.subscribe(seen.append, after=2)), h.ToolStartedEvent)
    agent("Go.")
    agent.session(agent.session_id)("From elsewhere.")
    agent("Again.")
    assert seen == agent.log[2:]
    handles[0].close()
    agent("Unseen.")
    assert seen == agent.log[2:-6]
