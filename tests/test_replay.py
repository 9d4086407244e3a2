import asyncio
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from elsai import Agent, Phase, ToolContext, tool
from elsai import hooks as h
from elsai.agent import AgentConfig, ModelRetryStrategy
from elsai.agent.conversation_manager import SlidingWindowConversationManager
from elsai.errors import ConfigError, LogFormatError, ModelThrottledError, StoreError
from elsai.replay import diff, read_log, replay, request_at, verify
from elsai.replay._describe import line
from elsai.replay._export import export_lines
from elsai.stores import MemoryStore
from elsai.testing import ScriptedModel, tool_call
from elsai.tools.executors import SequentialToolExecutor
from elsai.viewer import render
from tests.simulation import FaultyStore, simulate
from tests.support import ROOT, add, of_type, results, scripted

ADD = tool_call("add", a=1, b=2)
SCRIPT = [ModelThrottledError("busy"), [ADD, tool_call("add", a=500, b=1)], ADD, "Done."]
GOLDEN = [
    json.loads(text)
    for text in (ROOT / "specs/logs/v1/everything.jsonl").read_text("utf-8").split("\n")
    if text
]


def guard(event: h.BeforeToolCallEvent):
    return h.Deny("Too large.") if event.tool_use["input"]["a"] > 100 else None


def recorded(script=SCRIPT, **options):
    agent, _ = scripted(*script, **{"system_prompt": "Add.", "hooks": [guard]} | options)
    agent("Go.")
    return agent


def today(**changes):
    return Agent(**{"tools": [add], "system_prompt": "Add.", "hooks": [guard]} | changes)


def exported(tmp_path, edit=lambda data: data):
    log = recorded().log
    (path := tmp_path / "log.jsonl").write_bytes(edit(b"".join(export_lines(log))))
    return path, log


def test_a_replay_stops_at_any_event_and_shows_subscribers_what_it_passes():
    agent, seen = recorded(), []
    started = of_type(agent, h.ToolStartedEvent)[0].seq
    snapshot = replay(agent.log, until=started, subscribers=[seen.append])
    assert (snapshot.phase, snapshot.messages, snapshot.result) == (
        Phase.EXECUTING_TOOLS,
        agent.messages[:2],
        None,
    )
    assert seen == agent.log[:started]
    assert (replay(agent.log).metrics, str(replay(agent.log).result)) == (agent.metrics, "Done.")
    with pytest.raises(ConfigError, match="events 1 to"):
        replay(agent.log, until=999)


def test_request_at_names_the_nearest_model_call():
    with pytest.raises(ConfigError, match="nearest is event 3"):
        request_at(recorded().log, 2)


def reorder(data):
    return b"\n".join(json.dumps(json.loads(text), sort_keys=True).encode() for text in data.splitlines())


@pytest.mark.parametrize(
    "edit",
    [
        lambda d: b"\xef\xbb\xbf" + d,
        lambda d: d.replace(b"\n", b"\r\n"),
        lambda d: d.replace(b"\n", b"\n \n"),
        reorder,
    ],
)
def test_an_export_reads_the_same_however_it_was_saved(tmp_path, edit):
    path, log = exported(tmp_path, edit)
    assert read_log(path) == log
    assert verify(path, today()).ok


def without(number):
    return lambda data: b"".join(text for n, text in enumerate(data.splitlines(True), 1) if n != number)


@pytest.mark.parametrize(
    ("edit", "words", "sound"),
    [
        (lambda d: b"".join(d.splitlines(True)[:5])[:-20], "line 5: The last line is cut off", 4),
        (without(7), "line 7: Event 8 .* event 7 was expected", 6),
        (
            lambda d: d.replace(b"AfterRetryEvent", b"AfterToolsEvent"),
            "line 6: .*cannot happen in Retrying",
            5,
        ),
        (lambda d: d.replace(b'"attempt":2', b'"attempt":"2"'), r"line 7: .*\$\.attempt", 6),
        (lambda d: d.replace(b'"v":1', b'"v":2'), "line 1: .*Upgrade", 0),
        (lambda d: b"name,amount\n", "line 1: This is not an elsai export", 0),
        (lambda d: b"\x89PNG\r\n", "line 1: .*not UTF-8", 0),
        (lambda d: b"", "no events", 0),
    ],
)
def test_a_fault_names_its_line_and_what_precedes_it_can_be_inspected(tmp_path, edit, words, sound):
    path, log = exported(tmp_path, edit)
    with pytest.raises(LogFormatError, match=words) as raised:
        read_log(path)
    assert list(raised.value.events) == log[:sound]


def places(value):
    for key, item in (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    ):
        yield value, key
        yield from places(item)


ODD = [
    None,
    True,
    -1,
    0,
    1,
    10**30,
    1e308,
    "",
    "x",
    "Done",
    "9999-12-31T23:59:59-12:00",
    [],
    {},
    [[]],
    [{}],
    {"a": 1},
]


