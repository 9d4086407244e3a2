"""Real signatures: what the schema promises, what the tool takes, and what each service makes of it."""

import asyncio
import functools
from dataclasses import dataclass
from typing import Annotated

import jsonschema
import pydantic
import pytest
from pydantic import AfterValidator, Field

from elsai import Agent, ToolContext, tool
from elsai.core.data.frozen import freeze
from elsai.errors import ConfigError
from elsai.hooks import BeforeToolCallEvent
from elsai.replay import verify
from elsai.testing import tool_call
from tests.models.wire import SERVICES, model_at, says
from tests.signatures import SIGNATURES, Card, Transfer, aliases, bounds, described, field_defaults
from tests.support import of_type, python, results, scripted

each_signature = pytest.mark.parametrize("signature", SIGNATURES.values(), ids=SIGNATURES)
PROBES = [None, True, 0, 1, -1, 7, 500, 0.5, "", "a", "5", "red", "2026-01-02", [], [1], [1, 2], ["a", 1], {}]
PROBES += [{"number": "4"}, {"iban": 4}, {"kind": "cat"}, {"name": "a"}, [{}], [None]]
# JSON Schema has no keyword for these, or none that the validator checks.
BEYOND_THE_SCHEMA = {"price", "url", "data", "chunk"}


def called_with(function, arguments):
    """What the function returned, or else the error that the model was given."""
    returned = []

    @functools.wraps(function)
    def spy(*args, **kwargs):
        returned.append(function(*args, **kwargs))

    agent, _ = scripted(tool_call("it", **arguments), ".", tools=[tool(spy, name="it")])
    agent("Go.")
    assert verify(agent.log, agent)
    return returned[0] if returned else results(agent)[0][1]


def understood(made, arguments):
    try:
        return made.validate(freeze(arguments))
    except ValueError:
        return None


@each_signature
def test_the_function_gets_its_declared_types_and_defaults(signature):
    assert called_with(signature.function, signature.arguments) == signature.gives
    for change in signature.refused:
        assert called_with(signature.function, signature.arguments | change).startswith("Invalid arguments")


@each_signature
def test_the_schema_accepts_exactly_what_the_tool_does(signature):
    """The tool also takes what it can convert, such as "5" for 5. The schema must then accept the result."""
    made = tool(signature.function)
    schema = made.spec.input_schema
    jsonschema.Draft202012Validator.check_schema(schema)
    fits = jsonschema.Draft202012Validator(schema, format_checker=jsonschema.FormatChecker()).is_valid

    valid = signature.arguments
    trials = [valid, valid | {"unheard_of": 1}, *(valid | change for change in signature.refused)]
    trials += [{key: value for key, value in valid.items() if key != name} for name in valid]
    trials += [valid | {name: probe} for name in schema["properties"] for probe in PROBES]
    for arguments in trials:
        if any(arguments.get(name) != valid.get(name) for name in BEYOND_THE_SCHEMA):
            continue
        taken = understood(made, arguments)
        if taken is None:
            assert not fits(arguments), arguments
        elif not fits(taken):
            assert signature.function.__name__.startswith("validat"), (
                arguments
            )  # a validator stops converting


@pytest.mark.parametrize(("kind", "options"), SERVICES.values(), ids=SERVICES)
def test_each_service_takes_every_schema(server, kind, options):
    server.will(says(kind, "Fine."))
    tools = [signature.function for signature in SIGNATURES.values()]
    assert str(Agent(model_at(server, kind, **options), tools=tools)("Go.")) == "Fine."


def test_pydantics_bounds_defaults_and_descriptions_are_in_the_schema():
    assert tool(bounds).spec.input_schema["properties"]["seats"] == {
        "type": "integer",
        "maximum": 6,
        "description": "At most six.",
    }
    schema = tool(field_defaults).spec.input_schema
    assert (schema["required"], schema["properties"]["force"]) == (
        ["path"],
        {"type": "boolean", "default": False},
    )
    assert tool(described).spec.input_schema["properties"]["k"]["description"] == "How many."
    assert list(tool(aliases).spec.input_schema["properties"]) == ["from", "schema", "_hidden"]


def test_a_guard_sees_pydantics_defaults_and_converted_values_beside_a_validator():
    def send(
        euros: Annotated[int, AfterValidator(lambda euros: euros * 100)], copies: int, fee: int = Field(1000)
    ):
        return euros, copies, fee

    agent, _ = scripted(tool_call("send", euros=2, copies="3"), ".", tools=[send])
    agent("Go.")
    assert of_type(agent, BeforeToolCallEvent)[0].tool_use["input"] == {
        "euros": 200,
        "copies": 3,
        "fee": 1000,
    }
    assert results(agent) == [("success", "[200,3,1000]")]


def seen_and_got(function, **arguments):
    agent, _ = scripted(tool_call("it", **arguments), ".", tools=[tool(function, name="it")])
    agent("Go.")
    return of_type(agent, BeforeToolCallEvent)[0].tool_use["input"], results(agent)[0][1]


def test_a_guard_sees_a_default_as_its_validator_leaves_it():
    def find(code: Annotated[str, AfterValidator(str.upper), Field(validate_default=True)] = "abc"):
        return code

    assert seen_and_got(find) == ({"code": "ABC"}, "ABC")


def test_a_guard_sees_converted_values_beside_a_null_default():
    class Order(pydantic.BaseModel):
        amount: int
        note: str = None

    def place(order: Order):
        return order.amount

    assert seen_and_got(place, order={"amount": "900"})[0]["order"]["amount"] == 900


