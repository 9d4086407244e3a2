"""Caps on the turns and the tokens of one invocation."""

import pytest

from elsai.agent import AgentConfig
from elsai.errors import ConfigError
from tests.support import ADD, results, scripted


@pytest.mark.parametrize(
    ("limits", "reason", "turns"),
    [
        ({"turns": 2}, "limit_turns", 2),
        ({"total_tokens": 30}, "limit_total_tokens", 2),
        ({"total_tokens": 31}, "limit_total_tokens", 3),
        ({"output_tokens": 5}, "limit_output_tokens", 1),
        ({"output_tokens": 1, "total_tokens": 1, "turns": 1}, "limit_turns", 1),
        ({"output_tokens": 1, "total_tokens": 1}, "limit_total_tokens", 1),
        ({"turns": 5}, "end_turn", 5),
    ],
)
def test_limits_stop_before_a_model_call_and_after_the_tools(limits, reason, turns):
    agent, _ = scripted(*[ADD] * 4, "Done.")
    result = agent("Go.", limits=limits)
    assert result.stop_reason == reason
    assert result.metrics.turns == turns
    assert len(results(agent)) == min(turns, 4)


def test_a_call_overrides_the_configs_limits_key_by_key():
    agent, _ = scripted(*[ADD] * 20, config=AgentConfig(limits={"turns": 2, "output_tokens": 20}))
    assert agent("Go.").metrics.turns == 2
    assert agent([], limits={"turns": 3}).metrics.turns == 3
    assert agent([], limits={"turns": None}).stop_reason == "limit_output_tokens"


@pytest.mark.parametrize(
    "limits", [{"turns": 0}, {"turns": True}, {"turns": 1.0}, {"turns": "1"}, {"turn": 1}, 5]
)
def test_a_bad_limit_is_refused_before_anything_is_logged(limits):
    agent, _ = scripted("Hi.")
    with pytest.raises(ConfigError, match="limit"):
        agent("Go.", limits=limits)
    with pytest.raises(ConfigError, match="limit"):
        AgentConfig(limits=limits)
    assert not agent.log
