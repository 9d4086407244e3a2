"""Stores full of all kinds of logs, and what a plain fold of each says that searches should give."""

import itertools
import random
from collections import Counter
from contextlib import suppress
from datetime import timedelta

import pytest

from elsai import Agent, tool
from elsai import hooks as h
from elsai.agent import AgentConfig, Price
from elsai.core.events import Phase
from elsai.core.evolve import fold
from elsai.errors import ElsaiError, ModelError, ModelThrottledError
from elsai.replay import replay
from elsai.stores._query.catalog import no_progress
from elsai.stores._query.filter import LogFilter
from elsai.stores._query.report import RunReport
from elsai.stores._query.runs import RunSearch
from elsai.testing import ScriptedModel, tool_call
from tests.support import ADD, NO_WAIT, add, of_type

FILTERS = [
    {},
    {"children": True},
    {"labels": {"user": "u1"}},
    {"labels": {"user": "u2", "tenant": "t0"}, "children": True},
    {"labels": {"rating": "bad"}},
    {"agent": "sales"},
    {"agent": "helper", "children": True},
    *({"status": status} for status in ("end_turn", "error", "paused", "abandoned", "idle", "cancelled")),
    {"tool": "refund"},
    {"tool": "pay", "children": True},
    {"tool": "add", "errors": True, "labels": {"tenant": "t1"}},
    {"errors": False},
]


RUN_FILTERS = [
    {},
    {"forks": True},
    {"children": True},
    {"children": True, "forks": True, "agent": "helper"},
    {"labels": {"tenant": "t1"}, "status": "error"},
    {"labels": {"rating": "bad"}, "forks": True},
    *({"status": status, "forks": True} for status in ("end_turn", "paused", "abandoned", "cancelled")),
    {"agent": "sales", "tool": "refund"},
    {"errors": True},
    {"errors": False},
    {"max_score": 0},
    {"max_score": 0.5, "forks": True},
]


def fill(store, seed, count):
    """Add conversations that end in every way, with sub-agents, forks, later labels and later turns."""
    chance = random.Random(seed)
    agents = []
    for number in range(count):
        labels = {"user": f"u{chance.randrange(4)}", "tenant": f"t{chance.randrange(2)}"}
        agents.append(_agent(chance, store, f"{seed}-{number}", labels))
        for agent in (agents[-1], chance.choice(agents)):
            with suppress(ElsaiError):
                _act(chance, agent, agents)


def _agent(chance, store, session_id, labels):
    def replies(*more):
        choices = [
            "Done.",
            "Done.",
            "Rude.",
            ADD,
            tool_call("add", a="x"),
            ModelThrottledError("Wait."),
            *more,
        ]
        return ScriptedModel(chance.choices(choices, k=200))

    def no_rudeness(event: h.AfterModelCallEvent):
        return h.Retry("Be polite.") if "Rude" in str(event.message) else None

    prices = chance.choice([{}, {"scripted": Price(input=1000, output=3000)}])
    config = AgentConfig(retry_strategy=NO_WAIT, prices=prices)
    helper = Agent(replies(), tools=[add], name="helper", config=config)
    return Agent(
        replies(
            [tool_call("helper", prompt="Help.")] * 2, tool_call("refund", a=1, b=1), ModelError("Down.")
        ),
        tools=[add, tool(add, name="refund", approval=True), helper.as_tool()],
        hooks=[no_rudeness],
        name=chance.choice(["sales", "support", None]),
        config=config,
        store=store,
        session_id=session_id,
        labels=labels,
    )


def _act(chance, agent, agents):
    roll = chance.random()
    if agent.log and agent.log[-1].invocation and chance.random() < 0.4:
        invocation = chance.randint(1, agent.log[-1].invocation)
        agent.feedback(chance.choice([0, 0.5, 1, None]), invocation=invocation, name=chance.choice("ab"))
    if roll < 0.1:
        agent.label(rating=chance.choice(["good", "bad", None]))
    elif roll < 0.25 and agent.log:
        agents.append(agent.fork(chance.randint(1, len(agent.log))))
    elif agent.interrupts and roll < 0.4:
        agent.cancel()
    elif agent.phase is not Phase.DONE:
        agent.resume({asked.id: roll < 0.8 for asked in agent.interrupts})
    elif roll > 0.9 and agent.log:
        agent.rewind()
    elif roll > 0.8 and agent.log:
        agent.resume(retry=True)
    else:
        agent("Go.")


