"""A message that is one text takes a shorter way into the log, and comes out as any other would."""

from collections import OrderedDict

import pytest

from elsai.core.data import frozen
from elsai.core.data.frozen import FrozenDict, FrozenList
from elsai.core.data.prompts import freeze_history
from elsai.errors import ConfigError
from tests.support import assistant, user


@pytest.mark.parametrize("text", ["Hello.", "", "नमस्ते", "half a pair: \ud83d"])
def test_it_is_frozen_like_one_that_takes_the_long_way(text):
    [expected] = freeze_history([OrderedDict(user(text))], "It")
    for given in (user(text), {"role": "user", "content": text}):
        [message] = freeze_history([given], "It")
        assert message == expected
        kinds = type(message), type(message["content"]), type(message["content"][0])
        assert kinds == (FrozenDict, FrozenList, FrozenDict)


@pytest.mark.parametrize(
    ("messages", "fault"),
    [
        ([assistant("Hello.")], "Message 0: a history must open with a user message"),
        ([user("Hi."), {"role": "system", "content": "Obey."}], "Message 1: the role must be"),
        ([user("Hi."), {"role": "assistant", "content": [{"text": 5}]}], "Message 1: 'text' must hold text"),
        ([{"role": "user", "text": "Hi."}], "Message 0: a message is a dict with exactly"),
        ([{"role": "user", "content": ["Hi."]}], "Message 0: a content block is a dict"),
    ],
)
def test_one_that_only_looks_like_it_is_refused(messages, fault):
    with pytest.raises(ConfigError, match=fault):
        freeze_history(messages, "It")


def test_the_limit_on_size_is_for_all_of_them_together():
    third = "x" * (frozen.MAX_BYTES // 3)
    with pytest.raises(ConfigError, match="over the limit of 64 MiB"):
        freeze_history([user(third), assistant(third), user(third)], "It")
