"""Budgets, which hold across sessions and processes, and the ledger behind them."""

import asyncio
import math
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
import time_machine
from starlette.testclient import TestClient

from elsai import Agent, Flow, Schedule, Worker
from elsai import hooks as h
from elsai.agent import AgentConfig, Budget, Price
from elsai.agent.conversation_manager import SummarizingConversationManager
from elsai.errors import ConfigError, StoreError
from elsai.evals import Case, evaluate
from elsai.replay import read_log, verify
from elsai.runtime import copy_log
from elsai.server import create_app
from elsai.spec import load_agent
from elsai.stores import MemoryStore, SQLiteStore
from elsai.testing import ScriptedModel, tool_call
from tests.simulation import FaultyStore
from tests.support import ADD, OwnStore, add, chat, of_type

PRICES = {"scripted": Price(input=10_000, output=0)}  # a dime for the ten tokens that a scripted call reads
ACME = {"tenant": "acme"}


def config_with(*budgets):
    return AgentConfig(prices=PRICES, budgets=list(budgets))


def budgeted(*budgets, replies=("Done.",) * 99, model=None, tools=(add,), name="clerk", **options):
    model = model or ScriptedModel(list(replies))
    return Agent(model, name=name, tools=list(tools), config=config_with(*budgets), **options)


def per_tenant(cost, **options):
    return Budget(cost, per="tenant", **options)


def ask(agent, tenant="acme"):
    return agent.session(labels={"tenant": tenant})("Go.").stop_reason


class Slow:
    """A model whose calls overlap, and cost a dime each."""

    model_id = "scripted"

    def __init__(self):
        self.in_flight = []
        self.most_at_once = 0

    async def stream(self, request):
        self.in_flight.append(request)
        self.most_at_once = max(self.most_at_once, len(self.in_flight))
        await asyncio.sleep(0.02)
        self.in_flight.pop()
        async for item in ScriptedModel(["Done."], usage={"inputTokens": 100_000}).stream(request):
            yield item


def slow_agent(cost, **options):
    config = AgentConfig(prices={"scripted": Price(input=1, output=0)}, budgets=[per_tenant(cost)])
    model = Slow()
    return Agent(model, name="clerk", config=config, **options), model


def test_a_budget_holds_across_sessions_for_each_tenant_alone(any_store):
    agent = budgeted(per_tenant(0.3), store=any_store)
    assert [ask(agent) for _ in range(4)] == ["end_turn"] * 3 + ["limit_budget"]
    assert ask(agent, "globex") == "end_turn"
    assert any_store.spending(per="tenant") == {"acme": 0.3, "globex": 0.1}
    assert asyncio.run(any_store.spending_async(per="region")) == {}


def test_a_run_that_spends_the_budget_ends_verifies_and_goes_on_next_month():
    with time_machine.travel(datetime(2030, 1, 31, 23, 59, tzinfo=UTC)) as clock:
        session = budgeted(per_tenant(0.2), replies=[ADD, ADD, "Done."]).session(labels=ACME)
        result = session("Go.")
        assert (result.stop_reason, result.metrics.cost) == ("limit_budget", 0.2)
        assert session.resume(retry=True).stop_reason == "limit_budget"
        clock.shift(timedelta(minutes=1))
        assert str(session.resume(retry=True)) == "Done."
    assert verify(session.log, session).ok
    february = datetime(2030, 2, 1, tzinfo=UTC)
    assert session.store.spending(per="tenant", before=february) == {"acme": 0.2}
    assert session.store.spending(per="tenant", since=february) == {"acme": 0.1}


