"""Seeded runs, with a fault at every append and a fork at every event."""

import asyncio
from contextlib import suppress

import pytest

from elsai import Phase
from elsai.core.machine import TABLE
from elsai.errors import ElsaiError
from elsai.hooks import (
    CancelRequestedEvent,
    LabelledEvent,
    MessageReceivedEvent,
    ResumedEvent,
    StateChangedEvent,
)
from elsai.replay import verify
from elsai.stores import SQLiteStore
from tests.simulated_waits import Waits
from tests.simulated_workflows import Teams, Workflows, composed_schedules, simulate_composed
from tests.simulation import HookError, World, schedules, simulate
from tests.support import assert_valid_request, user


@pytest.mark.parametrize("seed", range(6))
def test_a_run_survives_a_fault_at_every_append(seed):
    faults = list(schedules(seed))
    assert faults
    for schedule in faults:
        simulate(seed, schedule)


def test_a_run_survives_faults_on_sqlite(tmp_path):
    with SQLiteStore(tmp_path / "log.db") as store:
        for schedule in list(schedules(3))[::2]:
            world = simulate(3, schedule, store)
            assert store.logs()[0].session_id == world.session_id


@pytest.mark.parametrize(
    ("kind", "seed"), [*((Workflows, seed) for seed in range(6)), (Teams, 0), (Teams, 1)]
)
def test_workflows_and_teams_give_the_same_result_after_a_crash_at_every_append(kind, seed):
    faults = list(composed_schedules(kind, seed))
    assert faults
    for schedule in faults:
        simulate_composed(kind, seed, schedule)


@pytest.mark.parametrize("seed", range(4))
def test_each_timer_and_signal_counts_once_after_a_crash(seed):
    """A sample of the crashes. `tools/simulate --waits` has one at every append."""
    faults = list(composed_schedules(Waits, seed))[seed::5]
    assert faults
    for schedule in faults:
        simulate_composed(Waits, seed, schedule)


def test_waits_survive_a_crash_on_sqlite(tmp_path):
    for append in (9, 30):
        with SQLiteStore(tmp_path / f"{append}.db") as store:
            assert simulate_composed(Waits, 2, ((append, "after"),), store).agent.phase is Phase.DONE


def test_a_workflow_survives_faults_on_sqlite(tmp_path):
    for number, schedule in enumerate(list(composed_schedules(Workflows, 2))[::5]):
        with SQLiteStore(tmp_path / f"{number}.db") as store:
            assert simulate_composed(Workflows, 2, schedule, store).agent.phase is Phase.DONE


def test_the_simulated_runs_reach_every_event_of_a_run():
    seen = {type(event) for seed in range(60) for event in simulate(seed).agent.log}
    seen |= {
        type(event) for kind in (Workflows, Teams, Waits) for event in simulate_composed(kind, 0).agent.log
    }
    assert {kind for kind, row in TABLE.items() if not row.from_outside} <= seen
    assert {CancelRequestedEvent, MessageReceivedEvent, ResumedEvent, StateChangedEvent} <= seen


@pytest.mark.parametrize("seed", range(6))
def test_a_fork_at_every_seq_finishes(seed):
    world = simulate(seed, ((4, "after"),))
    source = world.agent
    before = source.log

    async def finish(fork):
        while fork.phase is not Phase.DONE:
            with suppress(ElsaiError, TimeoutError, HookError):
                await fork.resume_async({asked.id: True for asked in fork.interrupts})

    for event in before[isinstance(before[0], LabelledEvent) :]:
        world.agent = fork = source.fork(at=event.seq)
        asyncio.run(finish(fork))
        world.assert_no_violations()
        assert_valid_request(fork.messages)
        assert verify(fork.log, fork).ok
    assert source.log == before


def test_a_check_that_fails_inside_a_tool_fails_the_simulation():
    class Forgetful(World):
        def last_event_of_call(self, n):
            return None

    with pytest.raises(AssertionError, match="before its start is stored"):
        asyncio.run(Forgetful(seed=1).play())


def test_a_check_that_fails_inside_the_model_fails_the_simulation():
    world = World(seed=1)
    world.hooks = [lambda event: None]  # so the model expects guards, and there are none
    world.new_agent(messages=[user("A SECRET.")]).state.set("begun", True)
    with pytest.raises(AssertionError, match="unjudged content"):
        asyncio.run(world.play())
