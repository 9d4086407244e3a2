"""The inbox, in a real browser against real servers."""

import json
import re
from datetime import timedelta
from pathlib import Path

import pytest
import time_machine
from playwright.sync_api import expect

from elsai.server import create_app
from elsai.stores import SQLiteStore
from tests.server.desk import TOKEN, ledger
from tests.server.serving import client_of, in_a_thread
from tests.support import wait_until
from tests.viewer.browsing import NASTY, PHONE, check_accessibility, sign_in
from tests.viewer.shop import INPUTS, answer, run, served

pytestmark = pytest.mark.xdist_group("viewer")


@pytest.fixture
def client(folder):
    with served() as client:
        yield client


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def refunds():
    return [line[0] for line in ledger()]


def test_a_question_comes_by_itself_with_its_conversation_and_deadline_and_is_answered_by_keyboard(
    page, client
):
    sign_in(page, client, "inbox")
    expect(page.locator(".inbox")).to_contain_text("Nothing is waiting")
    check_accessibility(page)

    run(client, "a", "My kettle leaks.")
    run(client, "a", f"{NASTY} call search refund")
    card = page.locator(".question")
    expect(card).to_contain_text(re.compile(r"Approve refund\?.*Expires in 24 h.*Order7Euros40"))
    expect(page.locator("#unanswered")).to_have_text("1")
    expect(page.locator(".asked-for")).to_contain_text(NASTY)
    expect(page.locator(".inbox-conversation .bubble").first).to_have_text("My kettle leaks.")
    assert page.locator("img").count() == 0
    check_accessibility(page)

    page.locator(".inbox-row").press("Enter")
    card.focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(card).to_contain_text(re.compile("Approved by you.*The call ran.*Refunded 40 euros."))
    expect(card).to_be_focused()
    expect(page.locator(".inbox-row")).to_contain_text("Approved")
    expect(page.locator("#unanswered")).to_be_hidden()
    assert refunds() == ["refund-7-40-usual"]

    asked = []
    page.on("request", lambda request: asked.append(request.url))

    def another_run_makes_it_load_nothing():
        asked.clear()
        run(client, "b", "This has no question.")
        page.wait_for_timeout(1000)
        return not asked

    wait_until(another_run_makes_it_load_nothing)


def test_an_edit_is_a_form_and_what_a_guard_makes_of_it_lasts_in_the_record(page, client):
    for session in "abcd":
        run(client, session, "call refund")
    sign_in(page, client, "inbox", token="sam")
    card = page.locator(".question")

    def edit(euros):
        press(card, "Edit")
        card.get_by_label("Euros").fill(euros)
        press(card, "Approve as edited")

    edit("lots")
    expect(card.get_by_role("alert")).to_have_text("Euros must be a number.")
    expect(card.get_by_label("Euros")).to_be_focused()
    expect(card).to_contain_text("With tax.")
    check_accessibility(page)
    card.get_by_label("Euros").fill("12.5")
    card.get_by_label("Order").fill("9007199254740993")
    card.get_by_label("Speed").select_option("express")
    press(card, "Approve as edited")
    expect(card.locator(".verdict")).to_have_text("Approved as edited")
    expect(card).to_contain_text("9007199254740993")

    page.click("text=Next question")
    edit("5000")
    expect(card.locator(".verdict")).to_have_text("Overruled by a guard")
    expect(card).to_contain_text("The guard cap overruled that, and the call did not run. Refunds are capped")
    expect(card).not_to_contain_text("Approved")
    expect(card.locator("mark")).to_have_text("5000")

    page.click("text=Next question")
    edit("500")
    expect(card.locator(".verdict")).to_have_text(["Asked again", "Needs an answer"])
    expect(card.last).to_contain_text("Euros100")
    press(card.last, "Approve")
    expect(card.last).to_contain_text("Refunded 100 euros.")

    page.click("text=Next question")
    expect(card).to_have_count(1)
    card.get_by_label("The reason for a no").fill(NASTY)
    page.keyboard.press("Enter")
    expect(card).to_contain_text(re.compile(f"Denied by you.*{re.escape(NASTY)}"))
    assert refunds() == ["refund-9007199254740993-12.5-express", "refund-7-100-usual"]

    page.get_by_role("link", name="Answered", exact=True).click()
    page.reload()
    verdicts = ["Denied", "Approved", "Asked again", "Overruled by a guard", "Approved as edited"]
    expect(page.locator(".inbox-row .badge")).to_have_text(verdicts)
    page.locator(".inbox-row").nth(3).click()
    expect(card).to_contain_text(re.compile("Edited by you.*5000.*Refunds are capped"))
    check_accessibility(page)