def folded(store):
    """Give what is true of each log, newest first, from its replay. Nothing here uses the summaries."""
    facts = []
    for info in store.logs():
        log = list(store.read(info.session_id))
        openings = of_type(log, h.BeforeInvocationEvent)
        forks = of_type(log, h.ForkedEvent)
        results = of_type(log, h.AfterToolCallEvent)
        metrics = replay(log).metrics
        failures = [event for event in log if getattr(event, "error", None) and event not in results]
        bookkeeping = (h.LabelledEvent, h.FeedbackEvent, h.StateChangedEvent, h.ResumedEvent)
        conversation = [event for event in log if not isinstance(event, bookkeeping)]
        listed = {
            "session_id": info.session_id,
            "seq": len(log),
            "status": info.status,
            "updated": log[-1].time,
            "labels": dict(fold(log).labels),
            "agent": openings[-1].agent_name if openings else None,
            "parent": openings[0].parent.session_id if openings and openings[0].parent else None,
            "source": forks[-1].source if forks else None,
            "created": forks[-1].time if forks else log[0].time,
            "last_active": conversation[-1].time if conversation else log[0].time,
            "turns": metrics.turns,
            "tokens": metrics.accumulated_usage["totalTokens"],
            "cost": None if metrics.cost is None else pytest.approx(metrics.cost),
            "errors": len(failures) + sum(event.result["status"] == "error" for event in results),
        }
        tools = {event.tool_use["name"] for event in (*results, *of_type(log, h.BeforeToolCallEvent))}
        facts.append((listed, tools, log[forks[-1].seq - 1 :] if forks else log))
    return sorted(facts, key=lambda each: (each[0]["created"], each[0]["session_id"]), reverse=True)


def _passes(listed, tools, wanted):
    return (
        (wanted.get("children") or listed["parent"] is None)
        and wanted.get("labels", {}).items() <= listed["labels"].items()
        and all(wanted.get(key, listed[key]) == listed[key] for key in ("agent", "status"))
        and ("tool" not in wanted or wanted["tool"] in tools)
        and ("errors" not in wanted or wanted["errors"] == bool(listed["errors"]))
    )


def assert_searches_equal_the_fold(store):
    facts = folded(store)
    for wanted in FILTERS:
        expected = [listed for listed, tools, _ in facts if _passes(listed, tools, wanted)]
        found = store.find(**wanted)
        assert [{key: getattr(info, key) for key in facts[0][0]} for info in found] == expected, wanted
        assert store.find(**wanted, limit=3, cursor=found[0] if found else None) == found[1:4]
    _assert_statistics(store, facts)
    _assert_runs(store, facts)
    assert_reports_equal_the_runs(store)


def _runs_in(facts):
    """Give what is true of each run, from its own events and those of the logs that they name."""
    by_name = {listed["session_id"]: (listed, events) for listed, _, events in facts}

    def model_calls(name, events):
        calls = of_type(events, h.AfterModelCallEvent)
        keys = tuple(event.idempotency_key for event in of_type(events, h.ToolStartedEvent))
        for child, (listed, its_events) in by_name.items():
            is_a_copy = listed["source"] and isinstance(events[0], h.ForkedEvent)
            if listed["parent"] == name and (is_a_copy or child.startswith(keys)):
                calls += model_calls(child, its_events)
        return [call for call in calls if call.model_id is not None or call.usage]

    runs = []
    for name, (listed, own) in by_name.items():
        for start, first in enumerate(own):
            is_cut_in_two = isinstance(first, h.ForkedEvent) and first.phase is not Phase.DONE
            if not (is_cut_in_two or isinstance(first, h.BeforeInvocationEvent)):
                continue
            ending = next(iter(of_type(own[start:], h.AfterInvocationEvent)), None)
            events = [event for event in own[start:] if ending is None or event.seq <= ending.seq]
            calls = model_calls(name, events)
            costs = [call.cost for call in calls]
            scores = {e.name: e.score for e in of_type(own, h.FeedbackEvent) if e.about == first.invocation}
            results = of_type(events, h.AfterToolCallEvent)
            info = {
                "session_id": name,
                "invocation": first.invocation,
                "agent": listed["agent"],
                "status": listed["status"] if ending is None else ending.stop_reason,
                "started": first.time,
                "tokens": sum(call.usage.get("totalTokens", 0) for call in calls),
                "cost": None if None in costs else pytest.approx(sum(costs)),
                "labels": listed["labels"],
                "score": min((score for score in scores.values() if score is not None), default=None),
            }
            tools = {event.tool_use["name"] for event in (*results, *of_type(events, h.BeforeToolCallEvent))}
            has_errors = any(getattr(event, "error", None) for event in events) or any(
                event.result["status"] == "error" for event in results
            )
            family = [listed, by_name[listed["parent"]][0]] if listed["parent"] else [listed]
            is_in_a_fork = any(each["source"] for each in family)
            runs.append(
                (info, {"parent": listed["parent"], "errors": has_errors, "fork": is_in_a_fork}, tools)
            )
    return sorted(runs, key=lambda run: (run[0]["started"], run[0]["session_id"]), reverse=True)


