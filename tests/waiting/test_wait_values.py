"""Where a `Wait` may stand, and what a step that gives one comes to."""

from dataclasses import dataclass

import pytest

from elsai import Agent, Wait, tool
from elsai.errors import ConfigError, ElsaiError, OutputError, StepError
from elsai.hooks import AfterToolCallEvent, BeforeToolCallEvent, Replace, Respond
from elsai.testing import tool_call
from tests.support import of_type, scripted
from tests.waiting.support import DAY, status

PAID = Wait(signal="paid")


@dataclass
class Payment:
    euros: int


def as_a_step(function):
    async def calls(flow, text):
        return repr(await flow.step("pay", function))

    return Agent(workflow=calls)


@pytest.mark.parametrize("value", [[PAID], {"then": PAID}, Payment(PAID)])
def test_a_wait_inside_a_result_does_not_pass_for_data(value):
    def pay():
        return value

    agent, _ = scripted(tool_call("pay"), "Done.", tools=[pay])
    agent("go")
    [closing] = of_type(agent, AfterToolCallEvent)
    assert closing.result["status"] == "error"
    assert "Wait has no JSON form" in str(closing.result)
    with pytest.raises(StepError, match="Wait has no JSON form"):
        as_a_step(pay)("go")


@pytest.mark.parametrize(("kind", "verdict"), [(BeforeToolCallEvent, Respond), (AfterToolCallEvent, Replace)])
def test_nor_does_one_from_a_hook(kind, verdict):
    agent, _ = scripted(tool_call("add", a=1, b=2), "Done.")
    agent.add_hook(lambda event: verdict(PAID), kind)
    with pytest.raises(ElsaiError, match="Wait has no JSON form"):
        agent("go")
    assert status(agent) == "error"


def test_nor_one_in_an_answer_or_as_a_workflows_output():
    agent, _ = scripted(tool_call("pay"), tools=[tool(lambda: "Paid.", name="pay", approval=True)])
    [asked] = agent("go").interrupts
    with pytest.raises(ConfigError, match="Wait has no JSON form"):
        agent.resume({asked.id: Respond(PAID)})

    async def gives_one(flow, text):
        return PAID

    with pytest.raises(OutputError, match="Wait has no JSON form"):
        Agent(workflow=gives_one)("go")


def test_waits_for_the_same_are_equal():
    assert {Wait(until=86_400), Wait(until=DAY), PAID} == {Wait(until=DAY), Wait(signal="paid")}


def test_a_step_that_may_give_a_value_can_also_sleep(clock):
    def pay() -> Payment | Wait:
        return Wait(until=DAY)

    agent = as_a_step(pay)
    agent("go")
    clock.shift(DAY)
    assert str(agent.resume()) == "None"


@pytest.mark.parametrize(
    ("annotation", "value"), [(Wait | None, "{'euros': 4}"), (Payment | Wait | None, "Payment(euros=4)")]
)
def test_a_step_that_may_give_nothing_can_also_take_a_signal(annotation, value):
    def pay() -> annotation:
        return PAID

    agent = as_a_step(pay)
    agent("go")
    agent.signal("paid", {"euros": 4})
    assert str(agent.resume()) == value
