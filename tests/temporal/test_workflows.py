"""What Temporal is told, and what happens when it is not, or when someone meddles with a workflow."""

import asyncio
import os
from contextlib import AsyncExitStack
from datetime import UTC, datetime
from pathlib import Path

import pytest
from temporalio import worker, workflow
from temporalio.client import WorkflowExecutionStatus, WorkflowFailureError, WorkflowHistory
from temporalio.service import RPCError, RPCStatusCode

from elsai import Agent, Worker
from elsai.errors import ConfigError
from elsai.hooks import BeforeInvocationEvent
from elsai.scheduling.lookout import Lookout
from elsai.stores.contract import Plan
from elsai.temporal import Client
from elsai.temporal._bell import Bell
from elsai.temporal._sweep import Sweep
from elsai.temporal._workflow import HEARTBEAT_TIMEOUTS, LogWorkflow, connect, queue_of, workflow_of
from elsai.testing import ScriptedModel, tool_call
from elsai.testing._contract.support import write
from tests.servers import free_port

pytestmark = pytest.mark.xdist_group("temporal")


class Scene:
    """An agent whose tool naps until it is told to get up."""

    def __init__(self, temporal, database):
        self.temporal = temporal
        self.name = f"clerk-{os.urandom(4).hex()}"
        self.database = database
        self.client = Client(temporal, database)
        self.naps = asyncio.Queue()
        self.get_up = asyncio.Event()

    def agent(self, script, name=None):
        async def nap() -> None:
            self.naps.put_nowait(None)
            await self.get_up.wait()

        return Agent(ScriptedModel(script), tools=[nap], name=name or self.name, store=self.database)

    def worker(self, *agents, concurrency=1):
        return Worker(agents, temporal=self.temporal, concurrency=concurrency, heartbeat_timeout=2)

    def workflow(self, session_id="s"):
        return self.temporal.get_workflow_handle(workflow_of(self.name, session_id))

    async def has_workflow(self, session_id):
        try:
            await self.workflow(session_id).describe()
        except RPCError as error:
            assert error.status is RPCStatusCode.NOT_FOUND
            return False
        return True

    def sweep(self, store):
        """It keeps five of the oldest logs woken."""
        return Sweep(self.name, store, self.temporal, Lookout(store, rest=0), concurrency=10)

    async def signals(self, session_id="s"):
        events = (await self.workflow(session_id).fetch_history()).events
        return sum(event.HasField("workflow_execution_signaled_event_attributes") for event in events)


@pytest.fixture
def play(temporal, database):
    async def main(scenario):
        async with asyncio.timeout(60):
            await scenario(Scene(await connect(temporal.address), database))

    return lambda scenario: asyncio.run(main(scenario))


def test_a_long_queue_is_not_signalled_for_each_prompt(play):
    async def scenario(scene):
        sent = [await scene.client.submit(scene.name, "Count.", session_id="s") for _ in range(25)]
        assert await scene.signals() == 5
        async with scene.worker(scene.agent(map(str, range(25)))):
            assert [str(await scene.client.wait(one)) for one in sent] == list(map(str, range(25)))

    play(scenario)


def test_no_workflow_waits_for_what_is_due_later_and_a_plain_submit_is_found(play):
    async def scenario(scene):
        agent = scene.agent(["Now.", "Soon."])
        async with scene.worker(agent):
            await scene.client.submit(scene.name, "Tomorrow.", session_id="s", due=86_400)
            await scene.workflow().result()
            now = await agent.session("s").submit_async("Now.")
            assert str(await now.result_async()) == "Now."
            soon = await agent.session("t").submit_async("Soon.", due=0.2)
            assert str(await soon.result_async()) == "Soon."

    play(scenario)


def test_what_is_submitted_while_temporal_is_down_is_run(play, caplog):
    async def scenario(scene):
        agent = scene.agent(["Done."])
        sent = await agent.session("s").submit_async("Go.")
        await Bell(f"127.0.0.1:{free_port()}", scene.database).ring(scene.name, "s")
        assert "Could not reach Temporal" in caplog.text
        async with scene.worker(agent):
            assert str(await sent.result_async()) == "Done."

    play(scenario)


def test_many_workers_ring_once_for_a_backlog_which_holds_up_no_other_agent(play):
    async def scenario(scene):
        agent = scene.agent([tool_call("nap")] * 4 + ["Done."] * 60)
        other = scene.agent(["Other."], name=f"{scene.name}-other")
        sent = [await agent.session(str(number)).submit_async("Go.") for number in range(60)]
        async with AsyncExitStack() as stack:
            for _ in range(4):
                temporal = await connect(scene.temporal.service_client.config.target_host)
                await stack.enter_async_context(Worker([agent, other], temporal=temporal, concurrency=1))
            stack.callback(scene.get_up.set)
            for _ in range(4):
                await scene.naps.get()
            assert str(await (await other.submit_async("Go.")).result_async()) == "Other."
            scene.get_up.set()
            assert {str(await each.result_async()) for each in sent} == {"Done."}
        assert await scene.signals("59") < 4

    play(scenario)


