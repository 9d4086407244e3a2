"""Rewinds, where they meet each other feature."""

import asyncio
import json
import re

import pytest

from elsai import Agent, Wait, tool
from elsai import hooks as h
from elsai.agent import AgentConfig
from elsai.agent.conversation_manager import SlidingWindowConversationManager, SummarizingConversationManager
from elsai.core.checkpoint import from_checkpoint, to_checkpoint
from elsai.core.data.messages import text_of
from elsai.core.evolve import fold
from elsai.errors import ConfigError, ContextOverflowError, NoInvocationError, OutputError
from elsai.evals import Case, Contains, backtest, bisect, evaluate
from elsai.replay import diff, read_log, replay
from elsai.replay._export import export_lines
from elsai.stores import MemoryStore
from elsai.subscribers import DurableSubscriber
from elsai.testing import ScriptedModel, tool_call
from elsai.tools import Skills
from elsai.viewer._layout import Layout
from tests.conversations.support import Till, refund, refunds_forty, regenerate, texts
from tests.delivery.support import Receiver
from tests.evals.agents import last_text, ruled
from tests.subscribers.test_otel import telemetry
from tests.support import (
    ROOT,
    OwnStore,
    approve,
    assert_the_log_agrees,
    chat,
    of_type,
    offered,
    reply,
    results,
    scripted,
)
from tests.waiting.support import DAY, assert_sound, work

GOLDEN = ROOT / "specs" / "logs" / "v1" / "rewound.jsonl"


# What the model is sent


def test_what_a_trim_or_a_summary_has_cut_since_comes_back():
    manager = SummarizingConversationManager(preserve_recent_messages=2)
    script = [ContextOverflowError, "The story so far.", "A", "B"]
    agent, model = scripted(*script, messages=chat(6), conversation_manager=manager)
    agent("one")
    assert "The story so far." in str(agent.messages)
    agent.rewind()
    assert agent.messages == chat(6)
    agent("two")
    assert_the_log_agrees(agent, model)


def test_keep_first_keeps_the_prompt_behind_a_note_and_the_note_goes_with_its_prompt():
    for keep_first, kept in ((1, ["[Note from the", "first", "fourth"]), (0, ["fourth"])):
        manager = SlidingWindowConversationManager(2, keep_first=keep_first)
        agent, model = scripted(refund(40), *"ABCDE", tools=[Till().tool], conversation_manager=manager)
        agent("go")
        agent.rewind()
        for prompt in ("first", "second", "third", "fourth"):
            agent(prompt)
        sent = [message["content"][0]["text"][:14] for message in model.requests[-1].messages]
        assert sent == kept
        assert_sound(agent)


def test_the_member_that_was_answering_answers_again():
    billing, _ = scripted("Billing.", name="billing")
    agent, _ = scripted(
        "Hello.", tool_call("transfer_to_billing"), "Front.", name="front", handoffs=[billing]
    )
    agent("one")
    agent("two")
    assert agent.active == "billing"
    agent.rewind()
    assert (agent.active, str(agent("three"))) == ("front", "Front.")
    assert_sound(agent)


def test_a_stateful_model_is_sent_the_whole_history_again():
    class Stateful(ScriptedModel):
        stateful = True

    model = Stateful([reply(text, cursor=text) for text in "ABC"])
    agent = Agent(model)
    agent("one")
    agent("two")
    agent.rewind()
    agent("three")
    assert [request.cursor for request in model.requests] == [None, "A", None]


