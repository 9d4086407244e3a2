"""Events and the values on them are structs, and can be handled like the attrs classes beside them."""

import copy
import pickle

import attrs
import pytest

from elsai import hooks as h
from elsai.agent import Interrupt, Metrics
from elsai.models import ModelRequest, ModelResponse, TextDelta, ToolSpec
from tests.support import ADD, of_type, scripted


@pytest.fixture
def values():
    agent, model = scripted(ADD, "Done.")
    result = agent("Go.")
    return [*agent.log, of_type(agent, h.BeforeModelCallEvent)[0].settings, result.metrics, model.requests[0]]


def test_attrs_reads_and_copies_them(values):
    for value in values:
        fields = attrs.asdict(value, recurse=False)
        assert list(fields) == [field.name for field in attrs.fields(type(value))]
        assert type(value)(**fields) == attrs.evolve(value) == value
    assert attrs.evolve(values[0], seq=9).seq == 9 != values[0].seq


def test_they_can_be_pickled_and_copied_and_not_changed(values):
    for value in values:
        assert pickle.loads(pickle.dumps(value)) == copy.deepcopy(value) == value
        with pytest.raises(AttributeError):
            setattr(value, attrs.fields(type(value))[0].name, None)


@pytest.mark.parametrize("kind", [TextDelta, ModelRequest, ModelResponse, ToolSpec, Metrics, Interrupt])
def test_what_users_build_can_be_subclassed(kind):
    @attrs.frozen
    class Extended(kind):
        note: str = ""

    assert [*attrs.fields_dict(Extended)] == [*attrs.fields_dict(kind), "note"]
