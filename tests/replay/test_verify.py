"""`verify`: whether today's agent would write a recorded log again."""

import pytest

from elsai import Agent, Phase, ToolContext, tool
from elsai import hooks as h
from elsai.agent import AgentConfig, ModelRetryStrategy
from elsai.agent.conversation_manager import SlidingWindowConversationManager
from elsai.replay import verify
from elsai.testing import tool_call
from elsai.tools.executors import SequentialToolExecutor
from tests.replay.recorded import guard, recorded, today
from tests.support import ADD, add, scripted

GUARDED = tool(add, approval=True)


def add_floats(a: float, b: float) -> float:
    """Add two numbers."""


@pytest.mark.parametrize(
    ("change", "kind", "words"),
    [
        ({"system_prompt": "Subtract."}, h.BeforeModelCallEvent, "settings.system_prompt"),
        ({"tools": [tool(add_floats, name="add")]}, h.BeforeModelCallEvent, "input_schema.properties.a.type"),
        ({"tools": [tool(add, approval=True)]}, h.ToolStartedEvent, "InterruptEvent"),
        (
            {"conversation_manager": SlidingWindowConversationManager(3)},
            h.BeforeModelCallEvent,
            "BeforeTrimEvent",
        ),
        ({"hooks": []}, h.VerdictEvent, "Too large."),
        (
            {"hooks": [guard, lambda e: h.Stop("") if isinstance(e, h.AfterToolsEvent) else None]},
            h.MessageAddedEvent,
            "Stop",
        ),
        ({"config": AgentConfig(retry_strategy=None)}, h.BeforeRetryEvent, "AfterInvocationEvent"),
        ({"config": AgentConfig(limits={"turns": 1})}, h.BeforeModelCallEvent, "limit_turns"),
        ({"output_type": int}, h.BeforeInvocationEvent, "output_schema"),
    ],
)
def test_verify_catches_a_change(change, kind, words):
    log = recorded().log
    outcome = verify(log, today(**change))
    assert not outcome.ok and not outcome
    assert isinstance(log[outcome.divergence.seq - 1], kind)
    assert words in str(outcome.divergence)


def test_verify_needs_no_model_tool_subscriber_or_store_and_never_sleeps(tmp_path):
    seen = []
    config = AgentConfig(
        retry_strategy=ModelRetryStrategy(initial_delay=200), tool_executor=SequentialToolExecutor()
    )

    def broken(a: int, b: int) -> int:
        """Add two numbers."""
        return seen.append(a) or 0

    agent = today(
        tools=[tool(broken, name="add")], subscribers=[seen.append], store=tmp_path / "log.db", config=config
    )
    agent.add_hook(lambda event: agent.state.set("n", 1), h.AfterToolsEvent)
    log = recorded().log
    assert verify(log, agent, ignore=["state"]).ok
    assert (seen, list(tmp_path.iterdir())) == ([], [])
    assert "StateChangedEvent" in str(verify(log, agent).divergence)
    assert verify(log, agent, live_tools=True, ignore=["state"]).divergence.path == "result.content[0].text"


def test_verify_can_ignore_the_prompt_and_runs_live_tools_on_the_state_of_their_day():
    def count(context: ToolContext) -> int:
        context.state.set("n", context.state.get("n", 0) + 1)
        return context.state.get("n")

    log = recorded([tool_call("count"), tool_call("count"), "Done."], tools=[count], hooks=[]).log
    assert verify(
        log, Agent(tools=[count], system_prompt="Today."), live_tools=True, ignore=("system_prompt",)
    ).ok


def test_verifying_never_touches_the_agents_own_log():
    recorded, _ = scripted("Hi.", tools=[GUARDED])
    recorded("Go.")
    agent, _ = scripted(ADD, tools=[GUARDED])
    agent("Go.")
    agent.add_hook(lambda event: agent.cancel(), h.AfterModelCallEvent)
    assert verify(recorded.log, agent).ok
    assert agent.phase is Phase.EXECUTING_TOOLS


def test_verify_compares_a_replaced_input_whatever_its_keys():
    def agent_that_grants(number):
        agent, _ = scripted(
            tool_call("grant", id=0, role="a"), ".", tools=[tool(lambda id, role: id, name="grant")]
        )
        agent.add_hook(lambda event: h.Replace({"id": number, "role": "viewer"}), h.BeforeToolCallEvent)
        return agent

    recorded = agent_that_grants(1)
    recorded("Go.")
    assert verify(recorded.log, agent_that_grants(2)).divergence.path == "verdicts[0].value.id"