def _assert_runs(store, facts):
    runs = _runs_in(facts)
    middle = runs[len(runs) // 2][0]["started"] if runs else None
    for wanted in [*RUN_FILTERS, *([{"since": middle}, {"before": middle}] if runs else [])]:
        expected = [
            info
            for info, more, tools in runs
            if _passes(info | more, tools, wanted)
            and (wanted.get("forks") or not more["fork"])
            and (
                "max_score" not in wanted
                or (info["score"] is not None and info["score"] <= wanted["max_score"])
            )
            and ("since" not in wanted or info["started"] >= middle)
            and ("before" not in wanted or info["started"] < middle)
        ]
        found = store.runs(**wanted)
        assert [{key: getattr(run, key) for key in runs[0][0]} for run in found] == expected, wanted
        assert store.runs(**wanted, limit=3, cursor=found[0] if found else None) == found[1:4]
        if not wanted.get("children"):
            total = store.stats(**wanted).total
            assert (total.runs, total.tokens) == (len(found), sum(run.tokens for run in found))


def assert_reports_equal_the_runs(store):
    """A report adds up most runs in SQL, and must agree with `runs`, which reads each."""
    starts = [run.started for run in store.runs()]
    periods = [{"since": starts[len(starts) // 2]}, {"before": starts[len(starts) // 2]}] if starts else []
    sorts = itertools.cycle(itertools.product(["cost", "score", "started", "tokens", "turns"], [True, False]))
    for wanted, (key, descending) in zip([*RUN_FILTERS, *periods], sorts, strict=False):
        runs = store.runs(**wanted)
        report = RunReport.of(RunSearch(store, LogFilter(**wanted), no_progress))
        if not runs:
            assert report.span() is None
            continue
        first, middle, last = runs[-1].started, runs[len(runs) // 2].started, runs[0].started
        assert report.span() == (first, last)
        early, late = report.over_time([first, middle, last + timedelta(seconds=1)])
        _assert_figures(early, [run for run in runs if run.started < middle])
        _assert_figures(late, [run for run in runs if run.started >= middle])
        for label in (None, "rating"):
            names = [(run.agent if label is None else run.labels.get(label)) or "" for run in runs]
            groups = report.by_group(label)
            assert set(groups) == set(names)
            for group, figures in groups.items():
                _assert_figures(
                    figures, [run for run, name in zip(runs, names, strict=True) if name == group]
                )

        pages = (
            report.page(key, descending=descending, skip=skip, count=20) for skip in range(0, len(runs), 20)
        )
        paged = [found.info() for page in pages for found in page]
        assert Counter(paged) == Counter(runs), wanted
        values = [getattr(run, key) for run in paged]
        known = [value for value in values if value is not None]
        assert known == sorted(known, reverse=descending)
        assert key != "score" or values[: len(known)] == known


def _assert_figures(figures, runs):
    scores = [run.score for run in runs if run.score is not None]
    statuses = Counter(run.status for run in runs)
    assert (figures.runs, figures.done, figures.failed) == (
        len(runs),
        statuses["end_turn"],
        statuses["error"],
    )
    assert (figures.tokens, figures.scored) == (sum(run.tokens for run in runs), len(scores))
    ended = [run.seconds for run in runs if run.status not in ("running", "paused", "abandoned")]
    assert (figures.ended, figures.seconds) == (len(ended), pytest.approx(sum(ended), abs=1e-3))
    assert figures.score == pytest.approx(sum(scores))
    assert figures.unpriced == sum(run.cost is None for run in runs)
    assert figures.unpriced or figures.cost == pytest.approx(sum(run.cost for run in runs))


def _assert_statistics(store, facts):
    def rows(by, key):
        return Counter({row.key or "": getattr(row, key) for row in store.stats(by=by, forks=True).rows})

    tokens, dollars, runs, failed, calls, failed_calls = (Counter() for _ in range(6))
    for listed, _, own_events in facts:
        user = listed["labels"].get("user", "")
        for event in own_events:
            match event:
                case h.AfterModelCallEvent():
                    tokens[user] += event.usage.get("totalTokens", 0)
                    dollars[user] += event.cost or 0
                case h.BeforeInvocationEvent() | h.ForkedEvent() if listed["parent"] is None:
                    runs[user] += not (isinstance(event, h.ForkedEvent) and event.phase is Phase.DONE)
                case h.AfterInvocationEvent() if listed["parent"] is None:
                    failed[user] += event.stop_reason == "error"
                case h.AfterToolCallEvent():
                    calls[event.tool_use["name"]] += 1
                    failed_calls[event.tool_use["name"]] += event.result["status"] == "error"

    assert (rows("label:user", "tokens"), rows("label:user", "runs")) == (tokens, runs)
    assert rows("label:user", "failures") == failed
    assert (rows("tool", "runs"), rows("tool", "failures")) == (calls, failed_calls)
    for by in ("agent", "model", "day", "label:tenant"):
        assert rows(by, "tokens").total() == tokens.total()
        assert rows(by, "known_cost").total() == pytest.approx(dollars.total())
