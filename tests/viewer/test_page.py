"""The page, in headless Chromium."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
import time_machine
from playwright.sync_api import expect

from elsai import Agent
from elsai.evals import Report, TrialOutcome
from elsai.evals._gate import Gate
from elsai.evals._html import html_of
from elsai.hooks import BeforeModelCallEvent
from elsai.replay import read_log, request_at
from elsai.testing import tool_call
from elsai.viewer import render
from tests.simulation import simulate
from tests.support import ROOT, elsai_here, scripted
from tests.viewer.browsing import check_accessibility

GOLDEN = ROOT / "specs" / "logs" / "v1"
REQUESTS = """(calls) => calls.flatMap((seq) => {
  history.replaceState(null, "", `#${seq}/Request`);
  dispatchEvent(new Event("hashchange"));
  const asJson = document.querySelector(".tab-panel .facts button");
  asJson?.click();
  return asJson ? [[seq, JSON.parse(document.querySelector(".tab-panel pre").textContent)]] : [];
})"""
pytestmark = pytest.mark.xdist_group("viewer")


def test_the_page_shows_the_cost_and_leads_from_a_taken_message_to_its_arrival(visit):
    page = visit(render(read_log(GOLDEN / "steered.jsonl")), "#15")
    expect(page.locator(".totals")).to_contain_text("$0.10")
    page.click(".event-card .links a")
    expect(page.locator(".event-card")).to_contain_text("Leave order 7 alone.")
    page = visit(render(read_log(GOLDEN / "everything.jsonl")))
    expect(page.locator(".totals")).not_to_contain_text("$")


def test_what_was_rewound_is_marked_and_is_no_part_of_a_later_request(visit):
    agent, _ = scripted("A", "B", "C")
    agent("one")
    agent("two")
    agent.rewind()
    agent("three")
    page = visit(render(agent.log), f"#{len(agent.log)}?show=all")
    expect(page.locator(".timeline .row.rewound")).to_have_count(6)
    expect(page.locator(".message.gone .badge")).to_have_text(["rewound by #13"] * 2)
    page.click(".tab-list >> text=Request")
    expect(page.locator(".tab-panel .message")).to_have_text(["userone", "assistantA", "userthree"])
    page.click(".timeline .row.rewound >> nth=0")
    expect(page.locator(".event-card h2 .badge")).to_have_text("rewound")


def test_a_services_own_tools_and_citations_are_shown_and_only_web_addresses_are_links(visit):
    page = visit(render(read_log(GOLDEN / "searched.jsonl")), "#5")
    expect(page.locator(".tab-panel .service")).to_contain_text(['{"query":"high tide"}', "Tides"])
    expect(page.locator(".tab-panel .citations")).to_contain_text("At six.")
    expect(page.locator(".tab-panel .citations a")).to_have_attribute("href", "https://example.com/tides")

    ran = {"type": "code_interpreter_call", "code": "print(6)", "outputs": [{"type": "logs", "logs": "six"}]}
    annotations = [{"url": "javascript:alert(1)", "title": "<b>Click</b>"}, {"filename": "tides.csv"}]
    slots = [{"provider": {"origin": "m", "data": data}} for data in (ran, {"annotations": annotations})]
    agent, _ = scripted([slots[0], {"text": "Six.", **slots[1]}])
    agent("When?")
    page = visit(render(agent.log), "#5")
    expect(page.locator(".tab-panel .service")).to_contain_text(
        re.compile(r"code_interpreter.*print\(6\).*six")
    )
    expect(page.locator(".tab-panel .citations .source")).to_have_text(["<b>Click</b>", "tides.csv"])
    expect(page.locator(".tab-panel .citations a")).to_have_count(0)


def test_stepping_lights_the_state_and_the_edge_and_errors_are_a_click_away(visit):
    page = visit(render(read_log(GOLDEN / "everything.jsonl")), "#5")
    page.keyboard.press("ArrowDown")
    expect(page.locator(".state.lit")).to_have_text("Retrying")
    expect(page.locator(".edge.lit")).to_have_attribute("data-edge", "AwaitingModel Retrying")
    assert page.url.endswith("#6")
    page.click(".next-error")
    expect(page.locator(".event-card")).to_contain_text("Not yours.")
    page.get_by_role("searchbox").fill("story so far")
    page.get_by_label("Which events").select_option("trims")
    page.click(".timeline .row")
    expect(page.locator(".message.gone .badge")).to_have_text(
        ["summarised by #90"] * 2 + ["shortened by #84"]
    )
    page.click(".tab-list >> text=Waterfall")
    expect(page.locator(".span .bar.backoff")).to_have_count(1)
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.get_by_label("Light or dark").click()
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light


@pytest.fixture
def logs():
    with ThreadPoolExecutor(1) as pool:  # this thread has the browser's event loop
        return [
            read_log(GOLDEN / "everything.jsonl"),
            *(run.agent.log for run in pool.map(simulate, range(8))),
        ]


def test_the_page_shows_the_exact_request_of_every_call(logs, visit):
    for log in logs:
        page = visit(render(log))
        shown = page.evaluate(REQUESTS, [each.seq for each in log if isinstance(each, BeforeModelCallEvent)])
        assert shown
        for seq, request in shown:
            sent = request_at(log, seq)
            assert request["messages"] == sent.messages
            assert request["system_prompt"] == sent.system_prompt
            assert [spec["name"] for spec in request["tools"]] == [spec.name for spec in sent.tools]


def test_logged_text_stays_text_on_every_tab(visit):
    nasty = "</script><img src=x onerror=alert(1)><!-- {{script}}"
    agent, _ = scripted(
        tool_call(nasty, **{nasty: 2**70}), nasty, name=nasty, session_id=nasty, system_prompt=nasty
    )
    agent(nasty)
    page = visit(render(agent.log), "#4")
    for tab in ("Conversation", "Request", "Event"):
        page.click(f".tab-list >> text={tab}")
        expect(page.locator(".tab-panel")).to_contain_text(nasty)
    expect(page.locator(".tab-panel")).to_contain_text(str(2**70))
    assert page.locator("img").count() == 0


def test_a_sub_agents_log_is_in_the_page(visit, folder):
    elsai_here("view", "source", "--store", shutil.copy(GOLDEN / "logs.db", folder), "-o", "out.html")
    page = visit((folder / "out.html").read_text("utf-8"), "#78")
    page.click("text=Open the sub-agent's log")
    expect(page.locator(".message.user")).to_contain_text("Refund 5.")
    page.go_back()
    expect(page.locator(".event-card h2")).to_have_text("#78 Tool returned")


def test_the_page_grows_in_step_with_the_log_and_draws_only_what_is_in_view(visit):
    agent, _ = scripted(*[tool_call("add", a=1, b=1)] * 1200, "Done.")
    agent("Go.")
    log = agent.log
    small = render(log[:1000])
    large = render(log[:10_000])
    assert len(large) < 10 * len(small)
    assert visit(large).locator("*").count() < 1500


def test_a_workflow_opens_on_its_steps_and_each_child_is_one_click_away(visit):
    clerk, _ = scripted("<b>Written.</b>", name="clerk")

    async def workflow(flow, text):
        await flow.step("<i>letter</i>", clerk, text)
        await flow.ask("approve", "Send it?")

    agent = Agent(workflow=workflow)
    agent("Go.")
    page = visit(render(agent.log, agent.store))
    expect(page.locator(".row.step")).to_have_text(
        ["<i>letter</i>clerk ↗done<b>Written.</b>", "approveaskwaitingSend it?"]
    )
    page.click(".row.step .child")
    expect(page.locator(".message.assistant")).to_contain_text("<b>Written.</b>")


def test_after_a_handoff_each_reply_says_who_gave_it(visit):
    page = visit(render(read_log(GOLDEN / "team.jsonl")))
    expect(page.locator(".message.assistant .who")).to_contain_text(
        ["assistant", "billing", "billing", "billing", "triage"]
    )
    expect(page.get_by_role("tab", name="Steps")).to_be_hidden()


def test_an_evals_page_has_its_chart_grid_and_comparison_and_text_stays_text(visit):
    name = '<img src=x onerror="console.log(1)">'
    before = Report(TrialOutcome(case, "old", 1) for case in (name, "b") for _ in range(2))
    outcomes = [(name, 0), (name, None), ("b", 1), ("b", 1)]
    after = Report(
        TrialOutcome(case, "new", score, "</p><script>console.log(2)</script>") for case, score in outcomes
    )
    page = visit(html_of(Gate.of(after, baseline=before), name))
    expect(page.locator("#scores circle")).to_have_count(2)
    expect(page.locator("#comparison")).to_contain_text("-0.50 against the baseline")
    expect(page.locator("#grid td").first).to_have_text(name)
    expect(page.locator("#grid .cell")).to_have_text(["✗", "?", "✓", "✓"])
    page.click("#grid a")
    expect(page.locator(":target")).to_contain_text("<script>")


def test_an_evals_page_leads_to_the_log_of_each_trial(page, folder):
    (folder / "parts.py").write_text(
        "from elsai import Agent\n"
        "from tests.server.desk import Obedient\n"
        "agent = Agent(Obedient(), name='echo')\n"
    )
    (folder / "cases.csv").write_text("name,prompt,expected\nright & good,Yes.,Yes.\nwrong,No.,Yes.\n")
    elsai_here("eval", "parts.py:agent", "cases.csv", "--html", "my report #1.html")
    page.goto((folder / "my report #1.html").as_uri())
    check_accessibility(page)
    for case, prompt in (("wrong", "No."), ("right & good", "Yes.")):
        page.locator("#grid tr", has_text=case).get_by_role("link").first.click()
        expect(page.locator(".message.user .text")).to_have_text(prompt)
        page.get_by_role("searchbox").fill("No.")
        expect(page.locator(".timeline .opening")).to_have_count(1 if case == "wrong" else 0)
        page.go_back()
    page.get_by_role("link", name="Open its log").first.click()
    expect(page.locator(".message.user .text")).to_have_text("No.")


def test_the_page_has_plain_words_feedback_and_what_is_queued(visit):
    agent, _ = scripted("A", *[tool_call("add", a=1, b=1)] * 2, name="desk")
    agent("one")
    agent.feedback(0, comment="<b>Wrong.</b>")
    agent("two", limits={"turns": 1})
    agent.submit("<i>three</i>")
    page = visit(render(agent.log, agent.store), "#?show=all")
    expect(page.locator(".standing dd")).to_have_text(
        ["Prompt: <i>three</i>", "user 0 for run 1: <b>Wrong.</b>"]
    )
    expect(page.locator(".event-card")).to_contain_text("it has reached its limit of turns")
    for tab in ("Conversation", "Waterfall"):
        page.get_by_role("tab", name=tab).click()
        assert not re.findall("end_turn|tool_use|limit_turns|invocation ", page.inner_text("body"))


def test_the_page_says_what_a_run_waits_for_and_a_week_squashes_nothing(visit):
    def work() -> str:
        clock.shift(2)
        return "Done."

    async def invoice(flow, text):
        await flow.step("before", work)
        await flow.sleep("week", timedelta(days=7))
        await flow.step("after", work)
        await flow.wait("paid", signal="<img src=x>", timeout=timedelta(days=1))

    agent = Agent(workflow=invoice, name="clerk")
    with time_machine.travel(datetime(2031, 3, 3, 9, tzinfo=UTC), tick=False) as clock:
        agent("Go.")
        for _ in range(5):
            clock.shift(60)
            agent.signal("early", "</script><b>bold</b>")
            agent.resume()
        clock.shift(timedelta(days=7))
        agent.resume()
    page = visit(render(agent.log, agent.store))
    waiting = page.locator(".standing")
    expect(waiting).to_contain_text("paid waits for the signal <img src=x> until Mar 1")
    expect(waiting.locator("time")).to_have_attribute("datetime", "2031-03-11T09:05:04.000Z")
    expect(waiting).to_contain_text('"early": "</script><b>bold</b>"')
    expect(waiting).to_contain_text("A worker that serves clerk wakes it.")
    expect(page.locator(".tab-panel .badge")).to_have_text(["done", "done", "done", "sleeping"])

    page.click(".tab-list >> text=Waterfall")
    expect(page.locator(".span:has(.bar.wait) .took")).to_have_text(["7.0 d", "open"])
    expect(page.locator(".slowest .bar.tool")).to_have_count(1)
    week, step = (page.locator(bar).first.bounding_box()["width"] for bar in (".bar.wait", ".bar.tool"))
    assert 3 < week <= step
