"""The console's Runs screen."""

import re
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

import pytest
import time_machine
from playwright.sync_api import expect

from elsai import Agent
from elsai.agent import AgentConfig, Price
from elsai.errors import ModelError
from elsai.server import Operator, create_app
from elsai.stores import SQLiteStore
from elsai.testing import ScriptedModel
from tests.server.desk import TOKEN
from tests.server.serving import client_of, in_a_thread
from tests.support import ADD, add
from tests.viewer.browsing import NASTY, check_accessibility, run, sign_in
from tests.viewer.conftest import watched_page

pytestmark = pytest.mark.xdist_group("viewer")

ACME = "Acme, Inc."
LONG_ID = "conversation-" + "0123456789abcdef" * 6
A_DOLLAR_A_REPLY = AgentConfig(prices={"scripted": Price(input=100_000, output=0)})
DOWN = ModelError("Down.")
CUT_OFF = """() => [...document.querySelectorAll(".table, .table td, .chip, .log-name")]
  .filter((node) => node.scrollWidth > node.clientWidth + 1
    || node.getBoundingClientRect().right > innerWidth)
  .map((node) => node.outerHTML)"""


def converse(store, name, tenant, *runs):
    """Each run is its day and hour of March 2026 in UTC, and its replies."""
    replies = [reply for _, _, its_replies in runs for reply in its_replies]
    options = {"config": A_DOLLAR_A_REPLY, "store": store, "session_id": name, "labels": {"tenant": tenant}}
    agent = Agent(ScriptedModel(replies), tools=[add], name="desk", **options)
    for day, hour, _ in runs:
        with time_machine.travel(datetime(2026, 3, day, hour, tzinfo=UTC)), suppress(ModelError):
            agent(f"On day {day} at {hour}.")
    return agent


