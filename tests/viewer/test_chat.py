"""The chat, in a real browser against a real server."""

import re
from base64 import b64decode
from pathlib import Path

import pytest
from playwright.sync_api import expect

from elsai.stores import SQLiteStore
from tests.server.desk import ledger
from tests.viewer.browsing import NASTY, PHONE, check_accessibility, sign_in
from tests.viewer.shop import agents, run, served

pytestmark = pytest.mark.xdist_group("viewer")

PIXEL = b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


@pytest.fixture
def client(folder):
    with served(max_body_bytes=100_000) as client:
        yield client


def say(page, text):
    box = page.get_by_label("Your message")
    box.fill(text)
    box.press("Enter")
    expect(box).to_have_value("")
    expect(page.locator(".bubble").last).to_contain_text(text[:20])


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).last.click()


def test_markdown_is_shown_whole_and_safely_and_its_code_can_be_copied(page, client):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    sign_in(page, client, "chat")
    expect(page.locator(".chat")).to_contain_text("Answers about orders.")
    check_accessibility(page)

    say(page, "report")
    reply = page.locator(".reply").last
    expect(reply.locator("strong")).to_have_text("has shipped")
    expect(reply.locator("td")).to_have_text(["Kettle", "40"])
    press(page, "Copy the code")
    expect(page.locator(".toast")).to_have_text("Copied.")
    assert page.evaluate("navigator.clipboard.readText()") == 'print("<tea>")'

    say(
        page,
        f"{NASTY} ![x](http://127.0.0.1:1/x.png) [a](javascript:alert(1)) [b](#token=x) {'long ' * 600}END",
    )
    expect(reply).to_contain_text(re.compile(f"^{re.escape(NASTY)}.*END$"))
    expect(reply.locator("a")).to_have_text(["[Image: x]"])
    assert page.locator("img").count() == 0
    check_accessibility(page)


def test_chats_are_listed_by_title_and_a_draft_outlasts_a_reload(page, other_page, client):
    sign_in(page, client, "chat", token="sam")
    say(page, "Where is my kettle?")
    page.click("text=New chat")
    expect(page.locator(".welcome")).to_be_visible()
    say(page, "And my toaster?")
    titles = page.locator(".chat-list .title")
    expect(titles).to_have_text(["And my toaster?", "Where is my kettle?"])

    page.get_by_label("Your message").fill("Half a thought")
    page.set_input_files("[type=file]", {"name": "a.txt", "mimeType": "text/plain", "buffer": b"Hi."})
    expect(page.locator(".composer .attachment")).to_have_text("a.txt")
    page.reload()
    expect(page.get_by_label("Your message")).to_have_value("Half a thought")
    expect(page.locator(".composer .attachment")).to_have_text("a.txt")

    page.set_viewport_size(PHONE)
    press(page, "Your chats")
    check_accessibility(page)
    titles.last.click()
    expect(page.locator(".reply")).to_have_text("Where is my kettle?")
    expect(page.get_by_label("Your message")).to_have_value("")
    press(page, "Delete this conversation")
    press(page, "Delete")
    expect(titles).to_have_text(["And my toaster?"])

    sign_in(other_page, client, "chat", token="sam")
    expect(other_page.locator(".chat-list .title")).to_have_text(["And my toaster?"])


def test_a_reply_streams_through_a_reload_and_a_message_waits_its_turn_or_comes_back(page, client):
    sign_in(page, client, "chat")
    say(page, "story")
    expect(page.locator(".reply strong")).to_have_text("upon")
    page.reload()
    expect(page.locator(".reply")).to_have_text("Once upon")

    say(page, "Never mind.")
    expect(page.locator(".queued")).to_contain_text("The agent has not seen it yet")
    check_accessibility(page)
    press(page, "Stop")
    expect(page.locator(".setback")).to_contain_text("Stopped before it had finished")
    expect(page.get_by_label("Your message")).to_have_value("Never mind.")
    expect(page.locator(".bubble")).to_have_text(["story"])

    say(page, "Another story")
    say(page, "Next.")
    expect(page.locator(".queued")).to_have_count(1)
    Path("go").touch()
    expect(page.locator(".reply")).to_have_text(["Once upon", "Once upon a time.", "Next."])
    expect(page.locator(".queued")).to_have_count(0)
    expect(page.get_by_role("button", name="Stop")).to_be_hidden()
    expect(page.get_by_label("Your message")).to_have_value("")