def test_a_new_prompt_does_not_wait_for_a_backlog(play):
    async def scenario(scene):
        agent = scene.agent([tool_call("nap")] + ["Done."] * 41)
        begun = []
        agent.subscribe(lambda event: begun.append(event.session_id), BeforeInvocationEvent)
        due = datetime.now(UTC)
        sent = [await agent.session(str(number)).submit_async("Go.", due=due) for number in range(40)]
        async with scene.worker(agent):
            await scene.naps.get()
            new = await scene.client.submit(scene.name, "Go.", session_id="new")
            scene.get_up.set()
            assert str(await scene.client.wait(new)) == "Done."
            assert {str(await each.result_async()) for each in sent} == {"Done."}
        assert begun.index("new") < 35  # the sweep rings for more of the 40 while this test is held up

    play(scenario)


def test_a_backlog_that_builds_up_log_by_log_stays_out_of_temporals_queue(play):
    async def scenario(scene):
        agent = scene.agent([])
        sweep = scene.sweep(agent.store)
        names = [str(number) for number in range(20)]
        for name in names:
            await agent.session(name).submit_async("Go.")
            await sweep.look()
        assert [name for name in names if await scene.has_workflow(name)][:5] == names[:5]
        assert sum([await scene.has_workflow(name) for name in names]) <= 10

    play(scenario)


def test_runs_that_were_cut_off_keep_nothing_from_being_swept(play):
    async def scenario(scene):
        agent = scene.agent([])
        sweep = scene.sweep(agent.store)
        names = [str(number) for number in range(12)]
        for name in names:
            write(agent.store, name, "unfinished", plan=Plan(scene.name, datetime(2000, 1, 1, tzinfo=UTC)))
        await agent.session("new").submit_async("Go.")
        for _ in range(3):
            await sweep.look()
        assert all([await scene.has_workflow(name) for name in [*names, "new"]])

    play(scenario)


def test_cancelling_the_workflow_cancels_the_run_and_what_was_due(play):
    async def scenario(scene):
        async with scene.worker(scene.agent([tool_call("nap"), "Later."])):
            running = await scene.client.submit(scene.name, "Rest.", session_id="s")
            await scene.client.submit(scene.name, "Dropped.", session_id="s")
            await scene.naps.get()
            await scene.workflow().cancel()
            assert (await scene.client.wait(running)).stop_reason == "cancelled"
            later = await scene.client.submit(scene.name, "Again.", session_id="s")
            assert str(await scene.client.wait(later)) == "Later."

    play(scenario)


def test_a_workflow_that_is_cancelled_before_any_worker_sees_it_drops_its_prompt(play):
    async def scenario(scene):
        sent = await scene.client.submit(scene.name, "Go.", session_id="s")
        run_id = (await scene.workflow().describe()).run_id
        handle = scene.temporal.get_workflow_handle(scene.workflow().id, run_id=run_id)
        await handle.cancel()
        async with scene.worker(scene.agent(["Done."])):
            with pytest.raises(WorkflowFailureError):
                await handle.result()
            assert (await handle.describe()).status is WorkflowExecutionStatus.CANCELED
            with pytest.raises(ConfigError, match="cancelled before it began"):
                await scene.client.wait(sent)

    play(scenario)


def test_a_run_goes_on_after_its_workflow_is_terminated(play):
    async def scenario(scene):
        agent = scene.agent([tool_call("nap"), "Rested.", "Next."])
        sent = await scene.client.submit(scene.name, "Rest.", session_id="s")
        await scene.workflow().terminate()
        async with scene.worker(agent):
            await scene.naps.get()
            behind = await scene.client.submit(scene.name, "More.", session_id="s")
            await scene.workflow().terminate()
            scene.get_up.set()
            assert [str(await scene.client.wait(each)) for each in (sent, behind)] == ["Rested.", "Next."]

    play(scenario)


def test_a_workflow_that_the_last_release_left_open_replays():
    """It was recorded on 8ba26ef, with signals, and timers that fired, were cut short and still run."""
    history = WorkflowHistory.from_json("s", Path(__file__).with_name("open_history.json").read_text())
    HEARTBEAT_TIMEOUTS["replay-None"] = 30  # the queue that a replay has
    replayed = asyncio.run(worker.Replayer(workflows=[LogWorkflow]).replay_workflow(history))
    assert replayed.replay_failure is None


@workflow.defn(name="elsai.log", sandboxed=False)
class OtherWorkflow:
    @workflow.run
    async def run(self, session_id: str) -> None:
        await asyncio.sleep(86_400)


def test_a_workflow_that_cannot_be_replayed_is_replaced(play):
    async def scenario(scene):
        queue = queue_of(scene.name)
        async with worker.Worker(
            scene.temporal, task_queue=queue, workflows=[OtherWorkflow], max_cached_workflows=0
        ):
            await scene.temporal.start_workflow("elsai.log", "s", id=scene.workflow().id, task_queue=queue)
            async for event in scene.workflow().fetch_history_events(wait_new_event=True):
                if event.HasField("timer_started_event_attributes"):
                    break
        sent = await scene.client.submit(scene.name, "Go.", session_id="s")
        async with scene.worker(scene.agent(["Done."])):
            assert str(await scene.client.wait(sent)) == "Done."

    play(scenario)
