"""Runs that sleep or wait for a signal, on real Temporal. The store keeps the wait, and no workflow does."""

import asyncio

import pytest

from elsai import Agent
from elsai.errors import ExpiredError
from elsai.hooks import AfterInvocationEvent
from elsai.replay import replay, verify
from tests.support import of_type, wait_until
from tests.temporal.test_workflows import play as play

pytestmark = pytest.mark.xdist_group("temporal")


async def invoice(flow, seconds: str) -> str:
    try:
        return f"Paid {await flow.wait('paid', output_type=int, timeout=float(seconds))}."
    except ExpiredError:
        return "Unpaid."


async def nap(flow, seconds: str) -> str:
    await flow.sleep("nap", float(seconds))
    return "Rested."


def served(scene, workflow):
    return Agent(workflow=workflow, name=scene.name, store=scene.database)


async def result_at_the_end(agent, session_id):
    await asyncio.to_thread(wait_until, lambda: of_type(agent.session(session_id), AfterInvocationEvent))
    return replay(agent.session(session_id).log).result


def test_a_run_that_waits_for_days_has_no_open_workflow_and_a_signal_wakes_it(play):
    async def scenario(scene):
        agent = served(scene, invoice)
        async with scene.worker(agent):
            sent = await scene.client.submit(scene.name, str(3 * 86_400), session_id="s")
            assert (await scene.client.wait(sent)).stop_reason == "sleeping"
            await scene.workflow().result()
        await agent.session("s").signal_async("paid", 40)
        async with scene.worker(agent):
            assert str(await result_at_the_end(agent, "s")) == "Paid 40."
        assert verify(agent.session("s").log, agent).ok

    play(scenario)


@pytest.mark.parametrize(("workflow", "output"), [(nap, "Rested."), (invoice, "Unpaid.")])
def test_a_timer_fires_whether_a_worker_or_a_script_has_set_it(play, workflow, output):
    async def scenario(scene):
        agent = served(scene, workflow)
        async with scene.worker(agent):
            await scene.client.submit(scene.name, "0.3", session_id="short")
            await scene.client.submit(scene.name, "1.5", session_id="past its workflow")
            assert (await agent.session("script").invoke_async("0.5")).stop_reason == "sleeping"
            for name in ("short", "past its workflow", "script"):
                assert str(await result_at_the_end(agent, name)) == output

    play(scenario)


def test_a_cancel_ends_a_run_that_sleeps(play):
    async def scenario(scene):
        agent = served(scene, nap)
        async with scene.worker(agent):
            sent = await scene.client.submit(scene.name, "86400", session_id="s")
            assert (await scene.client.wait(sent)).stop_reason == "sleeping"
            await scene.client.cancel("s")
            assert (await result_at_the_end(agent, "s")).stop_reason == "cancelled"

    play(scenario)