def test_a_queued_message_that_somebody_else_cancels_comes_back_with_its_file_and_the_reason(page, client):
    run(client, "a", "call track")
    sign_in(page, client, "chat?id=shop/ada/a")
    page.set_input_files("[type=file]", {"name": "a.txt", "mimeType": "text/plain", "buffer": b"Hi."})
    expect(page.locator(".composer .attachment")).to_have_text("a.txt")
    say(page, "First.")
    say(page, "Second.")
    page.reload()
    expect(page.locator(".queued")).to_have_count(2)
    client.post("/agents/shop/sessions/shop/ada/a/cancel")
    expect(page.get_by_label("Your message")).to_have_value(
        re.compile(r"^(First\.\s+Second|Second\.\s+First)\.$")
    )
    expect(page.locator(".composer .attachment")).to_have_text("a.txt")
    expect(page.get_by_role("alert")).to_contain_text("It was cancelled before it began.")


def test_files_are_attached_and_stay_through_an_edit_and_replies_are_regenerated_and_rated(page, client):
    sign_in(page, client, "chat")
    page.set_input_files(
        "[type=file]", {"name": "big.txt", "mimeType": "text/plain", "buffer": b"x" * 90_000}
    )
    expect(page.get_by_role("alert")).to_contain_text("big.txt is too large")
    files = [
        {"name": "dot.png", "mimeType": "image/png", "buffer": PIXEL},
        {"name": "café.csv", "mimeType": "application/vnd.ms-excel", "buffer": "é,1".encode("cp1252")},
    ]
    page.set_input_files("[type=file]", files)
    expect(page.locator(".composer .attachment")).to_have_count(2)
    say(page, "roll")
    replies = page.locator(".reply")
    expect(replies).to_have_text(["Roll 1."])
    press(page, "Regenerate")
    expect(replies).to_have_text(["Roll 2."])

    say(page, "Thanks.")
    expect(page.get_by_label("Edit this message")).to_have_count(2)
    page.get_by_label("Edit this message").first.click()
    page.get_by_label("Message", exact=True).fill("Please roll")
    page.keyboard.press("Enter")
    expect(replies).to_have_text(["Roll 3."])
    expect(page.get_by_label("Your message")).to_be_focused()
    expect(page.locator(".chat-list .title")).to_have_text(["Please roll"])
    expect(page.locator(".prompt .attachment")).to_have_text(["dot.png", "café.csv"])
    expect(page.locator(".prompt img")).to_have_js_property("naturalWidth", 1)
    with page.expect_download() as saving:
        page.click("text=café.csv")
    assert Path(saving.value.path()).read_text("utf-8") == "é,1"

    press(page, "Bad reply")
    press(page, "Add a comment")
    page.get_by_label("Comment", exact=True).fill("Too low.")
    press(page, "Save")
    expect(page.locator("dialog")).to_have_count(0)
    page.reload()
    expect(page.get_by_label("Bad reply")).to_have_attribute("aria-pressed", "true")
    check_accessibility(page)
    with SQLiteStore("log.db") as store:
        [log] = store.find()
        *_, rating = store.read(log.session_id)
    assert (rating.about, rating.name, rating.score, rating.comment) == (4, "operator", 0, "Too low.")


def test_a_failure_progress_a_sleep_and_a_handoff_each_look_like_what_they_are(page, client):
    sign_in(page, client, "chat")
    say(page, "flaky")
    expect(page.locator(".failed-try")).to_contain_text("Overloaded.")
    say(page, "fail")
    failure = page.locator(".setback")
    expect(failure).to_contain_text("The run failedModelError: The model is down.")
    expect(failure.get_by_text("See the trace")).to_have_attribute(
        "href", re.compile(r"#log\?id=.*&event=\d+")
    )
    check_accessibility(page)
    Path("mended").touch()
    press(page, "Retry")
    expect(page.locator(".reply").last).to_have_text("fail")

    say(page, "call pack track")
    expect(page.locator(".progress", has_text="Packing")).to_contain_text("1 of 3")
    page.click("summary:has-text('pack')")
    Path("go").touch()
    expect(page.locator(".call-details")).to_contain_text("Packed.")
    expect(page.locator(".wait")).to_contain_text("Waits for the signal delivered, until")
    expect(page.locator(".chat-heading .status")).to_have_text("Sleeping")
    check_accessibility(page)
    press(page, "Stop")

    say(page, "call transfer_to_billing")
    expect(page.locator(".divider").last).to_have_text("shop handed the conversation to billing")
    expect(page.locator(".speaker b").last).to_have_text("billing")
    expect(page.locator(".call b")).to_have_text(["pack", "track"])


