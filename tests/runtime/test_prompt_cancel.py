"""Nothing that a user's code leaves stuck can hold up a cancel, or another session."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from elsai import Agent
from elsai import hooks as h
from elsai.errors import ModelError
from elsai.testing import ScriptedModel, tool_call
from tests.support import Stalls, reply, scripted

GIVE_UP_SECONDS = 30  # what is stuck in these tests stays so, and so only a hang reaches this


def test_a_full_default_thread_pool_holds_up_neither_a_cancel_nor_another_session(sql_place):
    release = threading.Event()

    async def main():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        pool_is_full = asyncio.Event()

        async def block() -> None:
            pool_is_full.set()
            await asyncio.to_thread(release.wait)

        stuck, _ = scripted(tool_call("block"), tools=[block], store=sql_place)
        running = asyncio.create_task(stuck.invoke_async("Go."))
        await pool_is_full.wait()
        try:
            other, _ = scripted("Hello.", store=sql_place)
            assert str(await asyncio.wait_for(other.invoke_async("Hi."), GIVE_UP_SECONDS)) == "Hello."
            stuck.cancel()
            done, _ = await asyncio.wait([running], timeout=GIVE_UP_SECONDS)
            assert [task.result().stop_reason for task in done] == ["cancelled"]
        finally:
            release.set()

    asyncio.run(main())


class StuckSubscriber:
    def __init__(self):
        self.is_released = asyncio.Event()

    async def __call__(self, event):
        await self.is_released.wait()

    async def release(self):
        self.is_released.set()
        await asyncio.sleep(0)  # in which it works off its queue


@pytest.mark.parametrize("turns", [0, 60], ids=["at the end of the run", "with its queue full"])
def test_a_stuck_async_subscriber_does_not_hold_up_a_cancel(turns):
    stuck = StuckSubscriber()

    async def main():
        script = [tool_call("add", a=1, b=2)] * turns
        agent, _ = scripted(*script, "Done.", subscribers=[stuck])
        running = asyncio.create_task(agent.invoke_async("Go."))
        done, _ = await asyncio.wait([running], timeout=0.3)
        assert not done
        agent.cancel()
        done, _ = await asyncio.wait([running], timeout=GIVE_UP_SECONDS)
        assert done
        assert agent.phase == "Done"
        await stuck.release()

    asyncio.run(main())


def test_a_stuck_async_subscriber_does_not_hold_up_cancelling_the_task():
    stuck = StuckSubscriber()

    async def main():
        has_stalled = asyncio.Event()
        agent = Agent(Stalls(on_stall=has_stalled.set), subscribers=[stuck])
        running = asyncio.create_task(agent.invoke_async("Go."))
        await has_stalled.wait()
        running.cancel()
        await asyncio.wait([running], timeout=GIVE_UP_SECONDS)
        assert running.cancelled()
        assert agent.log[-1].stop_reason == "cancelled"
        await stuck.release()

    asyncio.run(main())


def test_a_stuck_async_subscriber_does_not_hold_up_a_suspend():
    stuck = StuckSubscriber()

    async def main():
        has_stalled = asyncio.Event()
        agent = Agent(Stalls(on_stall=has_stalled.set), subscribers=[stuck])
        running = asyncio.create_task(agent.invoke_async("Go."))
        await has_stalled.wait()
        agent.suspend()
        done, _ = await asyncio.wait([running], timeout=GIVE_UP_SECONDS)
        assert [task.result().stop_reason for task in done] == ["suspended"]
        await stuck.release()

    asyncio.run(main())


def test_a_slow_async_subscriber_hears_all_of_a_cancelled_run():
    seen = []

    async def slow(event):
        await asyncio.sleep(0.1)
        seen.append(event)

    def cancel(event: h.AfterToolsEvent, context):
        context.agent.cancel()

    batch = [tool_call("add", a=number, b=1) for number in range(4)]
    agent, _ = scripted(batch, "Done.", hooks=[cancel], subscribers=[slow])
    assert agent("Go.").stop_reason == "cancelled"
    assert seen == agent.log


async def await_a_cancelled_task():
    task = asyncio.create_task(asyncio.sleep(60))
    task.cancel()
    await task


def test_a_subscriber_that_awaits_a_cancelled_task_is_reported_and_gets_the_rest(caplog):
    seen = []

    async def subscriber(event):
        seen.append(event)
        if event.seq == 2:
            await await_a_cancelled_task()

    agent, _ = scripted("Hello.", subscribers=[subscriber])
    agent("Hi.")
    assert seen == agent.log
    assert "failed on event 2" in caplog.text


def test_a_guard_that_awaits_a_cancelled_task_fails_closed():
    async def guard(event: h.AfterModelCallEvent):
        await await_a_cancelled_task()

    agent, _ = scripted("the secret", hooks=[guard])
    with pytest.raises(RuntimeError, match="waited for something that was cancelled"):
        agent("Hi.")
    assert agent.phase == "Done"
    assert "secret" not in str(agent.messages)


@pytest.mark.parametrize("stop_reason", ["cancelled", "interrupt", "suspended", "paused", "running", ""])
def test_a_model_cannot_give_a_stop_reason_that_only_the_loop_may(stop_reason):
    model = ScriptedModel([reply("Hello.", stop_reason)] * 5)
    agent = Agent(model)
    with pytest.raises(ModelError, match=r"stop.reason"):
        agent("Hi.", limits={"turns": 2})
    assert len(model.requests) == 1
    assert agent.phase == "Done"
