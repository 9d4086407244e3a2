"""A schema's `pattern` that backtracks cannot hold up the event loop."""

from typing import Annotated, NamedTuple

import msgspec
import pytest

from elsai.errors import OutputError
from elsai.testing import tool_call
from tests.support import results, scripted

BACKTRACKS = r"^(a|aa|a?)+(\w+\s?)*$"
NEAR_MISS = "a" * 60 + " summarise the quarterly numbers for the northern region please!"


@pytest.mark.parametrize(
    ("schema", "answer"),
    [
        ({"type": "string", "pattern": BACKTRACKS}, f'"{NEAR_MISS}"'),
        (
            {"type": "object", "patternProperties": {BACKTRACKS: {}}, "additionalProperties": False},
            f'{{"{NEAR_MISS}": 1}}',
        ),
        ({"type": "object", "propertyNames": {"pattern": BACKTRACKS}}, f'{{"{NEAR_MISS}": 1}}'),
    ],
    ids=["pattern", "patternProperties", "propertyNames"],
)
def test_an_answer_that_takes_too_long_to_match_is_rejected(schema, answer):
    agent, _ = scripted(answer, answer, answer)
    with pytest.raises(OutputError):
        agent("Go.", output_type=schema)


def test_an_argument_that_takes_too_long_to_match_is_invalid_and_a_match_is_not():
    def search(words: Annotated[str, msgspec.Meta(pattern=BACKTRACKS)]) -> str:
        return "Found."

    batch = [tool_call("search", words=NEAR_MISS), tool_call("search", words="a few words")]
    agent, _ = scripted(batch, "Done.", tools=[search])
    agent("Go.")
    assert [status for status, _ in results(agent)] == ["error", "success"]


class QueryTuple(NamedTuple):
    words: Annotated[str, msgspec.Meta(pattern=BACKTRACKS)]


class QueryArray(msgspec.Struct, array_like=True):
    words: Annotated[str, msgspec.Meta(pattern=BACKTRACKS)]


@pytest.mark.parametrize("query_type", [QueryTuple, QueryArray])
def test_a_pattern_is_bounded_in_a_type_that_is_sent_as_an_array(query_type):
    def search(query: query_type) -> str:
        return "Found."

    batch = [tool_call("search", query=[NEAR_MISS]), tool_call("search", query=["a few words"])]
    agent, _ = scripted(batch, "Done.", tools=[search])
    agent("Go.")
    assert [status for status, _ in results(agent)] == ["error", "success"]