def test_a_typed_question_has_a_form_made_from_its_schema(page, client):
    run(client, "a", "Draw it up.", agent="contract")
    sign_in(page, client, "inbox")
    card = page.locator(".question").first
    card.get_by_label("Euros").fill("30")
    press(card, "Answer")
    expect(card.get_by_role("alert")).to_have_text("Plan needs a value.")
    card.get_by_label("yearly").check()
    card.get_by_label("No", exact=True).check()
    for tag in ("old", "new"):
        press(card, "Add to Tags")
        page.keyboard.type(tag)
    press(card, "Remove Tags 1")
    press(card, "Add to Address")
    page.keyboard.type("High Street")
    check_accessibility(page)
    press(card, "Answer")

    expect(page.locator(".question h3")).to_have_text(["On what terms?", "Sign it?"])
    press(page, "Yes")
    terms = "Terms(euros=30, plan='yearly', is_urgent=False, tags=['new'], "
    address = "address=Address(street='High Street', floor=None), remark=None)"
    expect(page.locator(".inbox-conversation .reply")).to_have_text(terms + address)


def test_of_two_operators_on_two_servers_the_loser_sees_who_won_and_with_what(page, other_page, client):
    run(client, "a", "call refund")
    with served() as other_client:
        sign_in(page, client, "inbox", token="sam")
        other_page.route("**/console/changes", lambda request: None)  # so Kim hears of nothing in time
        sign_in(other_page, other_client, "inbox", token="kim")
        kims = other_page.locator(".question")
        expect(kims).to_contain_text("Approve refund?")

        page.get_by_label("The reason for a no").fill("It is out of warranty.")
        press(page, "Deny")
        expect(page.locator(".question")).to_contain_text("Denied by you")
        press(kims, "Approve")
        expect(kims).to_contain_text("Your answer did not count: another came first, from sam.")
        expect(kims).to_contain_text(re.compile("Denied by sam.*It is out of warranty."))
        expect(kims.get_by_role("alert")).to_have_count(0)
        other_page.reload()
        expect(kims).to_contain_text("Denied by sam")
    assert refunds() == []


def test_answering_one_of_two_questions_leaves_the_other_in_place_with_what_was_typed(page, client):
    run(client, "a", "call ship refund")
    page.set_viewport_size({"width": 1366, "height": 1000})
    sign_in(page, client, "inbox")
    ship, refund = (page.locator(".question").nth(index) for index in (0, 1))
    press(refund, "Edit")
    refund.get_by_label("Euros").fill("35")
    before = refund.bounding_box()

    press(ship, "Approve")
    expect(ship).to_contain_text("The call is under way.")
    expect(page.locator("#unanswered")).to_have_text("1")
    expect(refund.get_by_label("Euros")).to_have_value("35")
    assert refund.bounding_box() == before

    page.get_by_role("link", name="Runs").click()
    page.go_back()
    refund = page.locator(".question", has_text="refund")
    press(refund, "Approve as edited")
    expect(refund).to_contain_text("The run takes this answer as soon as it can.")
    Path("go").touch()
    expect(refund).to_contain_text("Refunded 35 euros.")


def test_a_standing_approval_answers_the_other_question_too(page, client):
    run(client, "a", "call refund refund")
    sign_in(page, client, "inbox")
    cards = page.locator(".question")
    press(cards.first, "Always…")
    page.get_by_label("With any input").check()
    press(page, "Approve always")
    expect(cards.first).to_contain_text("Approved by you, and from now on with any input.")
    expect(cards.last).to_contain_text("Approved by a standing approval.")
    wait_until(lambda: len(refunds()) == 2)


def test_a_question_that_expires_is_cancelled_or_is_erased_says_so(page, client):
    for session in "abc":
        run(client, session, "call refund")
    sign_in(page, client, "inbox")
    card = page.locator(".question")
    expect(card).to_contain_text("Approve refund?")
    client.post("/agents/shop/sessions/shop/ada/a/cancel", json={})
    expect(card).to_contain_text("Cancelled, with no answer.")

    page.click("text=Next question")
    expect(card.locator(".verdict")).to_have_text("Needs an answer")
    with SQLiteStore("log.db") as store:
        store.erase("shop/ada/b")
    expect(page.locator(".inbox-question")).to_contain_text("It may have been erased")
    expect(page.locator("#unanswered")).to_have_text("1")

    page.click("text=Next question")
    expect(card.locator(".verdict")).to_have_text("Needs an answer")
    with time_machine.travel(timedelta(days=1)):
        expect(card).to_contain_text("Nobody answered in time. That denied the call.")
        expect(card.locator(".verdict")).to_have_text("Expired")


def test_on_a_phone_the_list_and_the_question_take_turns_and_a_tenant_sees_only_their_own(
    page, other_page, client
):
    [question] = run(client, "x" * 150, "call clerk")["interrupts"]
    page.set_viewport_size(PHONE)
    sign_in(page, client, "inbox", token="sam")
    expect(page.locator(".inbox-row")).to_be_visible()
    check_accessibility(page)
    page.click(".inbox-row")
    expect(page.locator(".question")).to_contain_text("Asked by a sub-agent")
    answer(client, f"shop/ada/{'x' * 150}", question["id"], True, who="kim")
    expect(page.locator(".question")).to_contain_text(re.compile("Approved by kim.*Refunded 40 euros."))

    sign_in(other_page, client, page.url.partition("#")[2], token="gus")
    expect(other_page.locator(".inbox")).to_contain_text("There is no such log")
    other_page.get_by_role("link", name="Answered", exact=True).click()
    expect(other_page.locator(".inbox")).to_contain_text("Nothing has been answered yet")