def test_found_tools_and_skills_are_as_they_were():
    finds = [tool_call("search_tools", query="refund"), tool_call("read_skill", name="audit")]
    tools = [Till(defer=True).tool, Skills(ROOT / "specs" / "agents" / "skills")]
    window = SlidingWindowConversationManager(2)
    agent, model = scripted("A", finds, "B", "C", "D", "E", tools=tools, conversation_manager=window)
    for prompt in ("one", "two", "three"):
        agent(prompt)
    with_them = model.requests[-1]
    agent.rewind()
    agent("three")
    assert (model.requests[-1].system_prompt, model.requests[-1].messages) == (
        with_them.system_prompt,
        with_them.messages,
    )
    assert "refund" in offered(model.requests[-1])
    agent.rewind(before=2)
    agent("two")
    assert model.requests[-1].system_prompt == model.requests[0].system_prompt != with_them.system_prompt
    assert "refund" not in offered(model.requests[-1])
    assert_the_log_agrees(agent, model)


def test_read_result_refuses_only_what_was_rewound():
    def read(index):
        return lambda _: tool_call("read_result", seq=of_type(agent, h.AfterToolCallEvent)[index].seq)

    long = tool(lambda: "word " * 500, name="long", description="Say much.", read_only=True)
    script = [tool_call("long"), "A", tool_call("long"), "B", read(0), read(1), "C"]
    agent, _ = scripted(*script, tools=[long], config=AgentConfig(max_result_chars=400))
    agent("one")
    agent("two")
    agent.rewind()
    agent("three")
    assert [status for status, _ in results(agent)] == ["success", "success", "error"]


def test_typed_output_and_limits_begin_afresh_and_what_was_spent_stays():
    agent, _ = scripted(refund(40), "1", "two", "2", tools=[Till().tool], output_type=int)
    assert agent("go").output == 1
    agent.rewind()
    with pytest.raises(OutputError):
        agent.resume().output  # noqa: B018
    assert (agent("go", limits={"turns": 2}).output, agent.metrics.turns) == (2, 4)
    assert_sound(agent)


def test_a_checkpoint_has_all_that_a_rewind_leaves():
    log = read_log(GOLDEN)
    for count in range(of_type(log, h.RewoundEvent)[0].seq, len(log) + 1):
        state = fold(log[:count])
        restored = from_checkpoint(to_checkpoint(state))
        for name in ("messages", "user_state", "shown", "queue", "discarded", "recorded", "rewind_note"):
            assert getattr(restored, name) == getattr(state, name)


def test_submitting_reads_nothing_and_the_worker_reads_the_log_once():
    class Counting(OwnStore):
        events_read = 0

        def read(self, *arguments, **options):
            for event in super().read(*arguments, **options):
                self.events_read += 1
                yield event

    store = Counting(MemoryStore())
    agent = ruled(lambda _: "Yes.", name="clerk", store=store)
    for _ in range(20):
        agent("Well?")
    events = len(agent.log)
    agent.labels  # noqa: B018  (as a server has, which has checked whose log it is)
    store.events_read = 0
    regenerate(agent)
    assert store.events_read == 0
    work(agent)
    assert store.events_read < 2.2 * events  # the other time is to open it


# Waits, signals, deliveries and workers


def test_a_wait_ends_and_no_signal_reaches_the_next_invocation():
    def wait(name: str) -> Wait:
        return Wait(signal=name, until=DAY)

    script = [tool_call("wait", name="first"), [tool_call("wait", name=name) for name in ("held", "late")]]
    agent, _ = scripted(*script, tools=[wait], name="clerk")
    agent("go")
    agent.signal("held")
    agent.resume()
    agent.signal("late")
    agent.rewind()
    work(agent)
    assert agent.store.due_logs(["clerk"], 9) == []
    with pytest.raises(NoInvocationError):
        agent.signal("first")
    assert [each.signal for each in agent("go").waits] == ["held", "late"]
    assert_sound(agent)


def test_prompts_that_are_due_are_dropped_and_later_ones_stay():
    agent, _ = scripted("A", name="clerk")
    agent("one")
    due = agent.submit("two")
    agent.submit("later", idempotency_key="later", due=DAY)
    agent.rewind()
    with pytest.raises(ConfigError, match="cancelled"):
        due.result()
    assert agent.withdraw("later")


