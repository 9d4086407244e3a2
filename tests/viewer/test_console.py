"""The console, in a real browser against a real server."""

import pytest
from playwright.sync_api import expect
from selenium import webdriver

from elsai.server import create_app
from tests.server.desk import TOKEN, ledger
from tests.server.serving import in_a_thread
from tests.support import ROOT, unavailable, wait_until
from tests.viewer.browsing import run

pytestmark = pytest.mark.xdist_group("viewer")
expect.set_options(timeout=20_000)


def log_in(page, client, place=None):
    page.goto(f"{client.base_url}#token={TOKEN}")
    expect(page.locator("#operator")).to_be_visible()
    if place:
        page.goto(f"{client.base_url}#{place}")
    return page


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
        assert other.frames[1].locator(".frame-places").count() == 0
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
        showing("a.row-link", "call refund").click()
        showing(".standing", "refund needs approval")
        showing(".frame-places a", "Inbox").click()
        showing("button", "Approve").click()
        showing("main", "Approved by you")
        showing(".frame-places a", "Chat").click()
        showing(".chat textarea").send_keys("story", webdriver.Keys.ENTER)
        showing(".reply", "Once upon")
    assert [line[0] for line in ledger()] == ["refund-7", "telling"]
