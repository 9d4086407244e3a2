"""Tools that have a JSON Schema in place of a signature."""

import pytest

from elsai import ToolContext
from elsai.errors import ConfigError
from elsai.testing import tool_call
from elsai.tools import Tool
from tests.support import results, scripted

SCHEMA = {
    "type": "object",
    "properties": {"from": {"type": "string"}, "page-size": {"type": "integer", "default": 10}},
    "required": ["from"],
}


def echo(**arguments):
    return arguments


async def echo_async(context: ToolContext, **arguments):
    assert isinstance(context, ToolContext)
    return arguments


@pytest.mark.parametrize("function", [echo, echo_async, dict])
def test_it_is_called_with_checked_keywords_and_its_defaults(function):
    calls = [tool_call("find", **{"from": "Oslo"}), tool_call("find", **{"from": 7})]
    agent, model = scripted(calls, "Done.", tools=[Tool.from_schema("find", "Find trips.", SCHEMA, function)])
    agent("Go.")
    ran, (status, complaint) = results(agent)
    assert ran == ("success", '{"from":"Oslo","page-size":10}')
    assert status == "error" and "7 is not of type 'string'" in complaint
    assert model.requests[0].tools[0].input_schema == SCHEMA


def test_it_takes_a_tools_options_and_a_model_cannot_pass_the_context():
    find = Tool.from_schema("find", "", SCHEMA, echo_async, approval=True)
    agent, _ = scripted(tool_call("find", context="mine", **{"from": "Oslo"}), "Done.", tools=[find])
    [asked] = agent("Go.").interrupts
    agent.resume({asked.id: True})
    assert results(agent)[0][0] == "success"


@pytest.mark.parametrize(
    ("arguments", "options", "complaint"),
    [
        (("a b", "", SCHEMA, echo), {}, "cannot name a tool"),
        (("find", None, SCHEMA, echo), {}, "needs a description"),
        (("find", "", SCHEMA, None), {}, "either a function or client=True"),
        (("find", "", {"type": "string"}, echo), {}, "that of an object"),
        (("find", "", {"properties": 3}, echo), {}, "not a JSON Schema"),
        (("find", "", SCHEMA, echo), {"aproval": True}, "Unknown tool option"),
        (("find", "", SCHEMA, echo), {"defer": "yes"}, "True or False"),
    ],
)
def test_a_mistake_is_refused_at_once(arguments, options, complaint):
    with pytest.raises(ConfigError, match=complaint):
        Tool.from_schema(*arguments, **options)
