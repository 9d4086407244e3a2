"""What may go into a log: plain JSON, within the limits."""

import enum
import json
from collections import OrderedDict
from types import MappingProxyType

import pytest

from elsai import Agent
from elsai.errors import ConfigError


def test_what_is_logged_is_plain_json_within_the_limits():
    agent = Agent()
    size = enum.IntEnum("Size", "SMALL")
    agent.state.set("a", {"\ud800": (size.SMALL, 1.5), "deep": json.loads("[" * 98 + "]" * 98)})
    assert repr(agent.state.get("a")["\\ud800"]) == "[1, 1.5]"
    for bad in ({1: 2}, float("nan"), json.loads('{"a":' * 100 + "1" + "}" * 100), "x" * 2**26):
        with pytest.raises(ConfigError, match="The state value for 'a'"):
            agent.state.set("a", bad)


class Colour(str, enum.Enum):  # noqa: UP042 (its str() is not its value, which is the trap)
    RED = "red"


class Ratio(float):
    pass


def test_subclasses_are_logged_as_their_plain_values():
    agent = Agent()
    agent.state.set("a", OrderedDict({Colour.RED: [Colour.RED, Ratio(0.5)], "m": MappingProxyType({"b": 1})}))
    assert repr(agent.state.get("a")) == "{'red': ['red', 0.5], 'm': {'b': 1}}"
    with pytest.raises(ConfigError, match="inf is not a JSON number"):
        agent.state.set("a", Ratio("inf"))
    with pytest.raises(ConfigError, match="must be text"):
        agent.state.set(1, 2)