@settings(max_examples=600)
@given(st.randoms(use_true_random=True))
def test_a_mutated_log_either_reads_or_raises_a_format_error(tmp_path_factory, chance):
    lines = json.loads(json.dumps(GOLDEN))
    for _ in range(chance.randint(1, 2)):
        owner, key = chance.choice(list(places([chance.choice(lines)] if chance.random() < 0.9 else lines)))
        other, other_key = chance.choice(list(places(chance.choice(GOLDEN))))
        owner[key] = chance.choice([*ODD, *[json.loads(json.dumps(other[other_key]))] * 5])
        if chance.random() < 0.2:
            del owner[key]
    (path := tmp_path_factory.getbasetemp() / "mutated.jsonl").write_text("\n".join(map(json.dumps, lines)))
    try:
        events = read_log(path)
    except LogFormatError as error:
        events = error.events
    assert replay(events).seq == len(events)
    assert not diff(events, events)
    assert all(map(line, events))
    assert not events or render(events)


def test_diff_passes_over_times_ids_finishing_order_and_crashes():
    async def late_first(a: int, b: int) -> int:
        await asyncio.sleep(0.01 * (a == 1))
        return a + b

    def script(prefix):
        calls = [
            {"toolUse": {"toolUseId": f"{prefix}{a}", "name": "add", "input": {"a": a, "b": 0}}}
            for a in (1, 2)
        ]
        return [lambda request: calls if len(request.messages) == 1 else "Done."] * 3

    plain = recorded(script("x"), config=AgentConfig(tool_executor=SequentialToolExecutor()))
    slow = tool(late_first, name="add", description="Add two numbers.")
    crashed, _ = scripted(
        *script("y"), tools=[slow], system_prompt="Add.", store=FaultyStore(MemoryStore(), {1: "after"})
    )
    with pytest.raises(StoreError):
        crashed("Go.")
    crashed.resume()
    assert diff(plain.log, crashed.log) == []


def test_diff_gives_the_first_difference_first_and_realigns():
    a, b = recorded(), recorded([*SCRIPT[1:-1], "Finished."])
    found = diff(a.log, b.log)
    assert [difference.seq for difference in found] == sorted(difference.seq for difference in found)
    assert found[0].seq == 4
    assert (found[-1].path, found[-1].expected, found[-1].actual) == (
        "message.content[0].text",
        "Done.",
        "Finished.",
    )
    assert len(found) == 6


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
    seen, config = (
        [],
        AgentConfig(
            retry_strategy=ModelRetryStrategy(initial_delay=200), tool_executor=SequentialToolExecutor()
        ),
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


def test_a_fork_goes_on_with_other_settings_and_new_keys():
    source = recorded()
    at = of_type(source, h.BeforeToolsEvent)[1].seq
    fork = source.fork(at=at, model=(model := ScriptedModel(["Otherwise."])), system_prompt="New.")
    assert (str(fork.resume()), model.requests[0].system_prompt) == ("Otherwise.", "New.")
    assert fork.log[at].source == source.session_id != fork.session_id
    keys = [
        [event.idempotency_key for event in of_type(agent, h.ToolStartedEvent)] for agent in (source, fork)
    ]
    assert keys[0][0] == keys[1][0] and keys[0][1] != keys[1][1]


def test_a_fork_does_not_undo_the_world():
    agent, _ = scripted(ADD, "Done.", "Unknown.", tools=[tool(add, approval=True)])
    agent.resume({agent("Go.").interrupts[0].id: True})
    assert agent.fork(at=of_type(agent, h.AnswerEvent)[0].seq).resume().stop_reason == "interrupt"
    (started := agent.fork(at=of_type(agent, h.ToolStartedEvent)[0].seq)).resume()
    assert "outcome is unknown" in results(started)[0][1]
    with pytest.raises(ConfigError, match="already exists"):
        agent.fork(session_id=agent.session_id)


def test_a_script_from_a_log_gives_the_same_run():
    log = recorded().log
    agent = today(
        model=ScriptedModel.from_log(log), config=AgentConfig(retry_strategy=ModelRetryStrategy(6, 0))
    )
    agent("Go.")
    assert diff(log, agent.log) == []


@pytest.mark.parametrize("pattern", ["SECRET", r"\d+", ".+", "e"])
def test_any_redaction_gives_a_log_that_still_replays(tmp_path, pattern):
    for log in [
        read_log(ROOT / "specs/logs/v1/everything.jsonl"),
        *(simulate(seed).agent.log for seed in range(10)),
    ]:
        (path := tmp_path / "log.jsonl").write_bytes(b"".join(export_lines(log, [re.compile(pattern)])))
        assert len(read_log(path)) == len(log)
        assert pattern not in ("SECRET", ".+") or b"SECRET" not in path.read_bytes()
