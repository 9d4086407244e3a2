"""Scores for invocations, and labels that are removed."""

import asyncio
from datetime import UTC, datetime

import pytest

from elsai import Agent
from elsai import hooks as h
from elsai.errors import ConfigError
from elsai.replay import diff, verify
from elsai.stores import SQLiteStore
from elsai.subscribers import DurableSubscriber
from elsai.testing import ScriptedModel, tool_call
from tests.delivery.support import Receiver
from tests.support import elsai_here, of_type


def scores(agent):
    return [(each.about, each.name, each.score, each.comment) for each in agent.scores]


def talker(prompts=2, **options):
    agent = Agent(ScriptedModel(["Yes."] * 9), **options)
    for _ in range(prompts):
        agent("Well?")
    return agent


def test_the_latest_of_each_name_counts_and_none_takes_it_back():
    agent = talker()
    agent.feedback(1)
    agent.feedback(0, comment="Wrong order.")
    agent.feedback(0.5, invocation=1, name="tone")
    asyncio.run(agent.feedback_async(True, invocation=1))
    assert scores(agent) == [(1, "tone", 0.5, None), (1, "user", 1.0, None), (2, "user", 0, "Wrong order.")]
    agent.feedback(None, invocation=1)
    assert scores(agent) == [(1, "tone", 0.5, None), (2, "user", 0, "Wrong order.")]
    assert len(of_type(agent.log, h.FeedbackEvent)) == 5
    assert verify(agent.log, talker(0)).ok and not diff(agent.log, talker().log)


def test_feedback_survives_a_rewind_and_a_fork_has_none():
    agent = talker()
    agent.feedback(0)
    agent.rewind()
    agent.feedback(1)
    assert scores(agent) == [(1, "user", 1, None), (2, "user", 0, None)]
    with pytest.raises(ConfigError, match=r"Invocation 2 .* was rewound"):
        agent.feedback(1, invocation=2)
    fork = agent.fork()
    assert scores(fork) == []
    fork.feedback(0.5)
    assert scores(fork) == [(1, "user", 0.5, None)]
    agent.rewind()
    with pytest.raises(ConfigError, match="no invocation to give feedback on"):
        agent.feedback(1)


@pytest.mark.parametrize(
    ("score", "options", "cause"),
    [
        *((bad, {}, "from 0 to 1") for bad in (-0.1, 5, "1", float("nan"))),
        *((1, {"invocation": bad}, "no invocation") for bad in (0, 3)),
        *((1, {"invocation": bad}, "as an int") for bad in ("1", True)),
        *((1, {"name": bad}, "name is 1 to 128") for bad in ("", "a\n", "a" * 129, None)),
        (1, {"comment": "a" * 10_001}, "up to 10,000"),
        (None, {"comment": "Why?"}, "needs a score"),
    ],
)
def test_bad_feedback_is_refused_with_its_cause(score, options, cause):
    agent = talker()
    with pytest.raises(ConfigError, match=cause):
        agent.feedback(score, **options)
    assert agent.scores == ()


def test_feedback_begins_no_log():
    with pytest.raises(ConfigError, match="There is no log"):
        Agent(session_id="mistyped").feedback(1)


def test_feedback_during_a_run_counts_at_once_and_is_logged_by_that_run(tmp_path):
    def rate() -> str:
        with SQLiteStore(tmp_path / "log.db") as store:
            other = Agent(store=store, session_id="s")
            other.feedback(0.25, comment="Slow \ud800.")
            return str([each.score for each in other.scores])

    model = ScriptedModel([tool_call("rate"), "Done."])
    agent = Agent(model, tools=[rate], store=tmp_path / "log.db", session_id="s")
    agent("Go.")
    assert "[0.25]" in str(agent.messages) and "Slow" not in str(model.requests)
    assert agent.scores == tuple(of_type(agent.log, h.FeedbackEvent))


def test_what_waits_is_listed_moved_and_redacted_and_keeps_no_log_young(folder):
    agent = talker(store="a.db", session_id="s")
    agent.label(topic="tax")
    agent.feedback(1, comment="Hush.", name="Hush", invocation=1)
    agent.rewind()
    agent("Well?")
    store, idle_since = agent.store, datetime.now(UTC)
    agent.feedback(1, invocation=1)
    claim = store.claim("s", bool)
    agent.feedback(0, comment="Say Hush.")
    agent.label(topic=None)
    store.release(claim)

    assert [info.labels for info in store.find(before=idle_since, text="say hush")] == [{}]
    assert store.find(labels={"topic": "tax"}) == []
    shown = elsai_here("show", "s", "--store", "a.db").stdout
    assert "Hush gives 1 to invocation 1: Hush." in shown
    assert "user gives 0 to invocation 3: Say Hush." in shown and "no topic" in shown

    elsai_here("export", "s", "--store", "a.db", "--redact", "Hush", "-o", "s.jsonl")
    assert "Hush" not in (folder / "s.jsonl").read_text()
    elsai_here("import", "s.jsonl", "--store", "b.db")
    moved = Agent(store="b.db", session_id="s")
    assert moved.labels == {}
    assert [(each.about, each.score, each.comment) for each in moved.scores] == [
        (1, 1, "[redacted]."),
        (1, 1, None),
        (3, 0, "Say [redacted]."),
    ]


def test_none_removes_a_label_that_may_change(tmp_path):
    agent = talker(1, store=tmp_path / "log.db", labels={"tenant": "acme"})
    agent.label(topic="tax", rating="bad")
    assert len(agent.store.find(labels={"topic": "tax"})) == 1
    agent.label(topic=None, rating="good", unknown=None)
    assert agent.labels == agent.store.info(agent.session_id).labels == {"tenant": "acme", "rating": "good"}
    assert agent.store.find(labels={"topic": "tax"}) == []
    with pytest.raises(ConfigError, match="never changes"):
        agent.label(tenant=None)


def test_a_durable_subscriber_gets_feedback_and_no_label_that_was_removed():
    crm = Receiver()
    agent = talker(1, name="desk", subscribers=[DurableSubscriber("crm", crm, event_type=h.FeedbackEvent)])
    agent.label(topic="tax", rating="bad")
    agent.label(topic=None)
    agent.feedback(0)
    assert ([each.score for each in crm.events], crm.contexts[0].labels) == ([0], {"rating": "bad"})


def test_a_removed_label_makes_room_for_another():
    agent = talker(1)
    agent.label(**{f"k{number}": "" for number in range(64)})
    agent.label(k0=None, last="")
    assert (len(agent.labels), "last" in agent.labels) == (64, True)


def test_a_scores_name_cannot_be_blank():
    agent = Agent(ScriptedModel(["Done."]))
    agent("Go.")
    with pytest.raises(ConfigError, match="blank"):
        agent.feedback(1, name="  ")
