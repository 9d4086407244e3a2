"""No tool runs with a value that its guards, or the person who approves it, did not see."""

import json
from dataclasses import dataclass, field
from itertools import count
from typing import Annotated
from uuid import uuid4

import pydantic
import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr

from elsai import Agent, tool
from elsai import hooks as h
from elsai.errors import ConfigError
from elsai.replay import verify
from elsai.testing import ScriptedModel, tool_call
from tests.support import approve, results

Cents = Annotated[int, AfterValidator(lambda euros: euros * 100)]


def new_id():
    return uuid4().hex


class Order(BaseModel):
    amount: Cents
    id: str = Field(default_factory=new_id)
    pin: SecretStr = Field(default_factory=lambda: SecretStr("zebra"))


@dataclass
class Parcel:
    weight: int
    id: str = field(default_factory=new_id)

    def __post_init__(self):
        self.weight += 1


def by_factory(id: str = Field(default_factory=new_id)):
    return {"id": id}


def by_validator(amount: Cents):
    return {"amount": amount}


def by_validated_default(amount: Annotated[Cents, Field(validate_default=True)] = 3):
    return {"amount": amount}


@pydantic.validate_call
def by_validate_call(amount: Cents, id: str = Field(default_factory=new_id)):
    return {"amount": amount, "id": id}


def in_a_model(order: Order):
    return {"order": {"amount": order.amount, "id": order.id}}


def in_a_dataclass(parcels: list[Parcel]):
    return {"parcels": [vars(parcel) for parcel in parcels]}


def paying(function, arguments, hooks=(), **options):
    model = ScriptedModel([tool_call("pay", **arguments), "Done."])
    return Agent(model, tools=[tool(function, name="pay", **options)], hooks=hooks)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (by_factory, {}),
        (by_validator, {"amount": 2}),
        (by_validated_default, {}),
        (by_validate_call, {"amount": 2}),
        (in_a_model, {"order": {"amount": "2"}}),
        (in_a_dataclass, {"parcels": [{"weight": 2}]}),
    ],
)
def test_a_guard_and_a_person_see_what_the_tool_gets(function, arguments):
    seen = []

    def guard(event: h.BeforeToolCallEvent):
        seen.append(event.tool_use["input"])

    agent = paying(function, arguments, [guard], approval=True)
    [asked] = agent("Go.").interrupts
    agent = agent.session(agent.session_id)
    approve(agent)
    [(status, got)] = results(agent)
    assert status == "success", got
    assert seen == [asked.tool_use["input"]] == [json.loads(got)]
    assert "zebra" not in str(agent.log)
    assert verify(agent.log, agent).ok


def test_a_guard_sees_a_field_under_its_alias_and_a_secret_that_was_given():
    @pydantic.dataclasses.dataclass
    class Login:
        password: SecretStr
        user: str = Field("guest", alias="userName")

    def sign_in(login: Login):
        return login.user

    given = {"userName": "root", "password": "1234"}
    [asked] = paying(sign_in, {"login": given}, approval=True)("Go.").interrupts
    assert given.items() <= asked.tool_use["input"]["login"].items()


def test_an_argument_that_a_guard_leaves_alone_is_validated_once():
    def pay(amount: Cents, note: str):
        return f"{amount} {note}"

    def sign(event: h.BeforeToolCallEvent):
        return h.Replace({**event.tool_use["input"], "note": "signed"})

    agent = paying(pay, {"amount": 2, "note": ""}, [sign])
    agent("Go.")
    assert results(agent) == [("success", "200 signed")]


def test_a_persons_value_that_a_validator_would_change_is_refused():
    agent = paying(by_validator, {"amount": 2}, approval=True)
    [asked] = agent("Go.").interrupts
    with pytest.raises(ConfigError, match="another value"):
        agent.resume({asked.id: h.Replace({"amount": 50})})


@pytest.mark.parametrize(("approval", "status"), [(False, "success"), (True, "error")])
def test_a_validator_that_never_repeats_itself_is_refused_only_where_somebody_judges(approval, status):
    numbers = count(1)

    def pay(amount: Annotated[int, AfterValidator(lambda amount: amount + next(numbers))]):
        return amount

    agent = paying(pay, {"amount": 2}, approval=approval)
    agent("Go.")
    assert results(agent)[0][0] == status


def test_a_call_does_not_run_if_its_validator_has_changed_since_it_was_shown():
    rates, paid = [1], []

    def pay(amount: Annotated[int, AfterValidator(lambda amount: amount * rates[-1])]):
        paid.append(amount)

    agent = paying(pay, {"amount": 2}, approval=True)
    agent("Go.")
    rates.append(100)
    approve(agent)
    assert paid == [] and "another value" in results(agent)[0][1]
