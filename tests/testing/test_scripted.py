"""`ScriptedModel.from_log` says again what a log's model said."""

import pytest

from elsai import Agent
from elsai.agent import AgentConfig, ModelRetryStrategy
from elsai.errors import ModelThrottledError
from elsai.replay import diff
from elsai.testing import ScriptedModel
from tests.replay.recorded import recorded, today
from tests.support import scripted


def test_a_script_from_a_log_gives_the_same_run():
    log = recorded().log
    agent = today(
        model=ScriptedModel.from_log(log), config=AgentConfig(retry_strategy=ModelRetryStrategy(6, 0))
    )
    agent("Go.")
    assert diff(log, agent.log) == []


def test_a_script_made_from_a_log_keeps_the_servers_hint():
    agent, _ = scripted(ModelThrottledError("Wait.", retry_after=999))
    with pytest.raises(ModelThrottledError):
        agent("Go.")
    with pytest.raises(ModelThrottledError) as again:
        Agent(ScriptedModel.from_log(agent.log))("Go.")
    assert again.value.retry_after == 999
