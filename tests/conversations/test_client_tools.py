"""Tools that a caller's client runs: here the part that needs no server."""

from datetime import UTC, datetime

import pytest
import time_machine

from elsai import Agent, load_agent
from elsai.errors import ConfigError
from elsai.evals import Case, evaluate
from elsai.hooks import AfterToolCallEvent, Approve, BeforeToolCallEvent, Deny, Replace, ToolStartedEvent
from elsai.replay import diff, verify
from elsai.testing import ScriptedModel, tool_call
from elsai.tools import Tool, ToolRetryStrategy
from tests.support import of_type, scripted
from tests.waiting.support import HOUR, assert_sound, stored_result, work

SCHEMA = {"properties": {"zoom": {"type": "integer", "default": 1}}}


def locate(**options):
    return Tool.from_schema("locate", "Find the user.", SCHEMA, client=True, **options)


def give(agent, **value):
    agent.signal(stored_result(agent).waits[0].signal, value)
    return agent.resume()


def last_result(model):
    result = model.requests[-1].messages[-1]["content"][0]["toolResult"]
    return result["status"], result["content"][0]["text"]


@pytest.mark.parametrize(
    ("value", "result"),
    [
        ({"result": "Oslo"}, ("success", "Oslo")),
        ({"result": {"status": "error", "content": []}}, ("success", '{"status":"error","content":[]}')),
        ({"result": None}, ("success", "null")),
        ({"error": "No GPS."}, ("error", "No GPS.")),
        ({"error": ""}, ("error", 'The client failed: ""')),
    ],
)
def test_a_call_waits_for_what_the_client_gives(value, result):
    agent, model = scripted(tool_call("locate"), "Done.", tools=[locate()])
    asleep = agent("Where am I?")
    [wait] = asleep.waits
    assert (asleep.stop_reason, wait.client, wait.tool_use["input"]) == ("sleeping", True, {"zoom": 1})
    assert (str(give(agent, **value)), last_result(model)) == ("Done.", result)
    assert_sound(agent)
    assert verify(agent.log, agent, live_tools=True).ok


@pytest.mark.parametrize("value", ["Oslo", {}, {"result": 1, "error": "No."}, {"error": 5}])
def test_a_value_of_another_form_is_refused_to_its_sender(value):
    agent, _ = scripted(tool_call("locate"), tools=[locate()])
    [wait] = agent("Where am I?").waits
    with pytest.raises(ConfigError, match="not valid"):
        agent.signal(wait.signal, value)


def test_a_client_that_never_answers_leaves_the_outcome_unknown():
    with time_machine.travel(datetime(2030, 1, 1, tzinfo=UTC), tick=False) as clock:
        agent, model = scripted(tool_call("locate"), "Sorry.", tools=[locate()], name="desk")
        assert agent("Where am I?").wake_at == datetime.now(UTC) + HOUR
        clock.shift(HOUR)
        work(agent)
    status, text = last_result(model)
    assert (status, "did not come" in text, "may or may not" in text) == ("error", True, True)


def test_hooks_and_approvals_guard_it_before_and_after():
    def before(event: BeforeToolCallEvent):
        return Deny("Too close.") if event.tool_use["input"]["zoom"] > 9 else None

    def after(event: AfterToolCallEvent):
        return Replace("Norway") if event.outcome == "ran" else None

    calls = [tool_call("locate", zoom=10), tool_call("locate", zoom="x"), tool_call("locate")]
    agent, model = scripted(*calls, "Done.", tools=[locate(approval=True)], hooks=[before, after])
    paused = agent("Where am I?")
    assert (paused.waits, of_type(agent, ToolStartedEvent)) == ((), [])
    agent.resume({paused.interrupts[0].id: Approve(always="tool")})
    give(agent, result="Oslo")
    assert last_result(model) == ("success", "Norway")


def test_a_sub_agents_call_and_a_workflows_step_wait_in_the_top_level_log():
    scout, model = scripted(tool_call("locate"), "In Oslo.", tools=[locate()], name="scout")

    async def find(flow, text):
        return [await flow.step("ask", scout, text), await flow.step("look", locate(), zoom=2)]

    agent = Agent(workflow=find)
    assert agent("Where am I?").waits[0].client
    give(agent, result="Oslo")
    assert (str(give(agent, result={"lat": 60})), last_result(model)) == (
        '["In Oslo.",{"lat":60}]',
        ("success", "Oslo"),
    )
    assert_sound(agent)


@pytest.mark.parametrize(("read_only", "stop_reason"), [(False, "end_turn"), (True, "sleeping")])
def test_after_a_rewind_the_client_is_not_asked_to_act_again(read_only, stop_reason):
    agent, _ = scripted(
        tool_call("locate"), tool_call("locate"), "Done.", tools=[locate(read_only=read_only)]
    )
    agent("Where am I?")
    agent.rewind()
    assert agent("Where am I?").stop_reason == stop_reason


def test_runs_that_got_the_same_do_not_differ():
    agents = [scripted(tool_call("locate"), "Done.", tools=[locate()])[0] for _ in range(2)]
    for agent in agents:
        agent("Where am I?")
        give(agent, result="Oslo")
    assert diff(agents[0].log, agents[1].log) == []


def test_a_trial_gets_the_recorded_result_or_its_cases_or_else_none_at_once():
    def reply(request):
        block = request.messages[-1]["content"][0]
        return tool_call("locate") if "text" in block else block["toolResult"]["content"][0]["text"][:12]

    agent = Agent(ScriptedModel([reply] * 8), tools=[locate()])
    agent("Where am I?")
    give(agent, result="Oslo")
    cases = [
        Case.from_log(agent.log),
        Case("given", "Where am I?", signals={"locate": "Bergen"}),
        Case("silent", "Where am I?"),
    ]
    said = []
    evaluate(agent, cases, [lambda trial: said.append(str(trial.result)) or True], trials=1)
    assert sorted(said) == ["Bergen", "Oslo", "The client's"]


def test_a_file_can_have_one_and_say_which_tools_only_read(folder):
    (folder / "map.yaml").write_text(
        "tools:\n"
        "  - {client: true, name: locate, description: Find the user., timeout: 5m, read_only: true,\n"
        "     schema: {properties: {zoom: {type: integer}}}}\n"
        "  - {use: 'elsai.tools.builtin:calculator', read_only: true}\n"
    )
    calls = [tool_call("locate", zoom=2), tool_call("calculator", expression="1")]
    agent = load_agent("map.yaml", model=ScriptedModel([calls]))
    [wait] = agent("Where am I?").waits
    assert round((wait.until - wait.time).total_seconds() / 60) == 5
    assert [(each.client, each.read_only) for each in of_type(agent, ToolStartedEvent)] == [
        (True, True),
        (False, True),
    ]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"function": print}, "either a function or"),
        ({"retry_strategy": ToolRetryStrategy()}, "no retry_strategy"),
    ],
)
def test_it_takes_neither_a_function_nor_retries(options, complaint):
    with pytest.raises(ConfigError, match=complaint):
        locate(**options)
