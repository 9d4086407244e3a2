"""The console's Log screen: reading a live log, and acting on it."""

import re
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect

from elsai import Agent
from elsai.runtime import copy_log
from elsai.server import create_app
from elsai.stores import SQLiteStore
from tests.server import tenants, waiter
from tests.server.desk import TOKEN, agents, ledger, make_app
from tests.server.serving import client_of, in_a_thread
from tests.support import scripted, wait_until
from tests.viewer.browsing import NASTY, check_accessibility, run, sign_in

pytestmark = pytest.mark.xdist_group("viewer")

LOG = "log?id=desk/ada/a"


def status_of(page):
    return page.locator(".name .status")


def actions_of(page):
    return page.locator(".heading .actions .actions :is(button, a)")


def press(page, name):
    page.get_by_role("button", name=name).click()


def submit(page):
    page.locator("dialog form > .toolbar button").last.click()


@contextmanager
def served(app):
    with in_a_thread(app) as url, client_of(url) as client:
        yield client


@pytest.fixture
def two_servers(folder):
    with served(make_app("log.db")) as first, served(make_app("log.db")) as second:
        yield first, second


def test_a_live_log_takes_its_reader_along_and_then_asks_for_nothing(client, page):
    run(client, "a", "call ship", wait="false")
    sign_in(page, client, LOG)
    expect(page.locator(".event-card h2")).to_contain_text("Tool started")
    expect(actions_of(page)).to_have_text(["Cancel the run…", "Rewind…", "Fork from here…"])
    Path("go").touch()
    expect(page.locator(".event-card h2")).to_contain_text("Run finished")
    expect(status_of(page)).to_have_text("Done")
    expect(actions_of(page)).to_have_text(["Rewind…", "Fork from here…"])

    page.wait_for_timeout(1000)  # for the last change to be told
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.wait_for_timeout(1500)
    assert [url for url in asked if "console/log" in url] == []


def test_somebody_who_has_scrolled_back_is_left_there_and_the_waterfall_stays_fresh(client, page):
    for number in range(12):
        run(client, "a", f"Hello {number}.")
    sign_in(page, client, LOG)
    heading = page.locator(".event-card h2").inner_text()
    lists = page.locator(".timeline .rows, .tab-panel")
    page.locator(".tab-panel").evaluate("(panel) => { panel.scrollTop = 100; }")
    places = lists.evaluate_all("(lists) => lists.map((list) => list.scrollTop)")
    run(client, "a", "More.")
    expect(page.locator(".totals")).to_contain_text("13 turns")
    expect(page.locator(".event-card h2")).to_have_text(heading)
    assert lists.evaluate_all("(lists) => lists.map((list) => list.scrollTop)") == places

    page.get_by_role("tab", name="Waterfall").click()
    run(client, "a", "And more.")
    expect(page.locator(".tab-panel .facts")).to_contain_text("12,600 in")
    expect(page.locator(".event-card h2")).to_have_text(heading)
    press(page, "New events")
    expect(page.locator(".event-card")).to_contain_text("run 14")
    expect(page.get_by_role("button", name="New events")).to_be_hidden()


def test_a_copied_link_opens_the_same_place_for_somebody_else(client, page, other_page):
    run(client, "a", NASTY)
    run(client, "a", "call clerk")
    sign_in(page, client, f"{LOG}&run=1")
    expect(page.locator(".message .text").last).to_have_text(NASTY)
    page.locator(".row.event", has_text="Tool started").click()
    page.click("text=Open the sub-agent's log")
    page.get_by_role("tab", name="Request").click()
    link = page.locator(".row.event", has_text="Model replied").get_attribute("href")

    sign_in(other_page, client, link.removeprefix("#"))
    other_page.reload()
    expect(other_page.locator("h1")).to_have_text(re.compile("desk . clerk"))
    expect(other_page.locator(".event-card h2")).to_contain_text("Model replied")
    expect(other_page.get_by_role("tab", selected=True)).to_have_text("Request")
    assert page.locator("img").count() == 0


