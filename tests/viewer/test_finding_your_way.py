"""Searching, linking and moving about in the page."""

import re

import pytest
from playwright.sync_api import expect

from elsai import hooks as h
from elsai import tool
from elsai.errors import ModelError
from elsai.replay import read_log
from elsai.testing import tool_call
from elsai.viewer import render
from tests.support import ADD, ROOT, add, scripted
from tests.viewer.browsing import check_accessibility

pytestmark = pytest.mark.xdist_group("viewer")

SEARCH = "[type=search]"


def busy():
    """Two invocations, with a sub-agent, a failed call, and at the end two questions."""
    clerk, _ = scripted([{"reasoning": "Behind the sofa?"}, {"text": "Looked."}], name="clerk")
    tools = [
        add,
        tool(add, name="refund", approval=True, description="Pay. " * 80 + "The end."),
        clerk.as_tool(),
    ]
    questions = [tool_call("refund", a=1, b=2), tool_call("refund", a=3, b=4)]
    agent, _ = scripted(
        tool_call("clerk", prompt="Look."), tool_call("add"), "One.", questions, tools=tools, name="boss"
    )
    agent('Look in C:\\temp for {"order":13}.')
    agent("Refund.")
    return render(agent.log, agent.store)


def test_a_search_from_the_end_of_a_long_log_shows_its_matches_and_the_keys_work(visit):
    agent, _ = scripted(*[ADD] * 5, tool_call("add", a=777, b=1), *[ADD] * 1100, "Done.")
    agent("Go.")
    page = visit(render(agent.log))
    page.fill(SEARCH, '"a":777')
    assert page.locator(".timeline .row").first.is_visible()
    expect(page.locator(".timeline mark").first).to_have_text('"a":777')
    page.keyboard.press("ArrowDown")
    expect(page.locator(".timeline [aria-current=true]")).to_be_visible()
    page.click(".timeline .row")
    page.keyboard.press("End")
    expect(page.locator(".timeline .row").last).to_have_attribute("aria-current", "true")


def test_what_is_on_screen_is_found_and_questions_come_first(visit):
    page = visit(busy())
    expect(page.locator(".standing code")).to_have_text(['refund({"a":1,"b":2})', 'refund({"a":3,"b":4})'])
    for words in ('"order":13', "C:\\temp"):
        page.fill(SEARCH, words)
        expect(page.locator(".timeline mark")).to_have_text([words] * 2)


@pytest.mark.parametrize("width", [900, 360])
def test_a_narrow_window_is_usable(visit, page, width):
    page.set_viewport_size({"width": width, "height": 740})
    visit(busy(), "#5/Waterfall")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    expect(page.locator(".event-card h2")).to_be_in_viewport()
    assert page.locator(".track").first.bounding_box()["width"] > 60


def test_the_waterfall_has_the_chosen_range_and_figures_that_agree(visit):
    page = visit(busy(), "#1/Waterfall")
    expect(page.locator(".totals")).to_contain_text("75 tokens")
    expect(page.locator(".tab-panel .facts")).to_contain_text(re.compile("All runs.*50 in \\+ 25 out"))
    expect(page.locator(".span").nth(1)).to_contain_text('clerk {"prompt":"Look."}')
    expect(page.locator(".slowest")).to_have_count(1)
    page.get_by_label("Which run").select_option("2")
    expect(page.locator(".span")).to_have_text([re.compile("model → refund, refund")])


def test_a_search_goes_into_sub_agents_and_the_address_keeps_the_place(visit):
    page = visit(busy())
    page.fill(SEARCH, "THE SOFA")
    expect(page.locator(".timeline [role=status]")).to_have_text("2 events match, 2 in sub-agents")
    page.keyboard.press("Enter")
    page.reload()
    expect(page.locator("h1")).to_have_text("boss › clerk")  # noqa: RUF001
    expect(page.locator(".event-card h2")).to_have_text("#5 Message added")
    expect(page.locator(".tab-panel mark")).to_have_text("the sofa")
    page.click("h1 >> text=boss")
    expect(page.locator(".event-card")).to_contain_text('clerk({"prompt":"Look."})')