def test_a_validator_need_not_take_its_own_result():
    def tag(tags: Annotated[list[str], pydantic.BeforeValidator(lambda text: text.split(","))]):
        return tags

    assert seen_and_got(tag, tags="a,b") == ({"tags": ["a", "b"]}, '["a","b"]')


def test_a_bound_holds_at_any_depth_of_a_recursive_record():
    root = {"size": 1, "below": [{"size": 1, "below": [{"size": 7, "below": []}]}]}
    assert "less than or equal to 6" in called_with(
        SIGNATURES["recursive_typed_dict"].function, {"root": root}
    )


def test_a_pattern_that_pydantic_cannot_compile_is_a_config_error():
    def sign_up(name: Annotated[str, Field(pattern="^(?!admin)")]):
        pass

    with pytest.raises(ConfigError, match="look-around"):
        tool(sign_up)


def test_a_guard_sees_true_where_the_tool_will():
    def delete(force: bool):
        pass

    agent, _ = scripted(tool_call("delete", force=1), ".", tools=[delete])
    agent("Go.")
    assert of_type(agent, BeforeToolCallEvent)[0].tool_use["input"]["force"] is True


def test_a_validator_can_refuse_and_can_read_earlier_arguments():
    def after_start(end, info):
        if end < info.data["start"]:
            raise ValueError("It ends before it starts.")
        return end

    def trip(start: int = 0, end: Annotated[int, AfterValidator(after_start)] = 9):
        return end - start

    assert called_with(trip, {"start": 1, "end": 3}) == 2
    assert called_with(trip, {"end": 3}) == 3
    assert "It ends before it starts. - at `$.end`" in called_with(trip, {"start": 3, "end": 1})


def test_a_dataclasses_validator_methods_count():
    @dataclass
    class Login:
        name: str

        @pydantic.field_validator("name")
        @classmethod
        def lower(cls, name):
            return name.lower()

    def greet(login: Login):
        return login.name

    assert called_with(greet, {"login": {"name": "ADA"}}) == "ada"


def test_two_types_of_one_name_are_both_described():
    def holder(kind):
        item = pydantic.create_model("Item", value=(kind, ...))
        return pydantic.create_model(f"Of{kind.__name__}", item=(item, ...))

    def both(a: holder(int), b: holder(list)):
        pass

    arguments = {"a": {"item": {"value": 1}}, "b": {"item": {"value": []}}}
    jsonschema.validate(arguments, tool(both).spec.input_schema)


def test_a_type_that_no_library_can_read_is_refused_by_name():
    class Socket:
        pass

    def use(link: Socket | Card):
        pass

    with pytest.raises(ConfigError, match=r"The arguments of use .*Socket"):
        tool(use)


def test_a_field_of_pydantic_1_is_refused_and_not_passed_on():
    from pydantic import v1

    def delete(force: bool = v1.Field(default=False)):
        pass

    with pytest.raises(ConfigError, match=r"force has a Field of pydantic\.v1"):
        tool(delete)


@pytest.mark.parametrize("kind", [Card | Transfer, list[Card | Transfer]])
def test_a_union_is_an_output_type_too(kind):
    is_list = kind != Card | Transfer
    agent, _ = scripted('{"cash": 1}', '[{"iban": "NO93"}]' if is_list else '{"iban": "NO93"}')
    assert agent("Pay.", output_type=kind).output == ([Transfer("NO93")] if is_list else Transfer("NO93"))


def test_an_output_types_pydantic_bounds_count():
    @dataclass
    class Rating:
        stars: Annotated[int, Field(le=5)]

    agent, model = scripted('{"stars": 9}', '{"stars": 5}', output_type=Rating)
    assert agent("Rate.").output == Rating(5)
    assert '"maximum":5' in model.requests[0].system_prompt


class Shop:
    stock = 3

    @tool(approval=True)
    @classmethod
    def tool_outside(cls, extra: int):
        return cls.stock + extra

    @classmethod
    @tool(approval=True)
    def tool_inside(cls, extra: int):
        return cls.stock + extra

    @tool(approval=True)
    @staticmethod
    def static(extra: int):
        return 3 + extra

    def book(self, cls: str, context: ToolContext):
        return cls


class Outlet(Shop):
    stock = 30


@pytest.mark.parametrize("name", ["tool_outside", "tool_inside", "static"])
@pytest.mark.parametrize("owner", [Shop, Shop(), Outlet])
def test_class_and_static_methods_are_tools_and_keep_their_options(owner, name):
    agent, _ = scripted(tool_call(name, extra=1), ".", tools=[getattr(owner, name)])
    [asked] = agent("Go.").interrupts
    agent.resume({asked.id: True})
    assert results(agent) == [("success", "31" if owner is Outlet and name != "static" else "4")]


def test_a_bound_methods_argument_may_be_named_cls():
    agent, _ = scripted(tool_call("book", cls="first"), ".", tools=[Shop().book])
    asyncio.run(agent.invoke_async("Go."))
    assert results(agent) == [("success", "first")]


def test_pydantic_and_the_docstring_library_load_only_when_needed():
    program = '''
import sys
from elsai import Agent
def loaded(): print(*(name in sys.modules for name in ("pydantic", "docstring_parser")))
def plain(a: int, b: list[str] | None = None, c: str = None):
    """Do it."""
Agent("openai:m", tools=[plain], output_type=list[int]), loaded()
def documented(a: int):
    """Do it.

    Args:
        a: How.
    """
Agent(tools=[documented]), loaded()
'''
    assert python(program).split() == ["False", "False", "False", "True"]