def test_a_cancel_drops_a_rewind_whose_prompt_has_not_begun():
    agent, _ = scripted("A", name="clerk")
    agent("one")
    regenerate(agent)
    agent.cancel()
    work(agent)
    assert texts(agent.session(agent.session_id)) == ["one", "A"]


def test_the_rewind_is_delivered_and_nothing_again():
    receiver = Receiver()
    agent, _ = scripted("A", "B", name="clerk", subscribers=[DurableSubscriber("crm", receiver)])
    agent("one")
    agent.rewind()
    assert receiver.events == list(agent.log)
    agent("two")
    Agent(store=agent.store, session_id=agent.session_id).rewind()
    work(agent)
    assert receiver.events == list(agent.log)


def test_a_submissions_result_is_how_its_own_invocation_ended():
    agent, _ = scripted("A", "B", name="clerk")
    sent = [agent.submit("one"), agent.submit("two")]
    work(agent)
    agent.rewind()
    agent.rewind()
    assert [(str(each.result()), each.result().stop_reason) for each in sent] == [
        ("A", "end_turn"),
        ("B", "end_turn"),
    ]


def test_a_watcher_waits_for_the_prompt_of_a_submitted_rewind():
    agent, _ = scripted("A", "B", name="clerk")
    agent("one")
    regenerate(agent)

    async def watch():
        items = aiter(agent.watch())
        first = asyncio.ensure_future(anext(items))
        done, _ = await asyncio.wait([first], timeout=0.05)
        assert not done
        await asyncio.to_thread(work, agent)
        return [await first, *[item async for item in items]][-1]["result"]

    assert str(asyncio.run(watch())) == "B"


def test_listings_know_of_it_and_still_count_what_was_spent(any_store):
    agent, _ = scripted("A", "B", store=any_store)
    agent("one")
    agent.feedback(0.5)
    agent("two")
    agent.feedback(0.25)
    agent.rewind()
    [info] = any_store.find(status="rewound")
    assert (info.turns, info.rewinds, info.score) == (2, 1, 0.25)
    assert any_store.info(agent.fork().session_id).score is None


def test_telemetry_has_a_span_for_it_and_says_which_call_did_not_run():
    subscriber, spans, _ = telemetry()
    agent = ruled(refunds_forty, tools=[Till().tool], subscribers=[subscriber])
    agent("go")
    agent.rewind()
    agent("go")
    assert [span.attributes["elsai.rewind.before"] for span in spans() if span.name == "rewind"] == [1]
    assert ["recorded" in span.attributes.values() for span in spans() if "refund" in span.name] == [
        False,
        True,
    ]


# Reading the log


def conversation(*prompts):
    """None stands for a rewind. The model repeats the prompt."""
    agent = ruled(last_text)
    for prompt in prompts:
        agent.rewind() if prompt is None else agent(prompt)
    return agent


def test_diff_compares_conversations_as_they_stand():
    edited = conversation("a", "wrong", None, "b").log
    assert diff(edited, conversation("a", "b").log) == []
    assert diff(conversation("wrong", None, "a").log, conversation("a").log) == []
    assert diff(edited, conversation("a", "wrong").log)


def test_a_case_a_script_and_a_backtest_have_only_what_stands():
    log = conversation("a", "wrong", "worse", None, None, "b").log
    assert Case.from_log(log).prompt == ["a", "b"]
    assert ScriptedModel.from_log(log).remaining == 2
    today = ruled(lambda request: last_text(request).replace("wrong", "right"))
    assert backtest(today, [log]).changed == ()
    with pytest.raises(ConfigError, match="no prompt"):
        Case.from_log(conversation("a", None).log)


