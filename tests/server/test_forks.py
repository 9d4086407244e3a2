"""A fork from the console keeps its system prompt and model, whoever runs it."""

from contextlib import suppress

import pytest
from msgspec.structs import replace

from elsai import Agent, Worker, tool
from elsai.core.data.messages import text_message, text_of
from elsai.errors import ConfigError, ModelError, StepError
from elsai.hooks import AfterModelCallEvent, AfterToolCallEvent, BeforeInvocationEvent
from elsai.scheduling.variations import Variation
from elsai.server._conversations.fork_points import opening_with_the_prompt
from elsai.stores import MemoryStore
from elsai.testing import tool_call
from tests.loopback import chat_text
from tests.server.serving import items, operator_of
from tests.simulation import FaultyStore
from tests.support import ADD, of_type, scripted

FORK = {"log": "s", "at": 1, "system_prompt": "NEW"}
KEY = {"Idempotency-Key": "k"}


@tool(approval=True)
def pay() -> str:
    return "Paid."


def paused_agent(**options):
    """It asks to pay, and then says its system prompt."""

    def respond(request):
        return request.system_prompt if len(request.messages) > 1 else tool_call("pay")

    agent, _ = scripted(*[respond] * 9, name="desk", tools=[pay], system_prompt="OLD", **options)
    agent.session("s")("Pay.")
    return agent


def result_of(client, name):
    return items(client, f"/agents/desk/sessions/{name}")[-1]["result"]


def test_it_keeps_its_prompt_through_a_restart_and_on_a_worker(sql_place):
    agent = paused_agent(store=sql_place)
    with operator_of(agent) as client:
        name = client.post("/console/fork", json=FORK).json()["log"]
        [question] = result_of(client, name)["interrupts"]
    with operator_of(agent) as client:
        answer = {"answers": {question["id"]: True}}
        assert (
            client.post(f"/agents/desk/sessions/{name}/runs?wait=true", json=answer).json()["text"] == "NEW"
        )

    again, other = agent.session(name).submit("Again."), agent.session("fork-lift").submit("Pay.")
    Worker([agent]).run(once=True)
    assert (str(again.result(0)), other.result(0).stop_reason) == ("NEW", "interrupt")
    agent.store.erase("s")
    assert agent.store.records("variation") == []