def test_a_failed_run_is_retried(client, page):
    run(client, "a", "fail")
    sign_in(page, client, LOG)
    expect(page.locator(".failure")).to_have_text("ModelError: SECRET failure")
    press(page, "Retry")
    expect(page.locator(".log-outcome")).to_have_text("Run 1 was retried, as run 2.")
    expect(page.locator(".event-card")).to_contain_text(re.compile("Run failed.*run 2"))
    check_accessibility(page)


def test_a_sleeping_run_says_what_it_waits_for_and_takes_a_signal(page):
    with served(waiter.make_app()) as client:
        run(client, "a", "call track")
        sign_in(page, client, LOG)
        expect(page.locator(".standing dd")).to_contain_text("track waits for the signal SECRET-signal until")
        press(page, "Send a signal")
        page.get_by_label("Value").fill('{"parcel": ')
        submit(page)
        expect(page.locator("dialog [role=alert]:visible")).to_contain_text("JSON")
        check_accessibility(page)
        page.get_by_label("Value").fill('{"parcel": 9007199254740993}')
        submit(page)
        expect(status_of(page)).to_have_text("Done")
        expect(page.locator(".message.tools")).to_contain_text('{"parcel":9007199254740993}')
        expect(page.locator(".standing dd")).to_have_count(0)
        page.goto("about:blank")


def test_a_question_is_answered_on_the_logs_own_screen(client, page):
    run(client, "a", "call refund")
    sign_in(page, client, LOG)
    press(page, "Answer")
    page.locator("dialog").get_by_role("button", name="Approve", exact=True).click()
    expect(page.locator("dialog")).to_contain_text("Approved by you.")
    page.keyboard.press("Escape")
    expect(status_of(page)).to_have_text("Done")
    page.locator(".row.event", has_text="refund: approved").click()
    expect(page.locator(".event-card")).to_contain_text("by the operator")


def test_a_stuck_log_says_why_and_can_be_cancelled(page, folder):
    with served(make_app("log.db")) as client:
        run(client, "a", "story", wait="false")
        wait_until(ledger)

    async def changed(flow, text):
        return text

    with served(create_app([Agent(workflow=changed, name="desk", store="log.db")], token=TOKEN)) as client:
        sign_in(page, client, LOG)
        expect(status_of(page)).to_have_text("Stuck")
        expect(page.locator(".standing dd")).to_contain_text("was running no workflow")
        press(page, "Cancel the run")
        submit(page)
        expect(status_of(page)).to_have_text("Cancelled")
        expect(page.locator(".standing dd")).to_have_count(0)
        page.goto("about:blank")


def test_of_two_operators_rewinds_on_two_servers_one_counts_and_the_other_is_told(
    two_servers, page, other_page
):
    for prompt in ("One.", "call audit", "Three."):
        run(two_servers[0], "a", prompt)
    for each, client in zip((page, other_page), two_servers, strict=True):
        sign_in(each, client, f"{LOG}&run=2")
        press(each, "Rewind")
        expect(each.locator("dialog")).to_contain_text(re.compile("Runs 2 to 3 leave.*not undone.*audit"))
    check_accessibility(page)
    submit(page)
    expect(page.locator(".log-outcome")).to_have_text("The conversation is as it was before run 2.")
    submit(other_page)
    expect(other_page.locator("dialog [role=alert]")).to_contain_text("rewound already")
    expect(other_page.locator(".row.event", has_text="Rewound")).to_have_count(1)


def test_of_two_operators_resumes_on_two_servers_one_counts_and_the_other_is_told(
    two_servers, page, other_page
):
    with agents("log.db")[0] as desk:
        session = desk.session("whole")
        session("call audit")
        copy_log(session.log[:3], desk.store, "cut")
    for each, client in zip((page, other_page), two_servers, strict=True):
        sign_in(each, client, "log?id=cut")
        expect(status_of(each)).to_have_text("Cut off")
    other_page.route("**/console/log/offer*", lambda request: request.abort())  # so its button stays
    press(page, "Resume")
    expect(status_of(page)).to_have_text("Done")
    press(other_page, "Resume")
    expect(other_page.locator(".log-outcome")).to_contain_text("There is nothing to resume.")
    expect(page.locator(".row.event", has_text="Resumed")).to_have_count(1)


