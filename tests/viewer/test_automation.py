"""The console's Automation screen, and what each tenant's operator is given of it."""

import re
from datetime import UTC, datetime, timedelta

import pytest
import time_machine
from playwright.sync_api import expect

from elsai import Agent, Schedule, Worker
from elsai.agent import AgentConfig, Budget, Price
from elsai.server import create_app
from elsai.stores import SQLiteStore
from elsai.stores.contract import Change, Plan
from elsai.testing import ScriptedModel, tool_call
from elsai.tools import Notes
from tests.delivery.support import adder
from tests.server.desk import TOKEN, Obedient
from tests.server.serving import client_of, in_a_thread
from tests.server.tenants import as_, authenticate, nap
from tests.viewer.browsing import NASTY, check_accessibility, sign_in

pytestmark = pytest.mark.xdist_group("viewer")

ADA, BOB = {"tenant": "acme", "caller": "ada"}, {"tenant": "globex", "caller": "bob"}
LISTS = ("schedules", "sleeping", "stuck", "deliveries", "budgets", "notes")
BUDGETS = [
    Budget(lambda labels: {"acme": 4, "globex": 10}[labels["tenant"]], per="tenant", period="total"),
    Budget(100, period="total", name="everyone"),
]


def make_desk(store, model):
    """Each reply of a scripted model costs a dollar."""
    prices = {"scripted": Price(input=100_000, output=0), "obedient": Price(input=0, output=0)}
    yearly = [Schedule(f"for-{who['tenant']}", "0 0 1 1 *", prompt="Hi.", labels=who) for who in (ADA, BOB)]
    config = AgentConfig(prices=prices, budgets=BUDGETS)
    return Agent(
        model, tools=[nap, Notes(per="caller")], name="desk", schedules=yearly, config=config, store=store
    )


def make_stuck(store, name, labels):
    Agent(ScriptedModel(["Hi."]), name="gone", store=store, session_id=name, labels=labels)("Hi.")
    claim = store.claim(name, lambda order: None)
    store.append(claim, Change((), "end_turn", Plan("gone", obstacle=f"It lacks {NASTY}.")))
    store.release(claim)


@pytest.fixture
def store(folder):
    with SQLiteStore("log.db") as store:
        for who in (ADA, BOB):
            replies = [
                tool_call("remember", text=f"{NASTY} of {who['caller']}"),
                "Noted.",
                tool_call("nap", order=1),
            ]
            session = make_desk(store, ScriptedModel(replies)).session(who["caller"], labels=who)
            session("Remember.")
            session("Nap.")
            make_stuck(store, f"stuck-{who['caller']}", who)
        make_desk(store, ScriptedModel(["Hi."])).session(labels=ADA)("Hi.")
        with time_machine.travel(datetime.now(UTC) - timedelta(days=366)):
            Worker([make_desk(store, Obedient())]).run(once=True)
        yield store


@pytest.fixture
def server(store):
    app = create_app([make_desk(store, Obedient())], token=TOKEN, authenticate=authenticate)
    with in_a_thread(app) as url, client_of(url) as client:
        yield client


def rows(page):
    return page.locator(".table tbody tr")


def open_tab(page, name):
    page.locator(".tabs").get_by_role("link", name=name).click()
    expect(page.get_by_role("table", name=name)).to_be_visible()


def test_it_shows_all_that_goes_on_by_itself_and_can_end_a_run_and_forget_a_note(page, server, store):
    sign_in(page, server, "automation")
    expect(rows(page).locator(".status")).to_have_text(["Budget spent", "Done"])
    expect(rows(page).first.locator("[data-heading=Next]")).to_contain_text(re.compile(r"in \d+"))
    check_accessibility(page)

    open_tab(page, "Budgets")
    expect(rows(page).locator("[data-heading=Spent]")).to_have_text(["$7.00", "$4.00", "$3.00"])
    expect(rows(page).locator(".share")).to_have_text(["7%", "Spent", "30%"])
    check_accessibility(page)

    open_tab(page, "Stuck")
    expect(page.locator(".tabs [aria-current] .badge")).to_have_text("2")
    expect(rows(page).first).to_contain_text(f"It lacks {NASTY}.")

    open_tab(page, "Sleeping")
    expect(rows(page).first).to_contain_text("The signal up, in nap")
    check_accessibility(page)
    rows(page).first.get_by_role("button").click()
    page.get_by_role("button", name="End the run").click()
    expect(rows(page).locator(".row-link")).to_have_text(["ada"])
    assert store.info("bob").status == "cancelled"

    open_tab(page, "Notes")
    page.get_by_role("searchbox").fill("of ada")
    page.keyboard.press("Enter")
    expect(rows(page).locator(".row-link")).to_have_text([f"{NASTY} of ada"])
    check_accessibility(page)
    page.get_by_role("button", name="Forget").click()
    page.get_by_role("button", name="Cancel").click()
    assert len(store.notes()) == 2
    page.get_by_role("button", name="Forget").click()
    page.get_by_role("button", name="Forget it").click()
    expect(page.locator("main")).to_contain_text("Nothing matches")
    assert [note.labels["caller"] for note in store.notes()] == ["bob"]
    assert page.locator("img").count() == 0


def test_a_tenants_operator_gets_only_their_own_of_each_list(server, store):
    for name in set(LISTS) - {"deliveries"}:  # test_operators.py has those
        [row] = server.get(f"/console/{name}", headers=as_("gus")).json()["rows"]
        assert "globex" in str(row) and not re.search(r"acme|\bada\b|everyone", str(row)), name
    assert server.get("/console/trouble", headers=as_("gus")).json()["stuck"] == 1

    [adas] = store.notes(labels=ADA)
    anothers, unknown = (
        server.post("/console/forget", json={"log": "ada", "id": note}, headers=as_("gus"))
        for note in (adas.id, "none")
    )
    assert (anothers.status_code, anothers.text) == (404, unknown.text)
    assert store.notes(labels=ADA) == [adas]


def test_a_delivery_that_was_set_aside_appears_and_can_be_retried(page, client):
    def refuse(event):
        raise ValueError(NASTY)

    sign_in(page, client, "automation")
    for name in LISTS:
        page.goto(f"{client.base_url}#automation?tab={name}")
        expect(page.locator(".empty-state h2")).to_have_text(re.compile(f"^No .*{name[:5]}"))
    page.goto(f"{client.base_url}#automation?tab=deliveries")
    expect(page.locator("main")).to_contain_text("No delivery is failing")
    check_accessibility(page)
    with SQLiteStore("log.db") as store:
        agent = adder(refuse, store, session_id=NASTY)
        with time_machine.travel("2020-01-01"):
            agent("go")
        agent.resume()
        expect(rows(page).locator(".badge")).to_have_text("Set aside")
        expect(rows(page)).to_contain_text(f"ValueError: {NASTY}")
        check_accessibility(page)
        page.get_by_role("button", name="Retry now").click()
        expect(rows(page).locator(".badge")).to_have_text("Failing")
        assert store.deliveries()[0].next_try is not None
    assert page.locator("img").count() == 0
