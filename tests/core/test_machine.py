"""The table of transitions: every row is reached, and nothing else is allowed."""

import asyncio
import itertools
from contextlib import suppress

import attrs
import pytest

from elsai import Agent, Phase
from elsai import hooks as h
from elsai.agent.conversation_manager import SummarizingConversationManager
from elsai.core import events
from elsai.core.machine import TABLE, next_phase
from elsai.errors import ContextOverflowError, LogFormatError, ModelError, ModelThrottledError
from elsai.replay import replay
from elsai.testing import ScriptedModel, tool_call
from elsai.tools import Workspace
from tests.simulated_workflows import Teams, simulate_composed
from tests.simulation import simulate
from tests.support import scripted, user

MODEL, TOOLS, TRIM, RETRY, DONE = Phase
RUNNING = [MODEL, TOOLS, TRIM, RETRY]
ROWS = {
    "BeforeInvocation": ([DONE], MODEL),
    "BeforeTools": ([MODEL], TOOLS),
    "AfterTools": ([TOOLS], MODEL),
    "BeforeTrim": ([MODEL], TRIM),
    "AfterTrim": ([TRIM], MODEL),
    "BeforeRetry": ([MODEL, TRIM], RETRY),
    "AfterRetry": ([RETRY], MODEL),
    "AfterInvocation": ([MODEL, TRIM, RETRY], DONE),
    **dict.fromkeys(["BeforeModelCall", "AfterModelCall"], ([MODEL, TRIM], None)),
    **dict.fromkeys(
        ["BeforeToolCall", "ToolStarted", "AfterToolCall", "Interrupt", "Answer"], ([TOOLS], None)
    ),
    **dict.fromkeys(
        ["MessageAdded", "MessageTaken", "Handoff", "StepsRequested", "WorkflowEnded"], ([MODEL], None)
    ),
    **dict.fromkeys(["SubAgentSuspended", "SubAgentPaused", "WaitStarted", "WaitEnded"], ([TOOLS], None)),
    "StepsSetAside": ([MODEL, TOOLS], None),
    **dict.fromkeys(["HistoryReplaced", "Rewound"], ([DONE], None)),
    **dict.fromkeys(["Verdict", "CancelRequested", "Resumed"], (RUNNING, None)),
    **dict.fromkeys(
        ["StateChanged", "Forked", "MessageReceived", "SignalReceived", "Labelled", "Feedback"],
        (list(Phase), None),
    ),
    "FilesChanged": (list(Phase), None),
}
LEGAL = {(phase, f"{name}Event"): to or phase for name, (sources, to) in ROWS.items() for phase in sources}
_ENTERS = (
    h.BeforeInvocationEvent,
    h.BeforeToolsEvent,
    h.BeforeTrimEvent,
    h.BeforeRetryEvent,
    h.AfterInvocationEvent,
)


@pytest.fixture(scope="module")
def logs():
    """Simulated runs, and from each phase a fork that is cancelled, resumed, or fails in a hook."""
    found = []
    phases = set()
    for seed in range(40):
        world = simulate(seed)
        source = world.agent
        found.append(source.log)
        for event in source.log:
            if (
                (event.phase, type(event)) not in phases
                and isinstance(event, _ENTERS)
                and getattr(event, "reason", "") != "end"
            ):
                phases.add((event.phase, type(event)))
                found += _variations(world, source, event)
    script = [ContextOverflowError, ModelThrottledError, ModelError]
    agent, _ = scripted(
        *script, messages=[user("Old.")] * 20, conversation_manager=SummarizingConversationManager()
    )
    agent.add_hook(lambda event, context: context.state.set("trims", True), h.BeforeTrimEvent)
    with pytest.raises(ModelError):
        agent("Go.")
    return [*found, agent.log, simulate_composed(Teams, 0).agent.log, *_taken_over(), _suspended(), _woken()]


