"""Real workers, on a real Temporal and a real PostgreSQL."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
from msgspec.structs import replace

from elsai import Agent
from elsai import hooks as h
from elsai.agent import AgentConfig, ModelRetryStrategy
from elsai.agent._agent import context_of, session_of
from elsai.errors import ConfigError, ConflictError, ModelError, ModelThrottledError
from elsai.replay import read_log, verify
from elsai.runtime import Invoke
from elsai.stores._open import open_store
from elsai.stores.contract import Change
from elsai.temporal import Client, serve
from elsai.temporal._workflow import connect
from elsai.testing import ScriptedModel
from elsai.tools import MCPServer
from tests.support import ROOT, elsai_here, of_type, sql, wait_until
from tests.worker import clerk, ledger

pytestmark = pytest.mark.xdist_group("temporal")


class Fleet:
    def __init__(self, temporal, database, loop):
        self.address = temporal.address
        self.database = database
        self.do = loop.run
        self.workers = {}
        self.name = f"clerk-{os.urandom(4).hex()}"
        self.temporal = self.do(connect(self.address))
        self.client = self.do(Client.connect(self.temporal, database))
        tools = [{"use": "tests.worker:pay"}, {"use": "tests.worker:pay", "name": "refund", "approval": True}]
        Path("clerk.json").write_text(
            json.dumps({"name": self.name, "model": {"use": "tests.worker:Clerk"}, "tools": tools})
        )

    def hire(self, agent="clerk.json"):
        command = [
            sys.executable,
            "-m",
            "elsai",
            "worker",
            agent,
            "--temporal",
            self.address,
            "--heartbeat-timeout",
            "3",
        ]
        worker = subprocess.Popen(
            command, env=os.environ | {"ELSAI_STORE": self.database, "PYTHONPATH": str(ROOT)}
        )
        self.workers[worker.pid] = worker
        return worker

    def submit(self, prompt, session_id="s", **options):
        return self.do(self.client.submit(self.name, prompt, session_id=session_id, **options))

    def wait(self, submission="s"):
        return self.do(self.client.wait(submission))

    def caught_in(self, name, finished=0):
        """The worker that is running this, once so many of its siblings are stored."""
        pid = wait_until(lambda: next((pid for other, _, pid in ledger() if other == name), None))
        wait_until(lambda: len(of_type(clerk(self.database, "s"), h.AfterToolCallEvent)) == finished)
        return self.workers[int(pid)]


@pytest.fixture
def fleet(temporal, database, folder):
    with asyncio.Runner() as loop:
        fleet = Fleet(temporal, database, loop)
        try:
            yield fleet
        finally:
            for worker in fleet.workers.values():
                worker.kill()
                worker.wait()
    agent = clerk(database)
    for info in agent.store.logs():
        assert info.status not in ("running", "abandoned")
        assert not info.seq or read_log(agent.store, info.session_id)
    assert set(Counter(key for name, key, _ in ledger() if name != "pondering").values()) <= {1}
    agent.close()


def test_a_command_id_counts_once_and_prompts_queue_in_order(fleet):
    sent = [
        fleet.submit(prompt, command_id=command) for prompt, command in (("a", "1"), ("a", "1"), ("b c", "2"))
    ]
    fleet.hire()
    assert [str(fleet.wait(submission)) for submission in sent] == ["success", "success", "success success"]
    assert str(fleet.wait(fleet.submit("a", command_id="1"))) == "success"
    assert [name for name, _, _ in ledger()] == ["a", "b", "c"]
    with pytest.raises(ConfigError, match="other content"):
        fleet.submit("z", command_id="1")
    with pytest.raises(ConfigError, match="nothing to answer"):
        fleet.wait(fleet.submit([]))

    async def history():
        handle = fleet.temporal.get_workflow_handle(f"elsai-{fleet.name}/s")
        await handle.result()  # the last prompt may have begun a workflow that has done nothing yet
        payloads = [str(event) async for event in handle.fetch_history_events()]
        return " ".join(payloads), await anext(fleet.client.events("s", after=1))

    told, second = fleet.do(history())
    assert "elsai.drive" in told and "paid" not in told and second.seq == 2


def test_each_submission_to_a_long_log_keeps_its_own_result(fleet):
    sent = [fleet.submit(prompt) for prompt in ("a", "b " * 350, "c d")]
    fleet.hire()
    last = str(fleet.wait(sent[-1]))
    assert open_store(fleet.database).checkpoint("s").invocation == 2
    assert last == "success success"
    assert [str(fleet.wait(one)).count("success") for one in sent] == [1, 350, 2]


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP])
def test_a_worker_lost_in_a_tool_is_replaced(fleet, blow):
    fleet.hire()
    fleet.submit("a slow b")
    lost = fleet.caught_in("slow", finished=2)
    lost.send_signal(blow)
    fleet.hire()
    assert str(fleet.wait()) == "success error success"
    finished = read_log(fleet.database, "s")
    Path("go").touch()
    lost.send_signal(signal.SIGCONT)
    lost.terminate()
    assert lost.wait(60) in (0, -signal.SIGKILL)
    assert read_log(fleet.database, "s") == finished
    assert verify(finished, clerk(None)).ok


def test_a_worker_killed_in_a_model_call_is_replaced(fleet):
    fleet.hire()
    fleet.submit("ponder")
    fleet.caught_in("pondering").kill()
    Path("think").touch()
    fleet.hire()
    assert str(fleet.wait()) == "success"


def test_sigterm_lets_the_tool_finish_and_hands_the_run_on(fleet):
    fleet.hire()
    fleet.submit("slow")
    leaving = fleet.caught_in("slow")
    leaving.terminate()
    with pytest.raises(subprocess.TimeoutExpired):
        leaving.wait(2)
    Path("go").touch()
    assert leaving.wait(60) == 0
    assert clerk(fleet.database).store.logs()[0].status == "abandoned"
    fleet.hire()
    assert str(fleet.wait()) == "success"


def test_a_run_outlives_a_database_restart(fleet, postgres):
    fleet.hire()
    fleet.submit("slow")
    fleet.caught_in("slow")
    postgres.crash()
    Path("go").touch()
    postgres.start()
    assert str(fleet.wait()) == "success"


def test_an_approval_comes_after_every_worker_was_replaced(fleet):
    first = fleet.hire()
    options = ["--temporal", fleet.address, "--store", fleet.database, "--session", "s", "--wait"]
    paused = elsai_here("submit", fleet.name, "refund a", *options, code=3)
    asked = paused.stderr.split()[-1]
    first.terminate()
    first.wait()
    fleet.hire()
    with pytest.raises(ConfigError, match="not valid"):
        fleet.wait(fleet.do(fleet.client.answer("s", {asked: h.Replace({"wrong": 1})})))
    for _ in range(2):
        assert (
            elsai_here("submit", fleet.name, "--approve", asked, "--command-id", "yes", *options).stdout
            == "success success\n"
        )
    assert [name for name, _, _ in ledger()] == ["a", "refund"]


def test_a_cancel_ends_the_run_and_what_was_queued_before_it(fleet):
    fleet.hire()
    running = fleet.submit("slow")
    queued = fleet.submit("a")
    fleet.caught_in("slow")
    fleet.do(fleet.client.cancel("s"))
    later = fleet.submit("b")
    assert fleet.wait(running).stop_reason == "cancelled"
    assert str(fleet.wait(later)) == "success"
    with pytest.raises(ConfigError, match="cancelled before it began"):
        fleet.wait(queued)


def serving(fleet, agent, scenario):
    async def main():
        worker = asyncio.create_task(serve([agent], fleet.address, concurrency=1))
        try:
            return await scenario(fleet.client)
        finally:
            worker.cancel()
            with suppress(asyncio.CancelledError):
                await worker

    return fleet.do(main())


def test_a_long_backoff_holds_no_worker_and_a_failure_is_not_temporals_to_retry(fleet):
    model = ScriptedModel([ModelThrottledError, ModelError("No credit."), "Unused."])
    config = AgentConfig(retry_strategy=ModelRetryStrategy(initial_delay=200))

    async def scenario(client):
        await client.submit(fleet.name, "Go.", session_id="waiting")
        async for event in client.events("waiting"):
            if isinstance(event, h.BeforeRetryEvent):
                break
        failed = await client.wait(await client.submit(fleet.name, "Go."))
        return failed, await client.wait(await client.cancel("waiting"))

    failed, cancelled = serving(
        fleet, Agent(model, name=fleet.name, store=fleet.database, config=config), scenario
    )
    assert failed.error.message == "No credit."
    assert cancelled.stop_reason == "cancelled"
    assert model.remaining == 1


def test_each_new_log_starts_from_the_served_agents_messages(fleet):
    Path("primed.py").write_text(
        "from elsai import Agent\n"
        "from tests.worker import Clerk\n"
        "said = [{'role': role, 'content': [{'text': 'Hi.'}]} for role in ('user', 'assistant')]\n"
        f"agent = Agent(Clerk(), messages=said, name={fleet.name!r})"
    )
    fleet.hire("primed.py:agent")
    for session_id in ("s", "s", "t"):
        fleet.wait(fleet.submit("a", session_id))
    for session_id, expected in (("s", ["Hi.", "a", "a"]), ("t", ["Hi.", "a"])):
        blocks = [m["content"][0] for m in clerk(fleet.database, session_id).messages if m["role"] == "user"]
        assert [block["text"] for block in blocks if "text" in block] == expected


def test_a_worker_that_wakes_late_does_not_begin_a_prompt_again():
    agent = Agent(ScriptedModel(["Once.", "Twice."]))
    stale = replace(Invoke.of(session_of(agent).definition, agent.name, "Go."), expected_seq=0)
    agent("Go.")
    finished = agent.log
    with pytest.raises(ConflictError, match="has changed"):
        asyncio.run(session_of(agent).run(stale, context_of(agent)))
    assert agent.log == finished


def test_a_run_that_keeps_losing_its_workers_is_ended(fleet):
    class Fatal(BaseException):
        pass

    agent = Agent(
        ScriptedModel([*[Fatal] * 11, "Fine."]), name=fleet.name, store=fleet.database, session_id="s"
    )
    for attempt in [lambda: agent("Go."), *[agent.resume] * 10]:
        with pytest.raises(Fatal):
            attempt()
    next_one = fleet.submit("Next.")
    assert str(serving(fleet, agent, lambda client: client.wait(next_one))) == "Fine."
    assert [event.stop_reason for event in of_type(agent, h.AfterInvocationEvent)] == [
        "cancelled",
        "end_turn",
    ]


def test_a_prompt_that_can_never_begin_is_refused(fleet):
    agent = Agent(
        ScriptedModel([]), tools=[MCPServer("no-such-program")], name=fleet.name, store=fleet.database
    )
    sent = fleet.submit("Go.")
    with pytest.raises(ConfigError, match="could not be reached"):
        serving(fleet, agent, lambda client: client.wait(sent))


def test_workers_need_postgres(folder):
    Path("a.yaml").write_text("name: a")
    assert "postgresql://" in elsai_here("worker", "a.yaml", "--temporal", "127.0.0.1:1", code=2).stderr


def test_a_log_that_no_worker_could_serve_is_refused(fleet):
    Agent(ScriptedModel(["Hi."]), store=fleet.database, session_id="s")("Hello.")
    for call in (fleet.client.cancel, fleet.client.retry):
        with pytest.raises(ConfigError, match="by its name"):
            fleet.do(call("s"))
        with pytest.raises(ConfigError, match="no log 'mistyped'"):
            fleet.do(call("mistyped"))


def test_a_message_reaches_a_workers_run_or_waits_for_the_next(fleet):
    with pytest.raises(ConfigError, match="no log 'mistyped'"):
        fleet.do(fleet.client.send("mistyped", "b"))
    fleet.hire()
    fleet.submit("slow")
    fleet.caught_in("slow")
    assert fleet.do(fleet.client.send("s", "b")) is True
    Path("go").touch()
    assert fleet.wait().metrics.turns == 3
    assert fleet.do(fleet.client.send("s", "c")) is False
    fleet.wait(fleet.submit([]))
    assert [name for name, _, _ in ledger()] == ["slow", "b", "c"]


def test_a_retry_counts_once_and_on_a_finished_log_gives_its_result(fleet):
    fleet.hire()
    assert fleet.wait(fleet.submit("a", limits={"turns": 1, "seconds": 99.5})).stop_reason == "limit_turns"
    retry = ["submit", fleet.name, "--retry", "--session", "s", "--wait", "--limit", "turns=5"]
    for command_id in "112":
        where = ["--temporal", fleet.address, "--store", fleet.database]
        assert elsai_here(*retry, *where, "--command-id", command_id).stdout == "success\n"
    openings = of_type(read_log(fleet.database, "s"), h.BeforeInvocationEvent)
    assert [(event.limits["turns"], event.limits["seconds"]) for event in openings] == [(1, 99.5), (5, 99.5)]


@pytest.mark.parametrize("what", ["an event", "a format"])
def test_a_worker_leaves_the_prompts_of_a_newer_releases_log_queued(fleet, what, capfd):
    with Agent(ScriptedModel(["Hi."]), name=fleet.name, store=fleet.database, session_id="s") as agent:
        agent("a")
        fleet.submit("b", command_id="1")
        last = agent.log[-1]
        claim = agent.store.claim("s", lambda order: None)
        unknown = h.Event.from_dict(last.to_dict() | {"type": "FutureEvent", "seq": last.seq + 1})
        agent.store.append(claim, Change([unknown], "end_turn"))
        agent.store.release(claim)
    if what == "a format":
        sql(fleet.database, "UPDATE elsai_commits SET version = 2")
    fleet.hire()
    wait_until(lambda: "wait for a worker that is upgraded" in capfd.readouterr().err)
    assert len(open_store(fleet.database).waiting("s", "queued")) == 1
    sql(fleet.database, "UPDATE elsai_commits SET version = 1")


def test_a_workflow_and_its_team_outlive_a_killed_worker_and_take_a_typed_answer(fleet):
    Path("front.json").write_text(
        json.dumps({"model": {"use": "tests.worker:Front"}, "handoffs": ["./clerk.json"]})
    )
    steps = [
        {"id": "first", "use": "tests.worker:pay", "with": {"name": "first"}},
        {"id": "team", "agent": "./front.json", "prompt": "slow"},
        {"id": "who", "ask": "Who else?", "output_schema": {"type": "string"}},
        {"id": "last", "use": "tests.worker:pay", "with": {"name": "{{ who }}"}},
    ]
    Path("flow.json").write_text(
        json.dumps({"name": fleet.name, "steps": steps, "output": "{{ team }}, {{ last }}"})
    )
    fleet.hire("flow.json")
    fleet.submit("Go.")
    fleet.caught_in("slow", finished=1).kill()
    fleet.hire("flow.json")
    [asked] = fleet.wait().interrupts
    with pytest.raises(ConfigError, match="not valid"):
        fleet.do(fleet.client.answer("s", {asked.id: 7}))
    options = ["--temporal", fleet.address, "--store", fleet.database, "--session", "s", "--wait"]
    assert elsai_here("submit", fleet.name, "--answer", f"{asked.id}=7", *options).stdout == "error, paid 7\n"
    assert [name for name, _, _ in ledger()] == ["first", "slow", "7"]