def test_a_trial_gets_the_results_and_approvals_that_the_standing_answer_rests_on():
    till = Till(approval=True)
    stock = iter(["Old.", "New."])
    look = tool(lambda: next(stock), name="look", description="Look.", read_only=True)

    def rule(request):
        return "Done." if "toolResult" in str(request.messages) else [tool_call("look"), refund(40)]

    agent = ruled(rule, tools=[till.tool, look])
    agent("go")
    approve(agent)
    agent.rewind()
    agent("go")
    seen = []
    report = evaluate(
        agent, [Case.from_log(agent.log)], [lambda trial: not seen.extend(results(trial))], trials=1
    )
    assert (report.score, seen, till.refunds) == (1, [("success", "New."), ("success", "Refund 1.")], [40])


def test_bisect_neither_blames_nor_plays_nor_grades_what_was_rewound():
    is_recording = True
    agent = ruled(lambda request: "Wrong." if is_recording and last_text(request) != "a" else "Right.")
    agent("a")
    agent("b")
    agent.rewind()
    assert "rewound" in bisect(agent, agent.log, Contains("Right.")).reason
    agent("c")
    is_recording = False
    found = bisect(agent, agent.log, lambda trial: len(trial.messages) == 4 and str(trial.result) == "Right.")
    assert found.seq == of_type(agent.log, h.BeforeModelCallEvent)[-1].seq


@pytest.mark.parametrize("pattern", ["kettle|gold|40|rder", "."])
def test_a_redacted_rewind_has_no_match_nor_a_key_to_guess_by_and_still_replays(pattern):
    log = read_log(GOLDEN)
    redacted = [h.Event.from_dict(json.loads(line)) for line in export_lines(log, [re.compile(pattern)])]
    assert len(replay(redacted).messages) == len(replay(log).messages)
    [before], [after] = of_type(log, h.RewoundEvent), of_type(redacted, h.RewoundEvent)
    carried = (after.messages, after.state, after.shown.kept, after.note, after.queued[0].message)
    assert not re.search(
        "kettle|gold|40|rder",
        str([carried, [(call.input, call.changes, call.result["content"]) for call in after.recorded]]),
    )
    assert {key for call in before.recorded for key in call.keys}.isdisjoint(
        key for call in after.recorded for key in call.keys
    )


@pytest.mark.parametrize(
    ("body", "pattern"),
    [("x" * 460 + " sk-" + "7" * 40, r"sk-\d{40}"), ("PIN  7777", r"PIN  \d{4}")],
    ids=["at the limit", "with two spaces"],
)
def test_no_part_of_a_secret_is_left_in_a_redacted_note(body, pattern):
    def mail(body: str, to: str) -> str:
        return "Sent."

    agent = Agent(ScriptedModel([tool_call("mail", body=body, to="ada"), "Done.", "Fine."]), tools=[mail])
    agent("Write to Ada.")
    agent.rewind()
    agent("Again.")
    lines = export_lines(agent.log, [re.compile(pattern)])
    note = text_of(replay([h.Event.from_dict(json.loads(line)) for line in lines]).messages[0])
    assert "7777" not in note
    assert "ada" in note


def test_the_viewer_has_the_conversation_and_the_state_of_every_moment():
    agent = ruled(
        refunds_forty, tools=[Till().tool], conversation_manager=SlidingWindowConversationManager(5)
    )
    agent.state.set("gone", 1)
    for prompt in "abc":
        agent(prompt)
    agent.state.delete("gone")
    agent.rewind()
    agent("d")
    agent.rewind(before=2)
    log = agent.log
    layout = Layout()
    layout.extend(log)
    page = layout.lists()
    for seq in range(1, len(log) + 1):
        messages, values = (
            [entry for entry in page[part] if entry["from"] <= seq < entry.get("to", seq + 1)]
            for part in ("messages", "values")
        )
        then = replay(log, seq)
        assert [entry["message"] for entry in messages] == then.messages
        assert {entry["key"]: entry["value"] for entry in values} == then.state
    assert page["rewound"] == list(range(log[-1].since, log[-1].seq))