def test_a_log_that_is_missing_not_begun_not_served_or_erased_says_so(client, page):
    sign_in(page, client, "log?id=nothing")
    expect(page.locator("main")).to_contain_text("There is no such log")
    check_accessibility(page)
    with SQLiteStore("log.db") as store:
        Agent(store=store, name="stranger", session_id="queued").submit("Hello.")
        page.goto(f"{client.base_url}#log?id=queued")
        expect(page.locator("main")).to_contain_text("This log has not begun")
        stranger, _ = scripted("Hello.", store=store, name="stranger", session_id="foreign")
        stranger("Hello.")
        page.goto(f"{client.base_url}#log?id=foreign")
        expect(page.locator(".heading")).to_contain_text("Its agent is not served here")
        expect(actions_of(page)).to_have_count(0)
        store.erase("foreign")
    expect(page.locator("main")).to_contain_text("There is no such log")


def test_a_damaged_log_is_shown_as_far_as_it_goes(client, page):
    with SQLiteStore("log.db") as store:
        agent, _ = scripted("One.", "Two.", store=store, name="desk", session_id="damaged")
        agent("First.")
        agent("Second.")
    with closing(sqlite3.connect("log.db")) as database, database:
        database.execute("UPDATE elsai_commits SET data = x'00' WHERE last_seq = 12")
    sign_in(page, client, "log?id=damaged")
    expect(page.locator(".fault")).to_contain_text("damaged")
    expect(page.locator(".message .text")).to_contain_text(["First.", "One."])
    expect(page.locator(".log-hindrance")).to_be_visible()
    expect(actions_of(page)).to_have_count(0)


def test_a_tenants_operator_gets_only_their_logs_and_forks_with_no_other_model(page, folder):
    with tenants.make_desk("log.db") as desk, served(tenants.make_app(desk)) as client:
        tenants.run(client, "ada", "a", "call refund")
        tenants.run(client, "bob", "b", "call refund")
        sign_in(page, client, "log?id=desk/bob/b", token="sam")
        expect(page.locator("main")).to_contain_text("There is no such log")
        page.goto(f"{client.base_url}#{LOG}")
        press(page, "Fork from here")
        expect(page.get_by_label("System prompt")).to_be_visible()
        expect(page.get_by_label("Model", exact=True)).to_have_count(0)
        page.get_by_role("textbox", name="Prompt", exact=True).fill("Hello.")
        submit(page)
        expect(page.locator(".comparison .fork").last).to_contain_text("Run finished")
        page.goto("about:blank")


def test_a_fork_is_shown_beside_its_source_and_each_leads_to_the_other(client, page):
    run(client, "a", "Hello.")
    run(client, "a", "call audit")
    sign_in(page, client, LOG)
    press(page, "Fork from here")
    expect(page.get_by_role("textbox", name="Prompt", exact=True)).to_have_value("call audit")
    expect(page.get_by_label("System prompt")).to_have_value("SECRET prompt")
    expect(page.locator("dialog")).to_contain_text("may act a second time: audit")
    page.get_by_label("Model", exact=True).fill("nonsense")
    submit(page)
    expect(page.locator("dialog [role=alert]")).to_contain_text("provider:ID")
    page.get_by_label("Model", exact=True).fill("")
    page.get_by_label("System prompt").fill("SECRET prompt for a pirate")
    submit(page)

    differences = page.locator(".comparison .differs")
    expect(page.locator(".comparison .sides .status")).to_have_text(["Done", "Done"])
    expect(differences.locator(".source .text")).to_have_text(["SECRET prompt", "Done."])
    expect(differences.locator(".fork .text")).to_have_text(
        ["SECRET prompt for a pirate", "Done. (as a pirate)"]
    )
    expect(differences.first.locator("ins")).to_have_text("for a pirate")
    check_accessibility(page)

    page.click("text=Open the fork")
    expect(page.locator(".totals")).to_contain_text(re.compile(r"A fork of desk/ada/a.*2 turns.*\$0\.0066"))
    page.locator(".totals").get_by_role("link", name="desk/ada/a").click()
    expect(page.locator(".totals")).to_contain_text("$0.0099")
    page.locator(".log-forks").get_by_role("link", name="Compare").click()
    expect(differences).to_have_count(2)