def _woken():
    """A signal that comes for no invocation, and a sub-agent that is woken while it has a question open."""

    async def waits(flow, text):
        await asyncio.gather(flow.ask("sure", "Sure?"), flow.wait("paid"))

    helper = Agent(workflow=waits, name="helper")
    caller, _ = scripted(tool_call("helper", prompt="Go."), tools=[helper.as_tool()], name="caller")
    caller.submit("Never mind.", idempotency_key="first")
    caller.signal("paid")
    caller.withdraw("first")
    caller("Go.")
    caller.signal("paid")
    caller.resume()
    return caller.log


def _suspended():
    """A run that is suspended while its sub-agent works."""

    async def shut_down() -> None:
        caller.suspend()

    helper, _ = scripted(tool_call("shut_down"), name="helper", tools=[shut_down])
    caller, _ = scripted(tool_call("helper", prompt="Go."), tools=[helper.as_tool()])
    caller("Go.")
    return caller.log


def _taken_over():
    """A workflow whose changed code takes over before its batch opens, and after."""

    async def before(flow, text):
        await flow.ask("old", "Go on?")

    async def after(flow, text):
        return "Done."

    source = Agent(workflow=before)
    source("Go.")
    forks = [source.fork(at, workflow=after) for at in (3, 4)]
    assert [str(fork.resume()) for fork in forks] == ["Done."] * 2
    return [fork.log for fork in forks]


def _variations(world, source, event):
    """Write, in the phase after `event`, the events that come from outside a run."""
    cancelled = source.fork(at=event.seq)
    cancelled.label(late="yes")
    cancelled.feedback(0.5)
    cancelled.state.set("note", 1)
    if cancelled.phase is not DONE:
        cancelled.signal("late")
    cancelled.cancel()
    cancelled.rewind()
    cancelled.messages = [user("Anew.")]
    world.agent = broken = source.fork(at=event.seq, hooks=[lambda event: 1 / 0])
    with suppress(ZeroDivisionError):
        broken.resume()
    world.agent = steered = source.fork(at=event.seq)
    steered.send("Also this.")
    with suppress(Exception):
        steered([]) if steered.phase is DONE else steered.resume()
    world.agent = with_files = source.fork(at=event.seq, tools=[Workspace(shell=False)])
    with suppress(Exception):
        with_files("Go.") if with_files.phase is DONE else with_files.resume()
    return [cancelled.log, broken.log, steered.log, with_files.log]


def test_every_type_of_event_has_a_row():
    kinds = {kind for kind in vars(events).values() if isinstance(kind, type) and issubclass(kind, h.Event)}
    assert kinds - set(TABLE) == {h.Event, h.UnknownEvent}


def test_every_row_of_the_table_is_reached(logs):
    steps = [pair for log in logs for pair in zip([DONE, *(event.phase for event in log)], log, strict=False)]
    assert {(phase, type(event).__name__): event.phase for phase, event in steps} == LEGAL


def test_every_event_that_the_table_lacks_for_a_phase_is_refused(logs):
    samples = {type(event): event for log in logs for event in log}
    assert samples.keys() == TABLE.keys(), "have `logs` write each type of event at least once"
    prefixes = {event.phase: log[: event.seq] for log in logs for event in log}
    for phase, kind in itertools.product(Phase, TABLE):
        assert next_phase(phase, kind) is LEGAL.get((phase, kind.__name__))
        if (phase, kind.__name__) not in LEGAL:
            last = prefixes[phase][-1]
            intruder = attrs.evolve(samples[kind], seq=last.seq + 1, invocation=last.invocation)
            with pytest.raises(LogFormatError, match=f"cannot happen in {phase}"):
                replay([*prefixes[phase], intruder])


def test_every_event_survives_the_codec_and_is_immutable(logs):
    for event in itertools.chain(*logs):
        assert h.Event.from_dict(event.to_dict()) == event
        with pytest.raises(AttributeError):
            event.seq = 0


def test_a_run_writes_nothing_to_the_applications_logging(caplog):
    next_phase.cache_clear()
    with caplog.at_level("DEBUG"):
        Agent(ScriptedModel(["Hi."]))("Hello.")
    assert [record for record in caplog.records if record.name != "asyncio"] == []