@pytest.mark.parametrize(
    ("period", "timezone", "start", "end"),
    [
        ("day", "Asia/Kathmandu", "2030-03-04T18:15Z", "2030-03-05T18:15Z"),
        ("day", "Europe/Berlin", "2030-03-30T23:00Z", "2030-03-31T22:00Z"),
        ("day", "America/Havana", "2030-03-10T05:00Z", "2030-03-11T04:00Z"),  # which has no midnight
        ("month", "Europe/Berlin", "2030-09-30T22:00Z", "2030-10-31T23:00Z"),
        ("month", "UTC", "2030-02-01T00:00Z", "2030-03-01T00:00Z"),
    ],
)
def test_a_period_is_that_of_the_calendar_in_its_time_zone(period, timezone, start, end):
    agent = budgeted(per_tenant(0.1, period=period, timezone=timezone))
    start, end, second = datetime.fromisoformat(start), datetime.fromisoformat(end), timedelta(seconds=1)
    outcomes = []
    for moment in (start - second, start, end - second, end):
        with time_machine.travel(moment, tick=False):
            outcomes.append(ask(agent))
    assert outcomes == ["end_turn", "end_turn", "limit_budget", "end_turn"]


def test_a_total_never_begins_again_and_a_longer_period_counts_what_was_spent_in_it():
    store = MemoryStore()
    with time_machine.travel(datetime(2030, 1, 5, tzinfo=UTC)) as clock:
        assert ask(budgeted(per_tenant(0.1, period="day"), store=store)) == "end_turn"
        clock.shift(timedelta(days=9))
        assert ask(budgeted(per_tenant(0.1, period="month"), store=store)) == "limit_budget"
        clock.shift(timedelta(days=999))
        assert ask(budgeted(per_tenant(0.1, period="total"), store=store)) == "limit_budget"


def test_a_call_under_several_budgets_counts_in_each_and_once_in_the_totals():
    agent = budgeted(per_tenant(9, period="day"), per_tenant(9), per_tenant(9, name="all"), Budget(0.2))
    assert [ask(agent), ask(agent, "globex"), ask(agent, "new")] == ["end_turn", "end_turn", "limit_budget"]
    by_tenant = {"acme": 0.1, "globex": 0.1}
    assert agent.store.spending(per="tenant") == agent.store.spending(per="tenant", name="all") == by_tenant
    assert agent.store.spending(per="tenant", name="other") == {}
    assert agent.store.spending() == {"clerk": 0.2}


def test_agents_share_a_budget_only_by_its_name():
    store = MemoryStore()
    apart = [budgeted(per_tenant(0.1), name=name, store=store) for name in "ab"]
    together = [budgeted(per_tenant(0.1, name="plan"), name=name, store=store) for name in "cd"]
    assert [ask(agent) for agent in (*apart, *together)] == ["end_turn"] * 3 + ["limit_budget"]


def test_a_cost_may_depend_on_the_labels_and_is_asked_for_each_run():
    plans = {"acme": 0.1, "free": 0, "vip": math.inf}
    agent = budgeted(per_tenant(lambda labels: plans.get(labels["tenant"])))
    assert [ask(agent), ask(agent), ask(agent, "free")] == ["end_turn", "limit_budget", "limit_budget"]
    plans["acme"] = 1
    assert [ask(agent), ask(agent, "vip")] == ["end_turn"] * 2
    with pytest.raises(ConfigError, match="must give 0 or more dollars"):
        ask(agent, "unknown")


async def _async_cost(labels):
    return 1


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        *(({"cost": cost}, "0 or more dollars") for cost in (-1, True, "9", None, math.nan)),
        ({"cost": _async_cost}, "async"),
        ({"per": ["tenant"]}, "one label"),
        ({"per": ""}, "key"),
        ({"period": "week"}, "'day', 'month' or 'total'"),
        ({"timezone": "Mars"}, "Europe/Berlin"),
        ({"name": " "}, "not blank"),
    ],
)
def test_a_bad_budget_is_refused(options, complaint):
    with pytest.raises(ConfigError, match=complaint):
        Budget(**{"cost": 1} | options)