def test_a_workflow_shows_its_steps_and_its_questions_are_answered_in_place(page, client):
    sign_in(page, client, "chat")
    page.get_by_label("Agent").select_option("contract")
    expect(page.locator(".welcome")).to_contain_text("Talk to contract")
    say(page, "Draw it up.")
    expect(page.locator(".step summary")).to_have_text(
        [re.compile("look.*Done"), re.compile("terms.*Needs an")]
    )
    page.get_by_label("Euros").fill("30")
    page.get_by_label("monthly").check()
    page.get_by_label("Yes").check()
    check_accessibility(page)
    press(page, "Answer")
    press(page, "No")
    expect(page.locator(".reply")).to_have_text("Not signed.")


def test_a_question_that_appears_under_the_pointer_takes_no_click_that_was_meant_for_another(page, client):
    sign_in(page, client, "chat")
    say(page, "Hi.")
    page.evaluate(
        """() => new MutationObserver(() => document.querySelector(".question.open button")?.click())
          .observe(document.querySelector(".entries"), { childList: true })"""
    )
    say(page, "call refund")
    press(page, "Deny")
    expect(page.locator(".question")).to_contain_text("Denied by you")
    assert ledger() == []


def test_an_agent_that_needs_a_label_asks_the_token_for_it_and_gives_a_tenant_their_own(
    page, other_page, client
):
    sign_in(page, client, "chat?agent=butler")
    expect(page.locator(".welcome")).to_contain_text("Notes are kept per caller.")
    page.get_by_label("Your message").fill("Hi.")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("butler needs the label caller. Give it a value.")
    page.keyboard.type("ada")
    press(page, "Add a label")
    page.keyboard.type("tenant")
    page.get_by_label("A label's value").fill("acme")
    check_accessibility(page)
    press(page, "Send")
    expect(page.locator(".chat-heading .chip")).to_have_text(["tenant acme", "caller ada"])
    expect(page.locator(".reply")).to_have_text("Hi.")

    sign_in(other_page, client, "chat?agent=butler", token="gus")
    say(other_page, "Hello.")
    expect(other_page.locator(".reply")).to_have_text("Hello.")
    expect(other_page.locator(".chat-list .title")).to_have_text(["Hello."])
    other_page.goto(page.url)
    expect(other_page.locator(".chat")).to_contain_text("There is no such conversation")


def test_a_long_conversation_opens_at_its_end_and_reading_back_is_not_disturbed(page, client):
    with agents("log.db")[0] as shop:
        session = shop.session("long")
        for number in range(60):
            session(f"Line {number}.")
    sign_in(page, client, "chat?id=long")
    bubbles = page.locator(".bubble")
    expect(bubbles.last).to_be_in_viewport()
    oldest = page.locator(".bubble", has_text=bubbles.first.inner_text())
    page.get_by_text("Show earlier messages").scroll_into_view_if_needed()
    place = oldest.bounding_box()["y"]
    press(page, "Show earlier messages")
    expect(bubbles).to_have_count(60)
    client.post("/agents/shop/sessions/long/runs", json={"prompt": "Line 60."})
    expect(bubbles).to_have_text([f"Line {number}." for number in range(61)])
    assert oldest.bounding_box()["y"] == pytest.approx(place, abs=2)
    press(page, "Go to the end")
    expect(bubbles.last).to_be_in_viewport()

    expect(page.locator(".composer")).to_contain_text("This is not your own chat.")
    page.get_by_role("link", name="Chat", exact=True).click()
    expect(page.locator(".welcome")).to_be_visible()
