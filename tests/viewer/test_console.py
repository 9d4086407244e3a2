"""The console, in a real browser against a real server."""

from pathlib import Path

import pytest
from playwright.sync_api import expect
from selenium import webdriver

from elsai import Agent
from elsai.server import create_app
from tests.server import waiter
from tests.server.desk import OPERATOR, TOKEN, ledger, make_app, mounted
from tests.server.serving import client_of, in_a_thread
from tests.support import ROOT, unavailable, wait_until
from tests.viewer.browsing import run

pytestmark = pytest.mark.xdist_group("viewer")
expect.set_options(timeout=20_000)

NASTY = "<img src=x onerror=console.log(1)></script>"


def log_in(page, client, place=None):
    page.goto(f"{client.base_url}#token={TOKEN}")
    expect(page.locator("#operator")).to_be_visible()
    if place:
        page.goto(f"{client.base_url}#{place}")
    return page


def test_the_viewer_is_live_and_a_fork_runs_beside_its_original(page, client):
    run(client, "a", "call ship", wait="false")
    log_in(page, client, "log?id=desk/ada/a")
    viewer = page.frame_locator("iframe")
    expect(viewer.locator("#card")).to_contain_text("ToolStarted")
    Path("go").touch()
    expect(viewer.locator("#card")).to_contain_text("AfterInvocation")

    viewer.locator(".row.event", has_text="AfterTools").click()
    page.click("text=Fork from here")
    page.get_by_label("Model").fill("nonsense")
    page.click("text=Fork and run")
    expect(page.locator("dialog .problem")).to_contain_text("provider:ID")
    page.get_by_label("Model").fill("")
    page.get_by_label("System prompt").fill("You are a pirate.")
    page.click("text=Fork and run")
    expect(page.locator("iframe")).to_have_count(2)
    original, fork = (page.locator("iframe").nth(index).content_frame for index in (0, 1))
    expect(fork.locator(".message").last).to_contain_text("Done. (as a pirate)")
    expect(original.locator(".message .text").last).to_have_text("Done.")


@pytest.mark.parametrize("place", ["logs", "log?id=desk/ada/a"])
def test_it_fits_a_phone(page, client, place):
    run(client, "a", "call refund")
    run(client, "x" * 150, "call refund")
    page.set_viewport_size({"width": 375, "height": 740})
    log_in(page, client, place)
    expect(page.locator("#unanswered")).to_have_text("2")
    expect(page.get_by_text("Loading…")).to_have_count(0)
    assert page.evaluate("Math.max(document.body.scrollWidth, place.scrollWidth)") <= 375


def test_a_page_from_another_origin_can_do_nothing_with_the_login(page, client, folder):
    run(client, "a", "call refund")
    log_in(page, client)
    other = page.context.browser.new_page()
    with in_a_thread(create_app(token="other", store="other.db")) as url:
        for tab in (page, other):
            tab.goto(f"{url}/health")
        attack = """async (base) => {
          const path = `${base}agents/desk/sessions/desk%2Fada%2Fa`;
          await fetch(`${path}/cancel`, { method: "POST", mode: "no-cors", credentials: "include" });
          const frame = Object.assign(document.createElement("iframe"), { src: base });
          await new Promise((resolve) => { frame.onload = resolve; document.body.append(frame); });
          return await fetch(path, { credentials: "include" }).catch(() => "blocked");
        }"""
        assert page.evaluate("sessionStorage.length") == 0
        assert other.evaluate(attack, str(client.base_url)) == "blocked"
        assert other.frames[1].locator("#places").count() == 0
    assert client.get("/agents/desk/sessions/a").json()["status"] == "paused"