@contextmanager
def serving(store):
    def authenticate(request):
        is_sam = request.headers.get("authorization") == "Bearer sam"
        return Operator("sam", labels={"tenant": ACME}) if is_sam else None

    with (
        in_a_thread(create_app(store=store, token=TOKEN, authenticate=authenticate)) as url,
        client_of(url) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    with SQLiteStore(tmp_path_factory.mktemp("runs") / "log.db") as store:
        dear = converse(
            store,
            LONG_ID,
            ACME,
            (1, 10, [ADD, ADD, ADD, "Dear."]),
            (4, 10, [ADD, DOWN]),
            (4, 20, [ADD, ADD, DOWN]),
        )
        dear.feedback(0.25, invocation=1)
        dear.fork(session_id="a-fork")
        converse(store, "other", "Globex", (4, 11, [ADD, DOWN]))
        converse(
            store, "chatty", ACME, *[(day, hour, ["Hi."]) for day in range(10, 15) for hour in range(11)]
        )
        with serving(store) as client:
            yield client


def figures(page):
    return page.locator(".tile b")


def rows(page):
    return page.locator(".table tbody tr")


def test_a_tenants_failed_runs_are_listed_and_every_total_equals_its_rows(page, history):
    sign_in(page, history)
    expect(page.locator("main")).to_contain_text("No runs in this period")
    check_accessibility(page)
    page.get_by_role("link", name="Show all time").click()
    expect(figures(page)).to_have_text(["59", "3", "$63.00", re.compile("s$"), "0.25"])

    page.locator(".runs-breakdown").get_by_role("link", name=ACME).click()
    page.get_by_label("Status").select_option("Failed")
    page.reload()
    expect(figures(page)).to_contain_text(["2", "2", "$3.00"])
    expect(rows(page).locator("[data-heading=Cost]")).to_have_text(["$2.00", "$1.00"])
    expect(rows(page).first).to_contain_text("Down.")
    assert rows(page).first.locator(".row-link").get_attribute("href") == f"#log?id={LONG_ID}&run=3"
    page.set_viewport_size({"width": 1280, "height": 800})
    assert page.evaluate(CUT_OFF) == []
    check_accessibility(page)

    page.get_by_role("link", name=f"Remove the filter tenant: {ACME}").click()
    expect(rows(page)).to_have_count(3)
    page.go_back()
    expect(rows(page)).to_have_count(2)


def test_it_sorts_all_matches_and_not_only_the_page(page, history):
    sign_in(page, history, "runs?range=all")
    expect(page.locator(".pager")).to_contain_text("50 of 59 runs")
    expect(page.locator(".table")).not_to_contain_text("$4.00")
    page.get_by_role("link", name="Next").click()
    expect(rows(page)).to_have_count(9)
    page.locator(".table").get_by_role("link", name="Cost").click()
    expect(rows(page).first).to_contain_text("$4.00")
    expect(page.locator("[aria-sort=descending]")).to_have_text("Cost")
    page.get_by_role("link", name="Mean score").click()
    expect(rows(page).locator("[data-heading=Score]")).to_have_text(["0.25"])


def test_bars_dates_and_rows_go_by_one_time_zone(browser, history):
    with watched_page(browser, timezone_id="Asia/Tokyo") as page:
        sign_in(page, history)
        page.get_by_label("Period").select_option("Choose dates…")
        page.get_by_label("First day").fill("2026-03-01")
        page.get_by_label("Last day").fill("2026-03-07")
        check_accessibility(page)
        page.get_by_role("button", name="Show runs").click()
        chart = page.get_by_role("region", name="Runs by day")
        expect(chart.locator(".scale span")).to_have_text(["0", "1", "2"])
        expect(chart.get_by_role("link")).to_have_count(3)

        chart.get_by_role("link", name="Mar 5, 2026: 1 run, 1 failed").focus()  # late on the 4th in UTC
        page.keyboard.press("ArrowLeft")
        expect(chart.locator(".readout")).to_have_text("Mar 4, 2026: 2 runs, 2 failed")
        page.keyboard.press("Enter")
        expect(rows(page).locator("time")).to_have_text(
            [re.compile("Mar 4.*20:00"), re.compile("Mar 4.*19:00")]
        )
        expect(page.get_by_label("Period").locator(":checked")).to_have_text("Mar 4, 2026")


def test_it_searches_filters_by_any_label_and_finds_forks(page, history):
    sign_in(page, history, "runs?range=all")
    page.get_by_role("searchbox").fill("DAY 4 at")
    page.keyboard.press("Enter")
    expect(rows(page)).to_have_count(3)
    page.get_by_role("button", name="Filter").click()
    page.get_by_label("Label", exact=True).fill("tenant")
    page.get_by_label("Its value").fill(ACME)
    check_accessibility(page)
    page.keyboard.press("Enter")
    expect(rows(page)).to_have_count(2)

    page.get_by_role("link", name="Logs", exact=True).click()
    page.get_by_label("Kind of log").select_option("Forks")
    expect(rows(page).locator(".row-link")).to_have_text(["a-fork"])
    check_accessibility(page)
    page.goto(f"{history.base_url}#runs?label=tenant")
    expect(page.get_by_role("alert")).to_contain_text("KEY=VALUE")
    expect(page.get_by_role("table")).to_have_count(0)


def test_a_tenants_operator_sees_whose_logs_they_have_and_no_others(page, history):
    sign_in(page, history, "runs?range=all&by=label:tenant", token="sam")
    expect(page.locator("#operator")).to_have_text(f"sam tenant {ACME}")
    expect(figures(page)).to_contain_text(["58", "2", "$62.00"])
    assert "Globex" not in page.content()


def test_runs_appear_as_they_happen_and_text_stays_text(page, client):
    sign_in(page, client, "runs?range=all")
    expect(page.locator("main")).to_contain_text("No runs yet")
    page.get_by_role("searchbox").fill("half typed")
    run(client, "a", NASTY, user=NASTY)
    run(client, "b", "call refund")
    expect(rows(page).locator(".status")).to_have_text(["Needs an answer", "Done"])
    expect(rows(page).last).to_contain_text(f"caller {NASTY}")
    expect(page.get_by_role("searchbox")).to_have_value("half typed")
    assert page.locator("img").count() == 0


@pytest.mark.parametrize("view", ["range=all", "view=logs", "text=secret"])
def test_a_log_that_is_erased_leaves_the_open_list(page, folder, view):
    with SQLiteStore("log.db") as store:
        agent = Agent(ScriptedModel(["Hi."] * 2), store=store)
        for name in ("kept", "erased"):
            agent.session(name)("A secret.")
        with in_a_thread(create_app(store=store, token=TOKEN)) as url, client_of(url) as client:
            sign_in(page, client, f"runs?{view}")
            expect(rows(page)).to_have_count(2)
            page.wait_for_timeout(1500)  # for the load that follows a new stream, which would also drop it
            store.erase("erased")
            expect(rows(page)).to_have_count(1)