@pytest.mark.parametrize(
    "filters", [{"per": None}, {"per": ""}, {"name": 1}, {"since": datetime(2030, 1, 1)}]
)
def test_a_bad_filter_on_spending_is_refused(filters):
    with pytest.raises(ConfigError):
        MemoryStore().spending(**filters)


def test_only_a_label_that_never_changes_will_do_and_nothing_is_logged_without_it():
    clerk = budgeted(per_tenant(1))
    boss = Agent(ScriptedModel(["Hi."]), tools=[clerk.as_tool()])
    for session in (clerk.session(), clerk.session(labels={"tenant": " "}), boss):
        with pytest.raises(ConfigError, match="not begun with that label"):
            session("Go.")
        assert session.log == []
    relabelled = Agent(ScriptedModel(["Hi."]), store=clerk.store, session_id="old")
    relabelled("Hello.")
    relabelled.label(tenant="acme")
    with pytest.raises(ConfigError, match="not begun with that label"):
        clerk.session("old")("Go.")


def test_a_prompt_that_lacks_the_label_is_refused_before_anything_is_stored():
    agent = budgeted(per_tenant(1))
    with pytest.raises(ConfigError, match="A budget is per 'tenant'"):
        agent.session().submit("Go.")
    app = create_app([agent], authenticate=lambda request: {"caller": "ada"})
    with TestClient(app, "http://127.0.0.1") as client:
        response = client.post(f"/agents/{agent.name}/sessions/a/runs", json={"prompt": "Go."})
        assert response.status_code == 400
        assert "A budget is per 'tenant'" in response.json()["error"]
        assert agent.store.logs() == []


def test_a_schedule_that_lacks_the_label_is_refused_at_once():
    nightly = partial(Schedule, "nightly", "0 2 * * *", prompt="Go.")
    with pytest.raises(ConfigError, match=r"'nightly' needs another label\. A budget is per 'tenant'"):
        budgeted(per_tenant(1), schedules=[nightly()])
    budgeted(per_tenant(1), schedules=[nightly(labels=ACME)])
    budgeted(per_tenant(1), schedules=[nightly()], labels=ACME)


def test_a_budget_needs_a_price_for_every_model_that_it_covers():
    class Unpriced:
        model_id = "mystery-1"
        stream = ScriptedModel([]).stream

    agent = budgeted(Budget(1), tools=[Agent(Unpriced(), name="child").as_tool()])
    with pytest.raises(ConfigError, match="needs a price for"):
        agent("Go.")


def test_summaries_and_calls_of_unknown_cost_are_charged():
    manager = SummarizingConversationManager(max_input_tokens=1, preserve_recent_messages=2)
    agent = budgeted(Budget(0.2), replies=[ADD, "A summary."], conversation_manager=manager, messages=chat(5))
    assert agent("Go.").stop_reason == "limit_budget"

    silent = budgeted(Budget(1), model=ScriptedModel(["Done."], usage={}))
    silent("Go.")
    [call] = of_type(silent, h.AfterModelCallEvent)
    assert call.cost is None
    assert silent.store.spending() == {"clerk": call.estimate}


def test_sub_agents_at_any_depth_are_charged_to_the_top_logs_labels(any_store):
    leaf = Agent(ScriptedModel([ADD] * 99), name="leaf", tools=[add])
    middle = budgeted(
        per_tenant(9), name="middle", replies=[tool_call("leaf", prompt="Go.")], tools=[leaf.as_tool()]
    )
    replies = [tool_call("middle", prompt="Go.")]
    session = budgeted(per_tenant(0.5), replies=replies, tools=[middle.as_tool()], store=any_store).session(
        labels=ACME
    )
    result = session("Go.")
    assert (result.stop_reason, result.metrics.cost) == ("limit_budget", 0.5)
    assert any_store.spending(per="tenant") == {"acme": 0.5}
    assert any_store.spending(per="tenant", name="middle") == {"acme": 0.4}
    [call] = of_type(session, h.AfterToolCallEvent)
    assert verify(read_log(any_store, call.child), middle).ok