def test_the_console_and_the_viewer_in_firefox(client, monkeypatch):
    programs = ROOT / ".venv-servers" / "bin"
    if not (programs / "geckodriver").exists():
        unavailable("There is no Firefox. Install micromamba, and run tools/test.")
    monkeypatch.setenv("SE_OFFLINE", "true")
    monkeypatch.setenv("SE_AVOID_STATS", "true")
    options = webdriver.FirefoxOptions()
    options.add_argument("-headless")
    options.binary_location = str(programs / "FirefoxApp" / "firefox")
    run(client, "a", "call refund")

    def showing(selector, text=""):
        find = """const [selector, text] = arguments;
          return [...document.querySelectorAll(selector)].find((node) => node.innerText.includes(text))"""
        return wait_until(lambda: firefox.execute_script(find, selector, text))

    with webdriver.Firefox(options, webdriver.FirefoxService(str(programs / "geckodriver"))) as firefox:
        firefox.get(f"{client.base_url}#token={TOKEN}")
        showing("a.log", "paused").click()
        firefox.switch_to.frame(showing("iframe:not([hidden])"))
        showing("#waiting", "refund needs approval")
        firefox.switch_to.default_content()
        showing("#places a", "Inbox").click()
        showing("button", "Approve").click()
        showing("main", "Approved by you")
        showing("#places a", "Chat").click()
        showing(".chat textarea").send_keys("story", webdriver.Keys.ENTER)
        showing(".reply", "Once upon")
    assert [line[0] for line in ledger()] == ["refund-7", "telling"]


def test_a_fork_from_the_end_runs_again_and_keeps_its_prompt_through_a_question(page, client):
    run(client, "a", "call refund", user="boss")
    path = "/agents/desk/sessions/a/runs?wait=true"
    client.headers["x-user"] = "boss"
    [question] = client.get("/agents/desk/sessions/a").json()["interrupts"]
    client.post(path, json={"answers": {question["id"]: False}})
    log_in(page, client, "log?id=desk/boss/a")
    expect(page.frame_locator("iframe").locator("#card")).to_contain_text("AfterInvocation")
    page.click("text=Fork from here")
    page.get_by_label("System prompt").fill("You are a pirate.")
    page.click("text=Fork and run")
    page.click("a:text('Answer in the inbox'):visible")
    expect(page.locator(".question")).to_contain_text("In a fork")
    page.click("button:text-is('Approve')")
    expect(page.locator(".question")).to_contain_text("Approved by you.")
    page.go_back()
    expect(page.locator("iframe").nth(1).content_frame.locator(".message").last).to_contain_text("pirate")


def test_a_stuck_log_says_why_and_can_be_cancelled(page, folder):
    with in_a_thread(make_app("log.db")) as url, client_of(url) as client:
        run(client, "a", "story", wait="false")
        wait_until(ledger)

    async def changed(flow, text):
        return text

    app = create_app([Agent(workflow=changed, name="desk", store="log.db")], token=TOKEN)
    with in_a_thread(app) as url, client_of(url) as client:
        log_in(page, client, "log?id=desk/ada/a")
        expect(page.locator(".toolbar .badge.error")).to_have_text("stuck")
        expect(page.get_by_role("alert")).to_contain_text("was running no workflow")
        page.once("dialog", lambda dialog: dialog.accept())
        page.click("text=Cancel the run")
        expect(page.locator(".toolbar .badge")).to_have_text("cancelled")
        expect(page.get_by_role("alert")).to_have_count(0)


def test_it_says_what_a_log_waits_for_and_can_stop_it_or_resume_its_fork(page):
    with in_a_thread(mounted(waiter.make_app())) as url, client_of(f"{url}/api") as client:
        run(client, "s", "call track")
        seq = client.get("/agents/desk/sessions/s").json()["seq"]
        fork = client.post("/console/fork", json={"log": "desk/ada/s", "at": seq}, headers=OPERATOR).json()
        log_in(page, client).select_option("[name=status]", "sleeping")
        expect(page.locator("a.log")).to_have_count(2)

        page.goto(f"{client.base_url}#log?id={fork['log']}")
        expect(page.locator(".waits")).to_contain_text("No worker will wake it")
        page.get_by_role("button", name="Resume").click()
        expect(page.locator(".waits")).not_to_contain_text("No worker will wake it")
