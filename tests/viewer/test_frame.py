"""What surrounds every screen of the console: signing in, the address, and the connection."""

import re

import pytest
from playwright.sync_api import expect

from elsai.server import Operator, create_app
from tests.server.desk import TOKEN
from tests.server.serving import client_of, in_a_thread
from tests.support import wait_until
from tests.viewer.browsing import check_accessibility, run, sign_in

pytestmark = pytest.mark.xdist_group("viewer")


def test_it_signs_in_and_out_without_the_token_in_any_address(page, client):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(f"{client.base_url}#token=wrong")
    expect(page.get_by_role("alert")).to_contain_text("That token was refused")
    check_accessibility(page)
    page.fill("#token", TOKEN)
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("Runs")
    assert TOKEN not in str([*asked, page.url, page.context.cookies()])

    page.get_by_role("button", name="Sign out").click()
    page.reload()
    expect(page.locator("h1")).to_have_text("Sign in")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_page_is_told_of_a_question_and_asks_for_nothing_meanwhile(page, client):
    page.clock.install()
    sign_in(page, client)
    run(client, "a", "call refund")
    expect(page.locator("#unanswered")).to_have_text("1")
    expect(page).to_have_title("(1) Runs · elsai")
    check_accessibility(page)
    asked = []
    page.on("request", lambda request: asked.append(request.url))

    def is_quiet_for_a_minute():
        asked.clear()
        page.clock.run_for(60_000)
        page.wait_for_timeout(200)
        return not asked

    wait_until(is_quiet_for_a_minute)


def test_it_says_when_the_server_is_gone_and_recovers(page, folder):
    with in_a_thread(create_app(store="log.db", token=TOKEN)) as url, client_of(url) as client:
        sign_in(page, client)
        expect(page.locator("#connection")).to_be_hidden()
        page.route("**/console/changes", lambda request: request.abort())
        page.get_by_role("link", name="Automation").click()
        expect(page.locator("#connection")).to_contain_text("cannot be reached")
        page.unroute("**/console/changes")
        expect(page.locator("#connection")).to_be_hidden()


def test_a_login_that_is_revoked_leaves_nothing_on_the_page(page, folder):
    logins = {"Bearer sam": Operator("sam", labels={"tenant": "acme"})}
    app = create_app(
        store="log.db", authenticate=lambda request: logins.get(request.headers.get("authorization"))
    )
    with in_a_thread(app) as url, client_of(url) as client:
        sign_in(page, client, token="sam")
        expect(page.locator("main")).to_contain_text("No runs")
        logins.clear()
        page.evaluate("location.hash = 'automation'")
        expect(page.get_by_role("alert")).to_have_text("You are no longer signed in.")
        assert "acme" not in page.content()


def test_only_the_consoles_scripts_and_styles_are_served(client):
    [folder] = set(re.findall(r"console/static/\w+", client.get("/").text))
    script = client.get(f"/{folder}/shared/dom.js")
    assert script.headers["content-type"].startswith("text/javascript")
    assert "immutable" in script.headers["cache-control"]
    assert client.get("/console/static/another/shared/dom.js").headers["cache-control"] == "no-store"
    for name in ("_page.py", "shared/%2e%2e/_page.py", "console/index.html", "shared"):
        assert client.get(f"/{folder}/{name}").status_code == 404