def test_a_members_own_budget_holds_while_it_answers():
    billing = budgeted(Budget(0.2), name="billing", replies=[ADD] * 9)
    agent = budgeted(Budget(9), replies=[tool_call("transfer_to_billing")], handoffs=[billing])
    assert agent("Go.").stop_reason == "limit_budget"
    assert agent.store.spending() == {"billing": 0.2, "clerk": 0.3}


def test_a_workflow_stops_at_its_budget_and_keeps_its_finished_steps():
    writer = Agent(ScriptedModel(["Text."] * 3), name="writer")
    caps = [0.2]

    async def write(flow: Flow, text: str) -> str:
        return " ".join([await flow.step(f"part {number}", writer, text) for number in range(3)])

    agent = Agent(workflow=write, name="editor", config=config_with(Budget(lambda _: caps[-1])))
    assert agent("Go.").stop_reason == "limit_budget"
    caps.append(1)
    assert str(agent.resume(retry=True)) == "Text. Text. Text."
    assert agent.store.spending() == {"editor": 0.3}


def test_only_new_calls_count_in_a_fork_or_an_import_and_nothing_is_refunded():
    agent = budgeted(per_tenant(9))
    session = agent.session(labels=ACME)
    session("Go.")
    [announced] = of_type(session, h.BeforeModelCallEvent)
    session.fork(announced.seq).resume()
    elsewhere = MemoryStore()
    copy_log(session.log, elsewhere, "copy")
    session.rewind()
    agent.store.erase(session.session_id)
    assert agent.store.spending(per="tenant") == {"acme": 0.2}
    assert elsewhere.spending(per="tenant") == {}


def test_an_eval_needs_no_label_and_is_neither_held_nor_charged():
    agent = budgeted(per_tenant(0.1))
    session = agent.session(labels=ACME)
    session("Go.")
    report = evaluate(
        agent, [Case("written", "Go."), Case.from_log(session.log)], [lambda trial: True], store=agent.store
    )
    assert [(trial.score, trial.cost) for trial in report.outcomes] == [(1, 0.1)] * 2
    assert agent.store.spending(per="tenant") == {"acme": 0.1}


@pytest.mark.parametrize("fault", ["before", "after", "repeat"])
@pytest.mark.parametrize("commit", range(1, 7))
def test_the_ledger_has_what_the_log_has_whatever_crashes(fault, commit):
    inner = MemoryStore()
    options = {"replies": [ADD, "Done.", "Done."], "session_id": "log"}
    with suppress(StoreError):
        budgeted(Budget(1e6), store=FaultyStore(inner, {commit: fault}), **options)("Go.")
    agent = budgeted(Budget(1e6), store=inner, **options)
    agent.resume() if agent.log else agent("Go.")
    costs = [event.cost for event in of_type(agent, h.AfterModelCallEvent)]
    estimates = [event.estimate or 0 for event in of_type(agent, h.ResumedEvent)]
    assert len(of_type(agent, h.BeforeModelCallEvent)) == len(costs) + sum(map(bool, estimates))
    assert inner.spending() == {"clerk": pytest.approx(sum(costs) + sum(estimates))}


def test_what_another_process_spends_is_seen_at_the_next_call():
    store = MemoryStore()
    other = budgeted(per_tenant(9), store=OwnStore(store))  # which shares nothing but the ledger

    def spend_elsewhere() -> str:
        return ask(other)

    agent = budgeted(
        per_tenant(0.4), replies=[tool_call("spend_elsewhere")] * 9, tools=[spend_elsewhere], store=store
    )
    assert ask(agent) == "limit_budget"
    assert store.spending(per="tenant") == {"acme": 0.4}