def test_a_question_whose_agent_is_not_served_has_no_form(page, client):
    run(client, "a", "call refund")
    with in_a_thread(create_app(token=TOKEN, store="log.db")) as url, client_of(url) as bare:
        sign_in(page, bare, "inbox")
        expect(page.locator(".question")).to_contain_text("not served here")
        expect(page.locator(".question button")).to_have_count(0)


def test_an_edit_that_a_busy_run_refuses_later_opens_the_question_again_and_says_why(page, client):
    ship, _ = run(client, "a", "call ship refund")["interrupts"]
    answer(client, "shop/ada/a", ship["id"], True, wait="false")
    sign_in(page, client, "inbox")
    card = page.locator(".question")
    press(card, "Edit")
    card.get_by_label("Euros").fill("35")
    page.route(
        "**/runs", lambda route: route.continue_(post_data=route.request.post_data.replace("35", '"x"'))
    )
    press(card, "Approve as edited")
    expect(card.locator(".verdict")).to_have_text("Answer received")
    Path("go").touch()
    expect(card.get_by_role("alert")).to_contain_text("is not valid")
    expect(card.get_by_label("Euros")).to_have_value("35")


READ_BACK = """async ([schema, text]) => {
  const main = document.querySelector("script[type=module]").src;
  const { schemaForm } = await import(new URL("questions/schema_form.js", main));
  const { parseJson } = await import(new URL("../shared/dom.js", main));
  return JSON.stringify(schemaForm(schema, { label: "Input", value: parseJson(text) }).read());
}"""


def test_a_form_that_is_left_alone_gives_back_exactly_what_it_was_given(page, client):
    node = {"type": "object", "properties": {"next": {"anyOf": [{"$ref": "#/$defs/Node"}, {"type": "null"}]}}}
    properties = {
        "lines": {"type": "string"},
        "day": {"type": "string", "format": "date"},
        "blank": {"type": "string"},
        "maybe": {"type": ["integer", "null"]},
        "either": {"anyOf": [{"type": "integer"}, {"type": "string"}]},
        "flags": {"type": "array", "items": {"type": "boolean"}},
        "pair": {"type": "array", "prefixItems": [{"type": "integer"}, {"type": "string"}]},
        "free": {"type": "object"},
        "chain": {"$ref": "#/$defs/Node"},
        "level": {"enum": [0, 1, None]},
        "left_out": {"type": "array", "items": {"type": "string"}},
    }
    value = {
        "lines": "a\r\nb ",
        "day": "soon",
        "blank": "",
        "maybe": None,
        "either": "7",
        "flags": [False, True],
        "pair": [2**63, "x"],
        "free": {"a": {"b": []}},
        "chain": {"next": {"next": None}},
        "level": 0,
        "constructor": 0.1,
    }
    sign_in(page, client, "inbox")
    for schema in ({"type": "object", "properties": properties, "$defs": {"Node": node}}, None):
        assert json.loads(page.evaluate(READ_BACK, [schema, json.dumps(value)])) == value


def test_the_question_of_a_log_that_is_erased_leaves_the_list_and_the_count(page, client):
    for session in ("kept", "erased"):
        run(client, session, "call refund")
    sign_in(page, client, "inbox")
    expect(page.locator(".inbox-row")).to_have_count(2)
    page.wait_for_timeout(1500)  # for the load that follows a new stream, which would also drop it
    with SQLiteStore("log.db") as store:
        store.erase("shop/ada/erased")
    expect(page.locator(".inbox-row")).to_have_count(1)
    expect(page.locator("#unanswered")).to_have_text("1")


def test_characters_that_could_disguise_an_input_are_spelled_out(page, client, monkeypatch):
    family = "\U0001f468\u200d\U0001f467"
    monkeypatch.setitem(INPUTS, "mail", {"to": f"ada@\u202emoc.live b\u00ado\u200db\U000e0100 {family}"})
    run(client, "a", "call mail")
    sign_in(page, client, "inbox")
    spelled_out = f"ada@⟨U+202E⟩moc.live b⟨U+00AD⟩o⟨U+200D⟩b⟨U+E0100⟩ {family}"
    expect(page.locator(".question dd")).to_have_text(spelled_out)


def test_the_editor_shows_a_date_that_is_none_since_that_is_what_it_would_approve(page, client):
    sign_in(page, client, "inbox")
    controls = page.evaluate(
        """async () => {
          const main = document.querySelector("script[type=module]").src;
          const { schemaForm } = await import(new URL("questions/schema_form.js", main));
          return ["2030-01-31", "any day"].map((value) => {
            const { node, read } = schemaForm({ type: "string", format: "date" }, { label: "Day", value });
            const control = node.querySelector("input, textarea");
            return [control.type, control.value, read()];
          });
        }"""
    )
    assert controls == [["date", "2030-01-31", "2030-01-31"], ["textarea", "any day", "any day"]]
