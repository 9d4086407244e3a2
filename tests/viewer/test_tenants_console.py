"""The console in a real browser, for one tenant's operator."""

import pytest
from playwright.sync_api import expect

from tests.server.desk import ledger
from tests.server.serving import client_of, in_a_thread
from tests.server.tenants import make_app, make_desk, run

pytestmark = pytest.mark.xdist_group("viewer")
expect.set_options(timeout=20_000)


@pytest.fixture
def client(folder):
    with make_desk("log.db") as desk, in_a_thread(make_app(desk)) as url, client_of(url) as client:
        run(client, "ada", "a", "call refund")
        run(client, "bob", "b", "call refund")
        yield client


def test_an_operator_logs_in_with_their_key_and_answers_and_chats_for_their_tenant(page, client):
    page.goto(str(client.base_url))
    page.fill("#token", "sam")
    page.keyboard.press("Enter")
    expect(page.locator("#operator")).to_have_text("sam tenant acme")
    expect(page.locator("a.row-link")).to_have_count(1)
    expect(page.locator("#unanswered")).to_have_text("1")

    page.goto(f"{client.base_url}#log?id=desk/bob/b")
    expect(page.locator("main")).to_contain_text("There is no such log")

    page.click("text=Inbox")
    page.get_by_role("button", name="Approve").click()
    expect(page.locator(".question")).to_contain_text("Approved by you.")

    page.click(".frame-places >> text=Chat")
    for prompt in ("Hello there.", "And again."):
        page.get_by_label("Your message").fill(prompt)
        page.keyboard.press("Enter")
        expect(page.locator(".reply").last).to_contain_text(prompt)
        expect(page.get_by_role("button", name="Regenerate")).to_be_visible()
    page.get_by_label("Open its log").click()
    expect(page.locator(".message.assistant")).to_have_count(2)
    assert len(ledger()) == 1


def test_a_cookie_logs_in_and_an_operator_with_a_rule_is_offered_only_what_they_may_do(page, client):
    run(client, "abe", "c", "call refund")
    page.context.add_cookies([{"name": "key", "value": "sue", "url": str(client.base_url)}])
    page.goto(f"{client.base_url}#inbox")
    expect(page.locator(".question button:visible")).to_have_text(["Approve", "Deny"])

    page.goto(f"{client.base_url}#log?id=desk/abe/c")
    expect(page.get_by_role("button", name="Cancel the run")).to_be_visible()
    expect(page.get_by_text("Fork from here")).to_be_hidden()

    page.goto(f"{client.base_url}#chat?agent=desk&id=desk/abe/c")
    expect(page.locator(".question")).to_contain_text("somebody else's answer")
    expect(page.locator(".question button")).to_have_count(0)
