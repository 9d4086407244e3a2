"""Real processes, really killed and frozen."""

import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from elsai import hooks as h
from elsai.errors import ConcurrencyError
from elsai.replay import read_log, verify
from tests.support import ROOT, of_type, results, wait_until
from tests.worker import clerk, ledger


@pytest.fixture
def start(sql_place, folder):
    """Starts tests/worker.py in the working folder, and waits until it is in its slow call."""
    children = []

    def start(session_id="s", on_crash="report"):
        command = [sys.executable, ROOT / "tests" / "worker.py", sql_place, session_id, on_crash]
        children.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        if session_id != "many":
            wait_until(lambda: len(of_type(clerk(sql_place, session_id), h.AfterToolCallEvent)) == 2)
        return children[-1]

    yield start
    for child in children:
        child.kill()
        child.communicate()


def status(sql_place):
    return clerk(sql_place).store.logs()[0].status


@pytest.mark.parametrize(("on_crash", "runs"), [("report", 1), ("rerun", 2), ("ask", 2)])
def test_a_kill_keeps_finished_calls_and_the_tool_decides_about_the_other(sql_place, start, on_crash, runs):
    child = start(on_crash=on_crash)
    assert status(sql_place) == "running"
    child.kill()
    child.wait()
    wait_until(lambda: status(sql_place) == "abandoned")
    Path("go").touch()
    agent = clerk(sql_place, "s", on_crash)
    result = agent.resume()
    if on_crash == "ask":
        assert result.interrupts[0].kind == "crash"
        result = agent.resume({result.interrupts[0].id: True})
    assert Counter(name for name, _, _ in ledger()) == {"a": 1, "b": 1, "slow": runs}
    assert len({key for name, key, _ in ledger() if name == "slow"}) == 1
    first, (_, slow), last = results(agent)
    assert result.stop_reason == "end_turn"
    assert first == ("success", "paid a")
    assert last == ("success", "paid b")
    assert ("outcome is unknown" if runs == 1 else "paid slow") in slow
    assert verify(agent.log, agent).ok


def test_a_live_writer_keeps_others_out_and_honours_their_cancel(sql_place, start):
    child = start()
    agent = clerk(sql_place, "s")
    for intrude in (
        agent.resume,
        lambda: agent("More."),
        lambda: agent.state.set("a", 1),
        lambda: agent.store.delete("s"),
    ):
        with pytest.raises(ConcurrencyError):
            intrude()
    agent.cancel()
    assert child.communicate(timeout=60)[0] == "cancelled\n"
    assert str(agent("c")) == "success"


def test_force_takes_over_from_a_frozen_writer_which_stops_when_it_wakes(sql_place, start):
    child = start()
    agent = clerk(sql_place, "s")
    child.send_signal(signal.SIGSTOP)
    with pytest.raises(ConcurrencyError, match="force=True"):
        agent.resume()
    assert str(agent.resume(force=True)) == "success error success"
    finished = agent.log
    Path("go").touch()
    child.send_signal(signal.SIGCONT)
    assert child.communicate(timeout=60)[0] == "ConflictError\n"
    assert (agent.log, len(ledger())) == (finished, 3)


def test_eight_processes_create_and_write_one_store(sql_place, start):
    children = [start("many") for _ in range(8)]
    assert [child.communicate(timeout=100)[0] for child in children] == [""] * 8
    store = clerk(sql_place).store
    assert [info.status for info in store.logs()] == ["end_turn"] * 120
    followed = Counter(event.session_id for commit in store.commits(limit=10_000) for event in commit.events)
    assert followed == {info.session_id: len(read_log(store, info.session_id)) for info in store.logs()}