def test_a_match_deep_in_a_long_text_or_in_a_folded_part_is_marked_and_in_view(visit):
    agent, _ = scripted("İ hay.\n" * 2000 + "A needle (sharp).\n" + "Hay.\n" * 200)
    agent("Go.")
    page = visit(render(agent.log))
    page.fill(SEARCH, "NEEDLE (")
    expect(page.locator(".tab-panel mark")).to_have_text("needle (")
    expect(page.locator(".tab-panel mark")).to_be_in_viewport()
    page = visit(busy(), "#3/Request?search=the+end.")
    expect(page.locator(".tab-panel details[open] > .text mark")).to_be_in_viewport()


def test_the_main_events_show_a_reply_with_its_event_and_the_keys_work_after_a_click_in_the_panel(visit):
    page = visit(busy(), "#1")
    page.click(".message")
    page.keyboard.press("ArrowDown")
    expect(page.locator(".event-card h2")).to_have_text("#4 Model replied")
    expect(page.locator(".message.assistant")).to_contain_text("Look.")
    page.keyboard.press("e")
    expect(page.locator(".event-card h2")).to_contain_text("Tool invalid")
    page.keyboard.press("/")
    expect(page.locator(SEARCH)).to_be_focused()


def test_the_keyboard_reaches_everything(visit):
    page = visit(busy())
    reached = set()
    for _ in range(16):
        page.keyboard.press("Tab")
        reached.add(page.evaluate("document.activeElement.ariaLabel"))
    assert {"Search the events", "Which run", "Events", "Conversation"} <= reached
    page.get_by_role("tab", name="Conversation").press("ArrowLeft")
    expect(page.get_by_role("tab", name="Event", selected=True)).to_be_focused()


def test_every_tab_can_be_read_light_dark_and_on_a_phone(visit):
    page = visit(render(read_log(ROOT / "specs/logs/v1/everything.jsonl")))
    for tab in ("Conversation", "Request", "Waterfall"):
        page.get_by_role("tab", name=tab).click()
        check_accessibility(page)


def test_the_address_keeps_the_tab_and_says_what_it_cannot_find(visit):
    page = visit(busy())
    page.click(".tab-list >> text=Request")
    assert page.evaluate("document.querySelector('.tab-panel').scrollTop") == 0
    page.reload()
    page.click("summary >> text=refund")
    expect(page.locator("details[open] div.text")).to_contain_text("The end.")

    page = visit(busy(), "#9999")
    expect(page.locator(".fault")).to_contain_text("There is no event 9999")
    page = visit(busy(), "#3")
    page.get_by_label("Which events").select_option("model")
    page.click(".next-error")
    expect(page.locator(".timeline [aria-current=true]")).to_contain_text("Tool invalid")
    page.go_back()
    expect(page.locator(".event-card h2")).to_have_text("#3 Model called")


def test_earlier_messages_keep_the_place_and_dropped_ones_can_be_read(visit):
    agent, _ = scripted(*[ADD] * 60, "Done.")
    agent("Go.")
    page = visit(render(agent.log))
    page.locator(".earlier").scroll_into_view_if_needed()
    first = page.locator(".message .who a").first
    label, top = first.inner_text(), first.bounding_box()["y"]
    page.click(".earlier")
    assert page.locator(f".who > a:text-is('{label}')").bounding_box()["y"] == pytest.approx(top, abs=2)
    expect(page.locator(".message.gone").first).to_be_attached()


def test_a_stopped_call_is_not_sent_and_a_long_error_can_be_read(visit):
    def stop(event: h.BeforeModelCallEvent):
        return h.Stop("No.")

    agent, _ = scripted(hooks=[stop])
    agent("Go.")
    expect(visit(render(agent.log), "#3/Waterfall").locator(".span")).to_contain_text("not sent")

    agent, _ = scripted(ModelError("Very,\n" * 1000 + "very bad."))
    with pytest.raises(ModelError):
        agent("Go.")
    card = visit(render(agent.log)).locator(".event-card")
    expect(card).to_contain_text("very bad.")
    assert card.evaluate("(card) => card.clientHeight >= card.scrollHeight && card.clientHeight > 10_000")
