"""Searching, linking and moving about in the page."""

import re

import pytest
from playwright.sync_api import expect

from elsai import hooks as h
from elsai import tool
from elsai.errors import ModelError
from elsai.testing import tool_call
from elsai.viewer import render
from tests.support import ADD, add, scripted

pytestmark = pytest.mark.xdist_group("viewer")

CONTRAST = """(selector) => {
  const context = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (colour) => {
    context.fillStyle = colour;
    context.fillRect(0, 0, 1, 1);
    const parts = [...context.getImageData(0, 0, 1, 1).data];
    const [r, g, b] = parts.map((part) => ((part / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const node = document.querySelector(selector);
  const paper = luminance(getComputedStyle(document.body).backgroundColor);
  const ratio = luminance(getComputedStyle(node).color) / paper;
  return getComputedStyle(node.parentNode).opacity === "1" && Math.max(ratio, 1 / ratio);
}"""


def busy():
    """Two invocations, with a sub-agent, a failed call, and at the end two questions."""
    clerk, _ = scripted("Looked.", name="clerk")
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
    page.fill("#search", '"a":777')
    assert page.locator("#timeline .row").first.is_visible()
    expect(page.locator("#timeline mark").first).to_have_text('"a":777')
    page.keyboard.press("ArrowDown")
    expect(page.locator("#timeline [aria-current=true]")).to_be_visible()
    page.click("#timeline .row")
    page.keyboard.press("End")
    expect(page.locator("#timeline .row").last).to_have_attribute("aria-current", "true")


def test_what_is_on_screen_is_found_and_questions_come_first(visit):
    page = visit(busy())
    expect(page.locator("#waiting code")).to_have_text(['refund({"a":1,"b":2})', 'refund({"a":3,"b":4})'])
    for words in ('"order":13', "C:\\temp"):
        page.fill("#search", words)
        expect(page.locator("#timeline mark")).to_have_text([words] * 2)


@pytest.mark.parametrize("width", [640, 480, 375])
def test_a_narrow_window_is_usable(visit, page, width):
    page.set_viewport_size({"width": width, "height": 740})
    visit(busy(), "#5/Waterfall")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    expect(page.locator("#card h2")).to_be_in_viewport()
    assert page.locator(".track").first.bounding_box()["width"] > 60


def test_the_waterfall_has_the_chosen_range_and_figures_that_agree(visit):
    page = visit(busy(), "#1/Waterfall")
    expect(page.locator("#totals")).to_contain_text("tokens 75")
    expect(page.locator("#panel .lead")).to_contain_text(re.compile("All invocations.*50 in \\+ 25 out"))
    expect(page.locator(".span").nth(1)).to_contain_text('clerk {"prompt":"Look."}')
    expect(page.locator(".slowest")).to_have_count(1)
    page.select_option("#invocation", "2")
    expect(page.locator(".span")).to_have_text([re.compile("model → refund, refund")])


def test_a_sub_agent_has_a_breadcrumb_and_the_place_is_kept(visit):
    page = visit(busy())
    page.fill("#search", "idempotency_key")
    page.click("#timeline .row")
    place = page.locator("#card h2").inner_text()
    page.click("text=Open the sub-agent's log")
    expect(page.locator("#search")).to_have_value("")
    page.keyboard.press("End")
    page.click("#crumbs >> text=boss")
    expect(page.locator("#card h2")).to_have_text(place)
    expect(page.locator("#search")).to_have_value("idempotency_key")


def test_tab_reaches_everything(visit):
    page = visit(busy())
    reached = set()
    for _ in range(30):
        page.keyboard.press("Tab")
        reached.add(page.evaluate("document.activeElement.id || document.activeElement.textContent"))
    assert {"search", "timeline", "Waterfall", "panel"} <= reached


def test_the_address_keeps_the_tab_and_says_what_it_cannot_find(visit):
    page = visit(busy())
    page.click("#tabs >> text=Request")
    assert page.evaluate("document.getElementById('panel').scrollTop") == 0
    page.reload()
    page.click("summary >> text=refund")
    expect(page.locator("details[open] div.text")).to_contain_text("The end.")

    page = visit(busy(), "#9999")
    expect(page.locator("#fault")).to_contain_text("There is no #9999")
    page = visit(busy(), "#3")
    page.click("#filters >> text=Model")
    page.click("#next-error")
    expect(page.locator("#timeline [aria-current=true]")).to_contain_text("AfterToolCall")
    page.go_back()
    expect(page.locator("#card h2")).to_have_text("#3 BeforeModelCall")


def test_earlier_messages_keep_the_place_and_dropped_ones_can_be_read(visit):
    agent, _ = scripted(*[ADD] * 60, "Done.")
    agent("Go.")
    page = visit(render(agent.log))
    page.locator(".more").scroll_into_view_if_needed()
    first = page.locator(".message .who a").first
    label, top = first.inner_text(), first.bounding_box()["y"]
    page.click(".more")
    assert page.locator(f".who > a:text-is('{label}')").bounding_box()["y"] == pytest.approx(top, abs=2)
    for _ in ("light", "dark"):
        assert page.evaluate(CONTRAST, ".message.gone .text") >= 4.5
        page.click("#theme")


def test_a_stopped_call_is_not_sent_and_a_long_error_can_be_read(visit):
    def stop(event: h.BeforeModelCallEvent):
        return h.Stop("No.")

    agent, _ = scripted(hooks=[stop])
    agent("Go.")
    expect(visit(render(agent.log), "#3/Waterfall").locator(".span")).to_contain_text("not sent")

    agent, _ = scripted(ModelError("Very " * 100 + "bad."))
    with pytest.raises(ModelError):
        agent("Go.")
    expect(visit(render(agent.log)).locator("#card")).to_contain_text("Very bad.")
