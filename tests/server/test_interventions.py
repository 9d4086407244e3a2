"""What the console offers to do about a log, and what comes of it when operators race."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from elsai import Agent, Wait
from elsai.errors import ModelError
from elsai.hooks import BeforeInvocationEvent, ResumedEvent, RewoundEvent, SignalReceivedEvent
from elsai.runtime import copy_log
from elsai.testing import tool_call
from tests.server.serving import items, operator_of
from tests.support import of_type, scripted, wait_until


def track() -> Wait:
    return Wait(signal="came")


def offered(client, log="s"):
    return client.get("/console/log/offer", params={"id": log}).json()["actions"]


def result_of(client, log="s"):
    return items(client, f"/agents/desk/sessions/{log}")[-1]["result"]


def race(agent, action, *bodies):
    """Send each body to a server of its own, all at once."""
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        clients = [stack.enter_context(operator_of(agent)) for _ in bodies]
        send = lambda client, body: client.post(f"/console/log/{action}", json=body)  # noqa: E731
        responses = list(pool.map(send, clients, bodies))
        wait_until(lambda: "cancel" not in offered(clients[0]) and not agent.store.waiting("s", "queued"))
        wait_until(lambda: not agent.store.waiting("s", "urgent"))
    statuses = sorted(response.status_code for response in responses)
    assert set(statuses) <= {202, 409}, [response.text for response in responses]
    return statuses


def test_each_action_is_offered_only_where_it_can_work():
    agent, _ = scripted("Hi.", ModelError("No."), tool_call("track"), "Hi.", name="desk", tools=[track])
    done = agent.session("done")
    done("Hi.")
    with pytest.raises(ModelError):
        agent.session("failed")("Hi.")
    agent.session("asleep")("Hi.")
    copy_log(done.log[:2], agent.store, "cut")
    done.fork(2, session_id="anothers fork")
    trial = agent.session("trial", labels={"eval.run": "1"})
    trial("Hi.")
    with operator_of(agent) as client:
        assert {log: offered(client, log) for log in ("done", "failed", "asleep", "cut", "trial")} == {
            "done": ["rewind", "fork"],
            "failed": ["retry", "rewind", "fork"],
            "asleep": ["signal", "cancel", "rewind", "fork"],
            "cut": ["resume", "cancel", "rewind", "fork"],
            "trial": [],
        }
        assert "resume" not in offered(client, "anothers fork")
        for action in ("resume", "retry", "cancel"):
            assert client.post(f"/console/log/{action}", json={"log": "done", "run": 1}).status_code == 409
        client.post("/console/log/rewind", json={"log": "done", "run": 1, "before": 1})
        assert offered(client, "done") == ["fork"]


def test_a_workflow_is_not_offered_a_rewind_past_a_step_that_has_acted():
    async def pays(flow, text):
        return await flow.step("pay", lambda: "Paid.")

    agent = Agent(workflow=pays, name="desk", session_id="s")
    agent("Go.")
    with operator_of(agent) as client:
        assert offered(client) == ["fork"]


def test_nothing_is_done_to_a_run_that_the_operator_has_not_seen():
    agent, _ = scripted("Hi.", tool_call("track"), name="desk", tools=[track], session_id="s")
    agent("One.")
    agent("Two.")
    with operator_of(agent) as client:
        for action, more in (("cancel", {}), ("rewind", {"before": 1})):
            refused = client.post(f"/console/log/{action}", json={"log": "s", "run": 1, **more})
            assert refused.json()["error"] == "Nothing was done, since run 2 has begun meanwhile."
        assert result_of(client)["stop_reason"] == "sleeping"


def test_two_rewinds_at_once_count_once(sql_place):
    agent, _ = scripted("A", "B", name="desk", store=sql_place, session_id="s")
    agent("One.")
    agent("Two.")
    assert race(agent, "rewind", *[{"log": "s", "run": 2, "before": 2}] * 2)[0] == 202
    assert len(of_type(agent, RewoundEvent)) == 1


def test_two_resumes_at_once_count_once(sql_place):
    agent, _ = scripted("A", "B", name="desk", store=sql_place, session_id="whole")
    agent("One.")
    copy_log(agent.log[:2], agent.store, "s")
    assert race(agent, "resume", *[{"log": "s", "run": 1}] * 2)[0] == 202
    assert len(of_type(agent.session("s"), ResumedEvent)) == 1


def test_two_retries_at_once_count_once(sql_place):
    agent, _ = scripted(*[ModelError("No.")] * 3, name="desk", store=sql_place, session_id="s")
    with pytest.raises(ModelError):
        agent("One.")
    assert race(agent, "retry", *[{"log": "s", "run": 1}] * 2) == [202, 409]
    assert len(of_type(agent, BeforeInvocationEvent)) == 2


def test_of_two_signals_at_once_only_one_is_left(sql_place):
    agent, _ = scripted(
        tool_call("track"), "Done.", name="desk", tools=[track], store=sql_place, session_id="s"
    )
    [wait] = agent("Go.").waits
    bodies = [{"log": "s", "run": 1, "wait": wait.id, "value": value} for value in (1, 2)]
    assert race(agent, "signal", *bodies) == [202, 409]
    assert len(of_type(agent, SignalReceivedEvent)) == 1