def test_it_keeps_its_model(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    server.will(chat_text("One."), chat_text("Two."))
    agent = paused_agent()
    with operator_of(agent) as client:
        name = client.post("/console/fork", json=FORK | {"model": "openai:mock"}).json()["log"]
        assert result_of(client, name)["text"] == "One."
    sent = agent.session(name).submit("Again.")
    Worker([agent]).run(once=True)
    assert str(sent.result(0)) == "Two."


def test_a_model_that_cannot_be_built_is_refused_and_never_replaced_by_the_old_one():
    agent = paused_agent()
    with operator_of(agent) as client:
        refused = client.post("/console/fork", json=FORK | {"model": "nonsense"})
        assert (refused.status_code, len(agent.store.logs())) == (400, 1)
        name = client.post("/console/fork", json=FORK).json()["log"]
        [question] = result_of(client, name)["interrupts"]

    # As on a worker of a release that does not know the provider.
    agent.store.write_records([Variation("s", 1, model="unknown:model").as_record(name)])
    sent = agent.session(name).submit(answers={question["id"]: True})
    with operator_of(agent) as client:
        with pytest.raises(ConfigError, match="cannot be built"):
            sent.result(30)
        client.post(f"/agents/desk/sessions/{name}/cancel")
        assert result_of(client, name)["stop_reason"] == "cancelled"


@pytest.mark.parametrize("commit", [1, 2, 3])
def test_a_repeat_finishes_a_fork_that_was_cut_off_at_any_commit(commit):
    store = FaultyStore(MemoryStore(), {})
    agent = paused_agent(store=store)
    store.faults[store.appends + commit] = "after"
    with operator_of(agent) as client:
        assert client.post("/console/fork", json=FORK, headers=KEY).status_code >= 500
        assert len(store.records("variation")) == 1
        [name] = {client.post("/console/fork", json=FORK, headers=KEY).json()["log"] for _ in range(2)}
        assert result_of(client, name)["stop_reason"] == "interrupt"
        assert client.post("/console/fork", json=FORK | {"at": 2}, headers=KEY).status_code == 422
    assert (len(store.logs()), store.info(name).labels) == (2, {"fork_of": "s"})


def forked_at(client, event=None, **changes):
    """Fork the log "s" as the console does, and give the plan and the fork's name."""
    plan = client.get(
        "/console/log/fork-plan", params={"id": "s"} | ({"event": event} if event else {})
    ).json()
    at = plan["prompt"]["at"] if "prompt" in changes else plan["at"]
    return plan, client.post("/console/fork", json={"log": "s", "at": at, **changes}).json()["log"]


def test_a_fork_from_a_failed_model_call_or_its_run_makes_that_call_again_and_no_other():
    agent, _ = scripted(ADD, ModelError("Down."), "Up.", "Up.", name="desk", session_id="s")
    with pytest.raises(ModelError):
        agent("Go.")
    with operator_of(agent) as client:
        for event in (of_type(agent, AfterModelCallEvent)[-1].seq, None):
            plan, name = forked_at(client, event)
            assert (plan["first"], result_of(client, name)["text"]) == ("model call", "Up.")
            [log] = client.get("/console/log", params={"id": name}).json()["logs"]
            assert (log["totals"]["turns"], log["totals"]["tool_calls"]) == (1, 0)


@pytest.mark.parametrize("is_a_workflow", [False, True])
def test_a_fork_from_a_failed_tool_call_makes_it_again(is_a_workflow):
    outcomes = ["Paid.", None]

    def flaky() -> str:
        return outcomes.pop().strip()

    async def steps(flow, text):
        return await flow.step("pay", flaky)

    if is_a_workflow:
        agent = Agent(workflow=steps, name="desk", session_id="s")
    else:
        agent, _ = scripted(tool_call("flaky"), "Sorry.", "Done.", name="desk", tools=[flaky], session_id="s")
    with suppress(StepError):
        agent("Go.")
    with operator_of(agent) as client:
        plan, name = forked_at(client, None if is_a_workflow else of_type(agent, AfterToolCallEvent)[0].seq)
        assert (plan["first"], result_of(client, name)["stop_reason"]) == ("tool call", "end_turn")
        first = client.get("/console/log/comparison", params={"id": name}).json()["rows"][0]
    assert (first["source"]["title"], first["fork"]["title"]) == ("Tool failed", "Tool returned")


def test_an_edited_prompt_keeps_its_files_and_counts_once():
    image = {"image": {"format": "png", "source": {"bytes": "aGk="}}}
    agent, model = scripted("A", "B", "C", name="desk", session_id="s")
    agent("One.")
    agent([image, {"text": "Two."}])
    with operator_of(agent) as client:
        plan = client.get("/console/log/fork-plan?id=s").json()
        assert (plan["prompt"]["text"], plan["prompt"]["run"]) == ("Two.", 2)
        fork = {"log": "s", "at": plan["prompt"]["at"], "prompt": "Three."}
        for wrong in ({"prompt": " "}, {"at": 1}, {"at": -1}):
            assert client.post("/console/fork", json=fork | wrong).status_code == 400
        [name] = {client.post("/console/fork", json=fork, headers=KEY).json()["log"] for _ in range(2)}
        assert result_of(client, name)["text"] == "C"
        assert [each["id"] for each in client.get("/console/log/forks?id=s").json()] == [name]
    assert [message["content"] for message in model.requests[-1].messages[::2]] == [
        [{"text": "One."}],
        [image, {"text": "Three."}],
    ]


def test_a_fork_of_the_first_prompt_goes_with_its_source_though_it_has_copied_nothing():
    agent, _ = scripted("A", "B", name="desk", session_id="s")
    agent("Mine.")
    with operator_of(agent) as client:
        plan, name = forked_at(client, prompt="Mine too.")
        assert (plan["prompt"]["at"], result_of(client, name)["text"]) == (0, "B")
        assert client.get("/console/log/comparison", params={"id": name}).status_code == 200
    assert agent.store.erase("s") == ["s", name]


def test_an_edited_prompt_keeps_all_that_its_call_had_set():
    schema = {"type": "object", "properties": {"total": {"type": "integer"}}, "required": ["total"]}
    earlier = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Hi."}]
    agent, _ = scripted(*['{"total": 3}'] * 9, name="desk", session_id="s")
    own = {"limits": {"turns": 1}, "output_type": schema, "metadata": {"ticket": 7}}
    agent([*earlier, {"role": "user", "content": "Add."}], **own)
    with operator_of(agent) as client:
        _, name = forked_at(client, prompt="Subtract.")
        result_of(client, name)
    [ours], [theirs] = (of_type(each, BeforeInvocationEvent) for each in (agent, agent.session(name)))
    assert [text_of(message) for message in theirs.messages] == ["Hello.", "Hi.", "Subtract."]
    assert (theirs.limits["turns"], theirs.metadata["ticket"]) == (1, 7)
    assert (theirs.per_call, theirs.output_schema) == (("turns", "output_type"), ours.output_schema)


def test_the_plan_names_the_calls_beside_a_failed_one_that_may_act_twice():
    ran = []

    def tool_named(name, **options):
        def work() -> str:
            ran.append(name)
            if name == "flaky":
                raise RuntimeError("Down.")
            return "Done."

        return tool(work, name=name, description="Work.", **options)

    tools = [*map(tool_named, ("greet", "flaky", "charge")), tool_named("look", read_only=True)]
    beside = [tool_call("flaky"), tool_call("charge"), tool_call("look")]
    agent, _ = scripted(
        tool_call("greet"), beside, "Sorry.", "Sorry.", name="desk", tools=tools, session_id="s"
    )
    agent("Go.")
    [failure] = [each for each in of_type(agent, AfterToolCallEvent) if each.result["status"] == "error"]
    with operator_of(agent) as client:
        plan, name = forked_at(client, failure.seq)
        result_of(client, name)
    assert (ran.count("greet"), ran.count("charge")) == (1, 2)
    assert plan["may_repeat"] == ["flaky", "charge"]
    assert plan["prompt"]["may_repeat"] == ["greet", "flaky", "charge"]


def test_a_retry_is_offered_the_prompt_of_the_run_that_it_goes_on_with():
    agent, _ = scripted("A", "B", name="desk", session_id="s")
    agent("Mine.")
    first, *rest = agent.log
    retry = replace(first, invocation=2, goes_on=True, messages=(text_message("user", "Go on."),))
    events = [first, *rest, retry]
    assert opening_with_the_prompt(events, len(events)) is first


def test_a_fork_of_a_fork_is_offered_its_prompt_and_one_that_does_the_same_has_no_difference():
    agent = paused_agent()
    with operator_of(agent) as client:
        plan, same = forked_at(client, 1)
        _, other = forked_at(client, 1, system_prompt="NEW")
        assert [result_of(client, name)["stop_reason"] for name in (same, other)] == ["interrupt"] * 2
        assert client.get("/console/log/comparison", params={"id": same}).json()["rows"] == []
        again = client.get("/console/log/fork-plan", params={"id": other}).json()
    prompts = [(each["system_prompt"], each["is_the_agents_system_prompt"]) for each in (plan, again)]
    assert prompts == [("OLD", True), ("NEW", False)]