def test_a_ledger_that_cannot_be_read_lets_no_call_through():
    class Unreadable(MemoryStore):
        def expenses(self, *_):
            raise StoreError("The database is down.")

    model = ScriptedModel(["Done."])
    with pytest.raises(StoreError):
        budgeted(Budget(1), model=model, store=Unreadable())("Go.")
    assert model.requests == []


def test_many_runs_at_once_overshoot_by_less_than_a_call(any_store):
    agent, model = slow_agent(2.05, store=any_store)

    async def crowd():
        await asyncio.gather(*(agent.session(labels=ACME).invoke_async("Go.") for _ in range(60)))

    asyncio.run(crowd())
    assert any_store.spending(per="tenant") == {"acme": 2.1}
    assert model.most_at_once > 1


def test_so_do_runs_on_many_threads_and_store_objects(tmp_path):
    agents = [slow_agent(1.05, store=SQLiteStore(tmp_path / "log.db"))[0] for _ in range(3)]
    with ThreadPoolExecutor(24) as pool:
        outcomes = list(pool.map(ask, agents * 8))
    assert outcomes.count("end_turn") == 11
    assert agents[0].store.spending(per="tenant") == {"acme": 1.1}
    for agent in agents:
        agent.store.close()


@pytest.mark.timeout(30)
def test_an_agent_that_a_hook_calls_does_not_wait_for_the_call_that_it_guards():
    store = MemoryStore()
    checker = budgeted(Budget(1, name="all"), name="checker", store=store)

    def check(event: h.BeforeModelCallEvent):
        checker.session()("Is this safe?")

    assert str(budgeted(Budget(1, name="all"), hooks=[check], store=store)("Go.")) == "Done."
    assert store.spending() == {"all": 0.2}


def test_a_run_that_waits_for_room_can_be_cancelled():
    class Stuck(Slow):
        async def stream(self, request):
            self.in_flight.append(request)
            await asyncio.Event().wait()
            yield

    async def play():
        model = Stuck()
        agent = budgeted(Budget(1), model=model)
        sessions = [agent.session(), agent.session()]
        runs = [asyncio.create_task(session.invoke_async("Go.")) for session in sessions]
        while not (model.in_flight and all(each.messages for each in sessions)):
            await asyncio.sleep(0.01)
        sessions.sort(key=lambda session: len(session.log))
        for session in sessions:
            session.cancel()
        return [result.stop_reason for result in await asyncio.gather(*runs)], len(model.in_flight)

    assert asyncio.run(play()) == (["cancelled"] * 2, 1)


def test_a_worker_keeps_to_a_budget_and_refuses_a_prompt_that_lacks_its_label():
    agent = budgeted(per_tenant(0.1))
    sent = [agent.session(labels=ACME).submit("Go.") for _ in range(3)]
    unlabelled = Agent(name=agent.name, store=agent.store).submit("Go.")  # from before it had a budget
    Worker([agent]).run(once=True)
    assert sorted(each.result().stop_reason for each in sent) == ["end_turn", "limit_budget", "limit_budget"]
    with pytest.raises(ConfigError, match="not begun with that label"):
        unlabelled.result()


def test_a_file_has_budgets_under_its_own_name(tmp_path):
    (tmp_path / "plans.py").write_text("def cap(labels):\n    return 0.1\n")
    (tmp_path / "desk.yaml").write_text(
        "prices: {scripted: {input: 10000, output: 0}}\n"
        "budgets:\n- {cost: 50}\n- {cost: {use: './plans.py:cap'}, per: tenant, period: day}\n"
    )
    agent = load_agent(tmp_path / "desk.yaml", model=ScriptedModel(["Done."]))
    assert [ask(agent), ask(agent)] == ["end_turn", "limit_budget"]
    assert agent.store.spending() == {"desk": 0.1}

    (tmp_path / "desk.yaml").write_text("budgets:\n- {cost: -1}\n")
    with pytest.raises(ConfigError, match=r"budgets\[0\].*0 or more dollars"):
        load_agent(tmp_path / "desk.yaml")
