"""What the viewer and the console show of changes to files."""

import pytest
from playwright.sync_api import expect

from elsai import Agent
from elsai.hooks import AfterToolCallEvent, ToolStartedEvent
from elsai.server import create_app
from elsai.testing import ScriptedModel, tool_call
from elsai.tools import Workspace
from elsai.viewer import render
from tests.server.serving import in_a_thread
from tests.support import elsai_here, of_type
from tests.viewer.browsing import check_accessibility
from tests.workspace.agents import Coder, edit, make, read, shell, write

pytestmark = pytest.mark.xdist_group("viewer")
MARKUP = "</script><img src=x onerror=alert(1)>"


def page_of(agent):
    return render(agent.log, agent.store)


def test_a_calls_diff_is_under_its_result_and_in_the_files_tab_as_text(visit, tmp_path):
    folder = make(tmp_path / "repo", {"a.py": "one\ntwo\n"})
    coder = Coder(Workspace(folder, shell=False))
    coder.does(read("a.py"), edit("a.py", "two", MARKUP), write("<b>.txt", "§1\n"))
    (folder / "mine").write_text("by hand\n")
    coder.does()
    page = visit(page_of(coder.agent))
    expect(page.locator(".message .diff b")).to_have_text(["a.py", "<b>.txt"])
    expect(page.locator(".diff .removed")).to_have_text(["-two"])
    expect(page.locator(".diff .added")).to_have_text([f"+{MARKUP}", "+§1"])
    expect(page.locator("img")).to_have_count(0)

    page = visit(page_of(coder.agent), f"#{of_type(coder.agent, AfterToolCallEvent)[1].seq}")
    page.click("text=Show the diff")
    expect(page.locator(".tab-panel summary b")).to_have_text(["edit_file", "write_file", "somebody else"])
    expect(page.locator(".tab-panel [open] .diff b")).to_have_text(["a.py"])
    page.click(".tab-panel summary >> text=somebody else")
    expect(page.locator(".diff .added").last).to_have_text("+by hand")


def test_huge_binary_and_many_files_are_cut_short_and_say_so(visit):
    coder = Coder(Workspace())
    coder.does(
        shell("seq 900000 > huge; seq 5000 > long; printf 'a\\0b' > binary; printf %09999d 1 > wide"),
        shell("for i in $(seq 80); do echo $i > n$i; done"),
    )
    html = page_of(coder.agent)
    assert len(html) < 200_000
    page = visit(html)
    files = page.locator(".diff .file")
    expect(files.nth(0)).to_have_text("binaryaddedis a file of 3 bytes, mode 644")
    expect(files.nth(1)).to_contain_text("too much to compare here")
    files.nth(2).get_by_role("button").click()
    expect(files.nth(2)).to_contain_text("Lines not shown: 4,001")
    expect(files.nth(3)).to_contain_text("0…")
    expect(page.locator(".diff").last).to_contain_text("Files not shown: 30")


def test_an_export_has_its_diffs_unless_it_is_redacted(visit, folder):
    Coder(Workspace(shell=False), store="logs.db").does(write("a", "hello\n"))
    for options, shown in (([], "+hello"), (["--redact", "secret"], "The files are not with this log.")):
        elsai_here("export", "last", "--store", "logs.db", "-o", "log.jsonl", *options)
        elsai_here("view", "log.jsonl", "-o", "log.html")
        expect(visit((folder / "log.html").read_text()).locator(".diff")).to_contain_text(shown)


def test_the_console_shows_a_sub_agents_diff_in_its_own_log_and_in_its_callers(page):
    inner = Agent(
        ScriptedModel([write("a", "deep\n"), "Done."]), tools=[Workspace(shell=False)], name="inner"
    )
    model = ScriptedModel([tool_call("inner", prompt="Go."), "Done."])
    agent = Agent(model, tools=[inner.as_tool()], name="outer", session_id="top")
    agent("Go.")
    child = of_type(agent, ToolStartedEvent)[0].child
    with in_a_thread(create_app([agent], token="dummy")) as url:
        page.goto(f"{url}#log?id=top")
        page.fill("#token", "dummy")
        page.keyboard.press("Enter")
        page.get_by_role("tab", name="Files").click()
        expect(page.locator(".diff .added")).to_have_text(["+deep"])
        check_accessibility(page)
        page.click("text=In the log of inner")
        expect(page.locator(".event-card")).to_contain_text("write_file")
        page.goto(f"{url}#log?id={child}")
        expect(page.locator(".message .diff .added")).to_have_text(["+deep"])
        page.click("text=Its caller")
        expect(page.locator(".event-card")).to_contain_text('inner({"prompt":"Go."})')
        page.goto("about:blank")
