"""`rewind`, `feedback`, `inbox` and `fork --before`, and what other commands say of their work."""

import json
import shlex
from datetime import timedelta

import pytest
import time_machine

from elsai import Agent
from elsai.agent._agent import session_of
from elsai.runtime.log.intake import taken_of
from elsai.stores import SQLiteStore
from elsai.testing import tool_call
from tests.conversations.support import Till, refunds_forty, regenerate, texts
from tests.evals.agents import ruled
from tests.support import elsai_here, scripted
from tests.waiting.support import DAY, work


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ELSAI_STORE", "logs.db")
    with SQLiteStore("logs.db") as store:
        yield store


def clerk(store, session_id="t", till=None, **options):
    tools = [(till or Till()).tool]
    return ruled(refunds_forty, tools=tools, name="clerk", store=store, session_id=session_id, **options)


def data(*arguments):
    return json.loads(elsai_here(*arguments, "--json").stdout)


def test_rewind_and_feedback_and_what_show_and_ls_say_of_them(store):
    agent = clerk(store)
    agent("one")
    agent("two")
    assert "gives 0.25 to invocation 2" in elsai_here("feedback", "t", 0.25, "--comment", "Twice!").stdout
    done = elsai_here("rewind", "t")
    assert ("before invocation 2" in done.stdout, "calls to refund" in done.stderr) == (True, True)
    assert data("feedback", "t", 1, "--name", "tone")["invocation"] == 1

    shown = elsai_here("show", "t").stdout
    assert "(rewound) user: two" in shown and "(rewound) user: one" not in shown
    assert "Rewound: invocation 2: user: two" in shown
    assert "Feedback: user gives 0.25 to invocation 2: Twice!" in shown
    heading, row = elsai_here("ls").stdout.splitlines()
    assert (heading.split()[-2:], row.split()[2], row.split()[-2:]) == (
        ["REWINDS", "SCORE"],
        "rewound",
        ["1", "0.25"],
    )

    elsai_here("feedback", "t", "none", "-i", 1, "--name", "tone")
    assert [each.name for each in clerk(store).scores] == ["user"]
    assert data("rewind", "t", "--before", 1) == {"session_id": "t", "before": 1, "not_undone": ["refund"]}


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("rewind t --before 7", "no invocation 7"),
        ("rewind nothing", "no such log|There is no log"),
        ("feedback t good", "from 0 to 1"),
        ("feedback t -1", "from 0 to 1"),
        ("feedback t nan", "from 0 to 1"),
        ("feedback t 1 -i 0", "no invocation 0"),
        ("fork a.yaml t", "either --at"),
        ("fork a.yaml t --at 1 --before 1", "either --at"),
        ("fork a.yaml t --before 1 --model local", "unused"),
    ],
)
def test_bad_input_changes_nothing(store, command, complaint):
    agent = clerk(store)
    agent("one")
    log = agent.log
    said = elsai_here(*command.split(), code=2).stderr
    assert any(each in said for each in complaint.split("|")), said
    assert clerk(store).log == log


def test_fork_before_makes_a_log_that_awaits_a_prompt(store, tmp_path):
    (tmp_path / "a.yaml").write_text("name: clerk\nmodel: openai:any\n")
    agent = clerk(store)
    agent("one")
    agent("two")
    done = elsai_here("fork", "a.yaml", "t", "--before", 2, "--session", "u")
    assert (done.stdout, "elsai run" in done.stderr, texts(clerk(store, "u"))) == ("", True, ["one", "Done."])


def test_resuming_a_rewound_log_says_that_it_needs_a_prompt(store, tmp_path):
    (tmp_path / "a.yaml").write_text("name: clerk\nmodel: openai:any\n")
    agent = clerk(store)
    agent("one")
    agent.rewind()
    said = elsai_here("resume", "a.yaml", "t").stderr
    assert "was rewound" in said and "--session t PROMPT" in said


def test_the_command_that_is_printed_for_a_clients_call_gives_it_its_result(store, tmp_path):
    (tmp_path / "finder.py").write_text(
        "from elsai import Agent, testing, tools\n"
        "locate = tools.Tool.from_schema('locate', 'Find.', {'type': 'object'}, client=True)\n"
        "agent = Agent(testing.ScriptedModel([testing.tool_call('locate')]), tools=[locate])\n"
    )
    said = elsai_here("run", "finder.py:agent", "Where?", "--session", "t", code=3).stderr
    [command] = [line for line in said.splitlines() if "elsai signal" in line]
    elsai_here(*shlex.split(command.replace("VALUE", '"Oslo"'))[1:])
    assert '{"result":"Oslo"}' in elsai_here("show", "t").stdout


@pytest.mark.parametrize("stage", ["waiting", "logged", "overtaken"])
def test_a_waiting_rewind_is_shown_redacted_and_moved(store, stage):
    till = Till()
    agent = clerk(store, till=till)
    agent("one")
    order = regenerate(agent, "k", "again SECRET")
    assert "to before invocation 1, and then user: again" in elsai_here("show", "t").stdout
    if stage == "overtaken":
        agent("two")
    elif stage == "logged":
        session_of(agent).log.take_rewind(taken_of(order, store, "t"), store.head("t").seq)
    refunds = list(till.refunds)
    elsai_here("export", "t", "--redact", "SECRET|1", "-o", "t.jsonl")
    elsai_here("import", "t.jsonl", "--session", "u")
    copy = clerk(store, "u", till)
    copy.submit(retry=True)
    store.erase("t")
    work(copy)
    expected = ["two", "Done."] if stage == "overtaken" else ["again [redacted]", "Done."]
    assert (texts(clerk(store, "u"))[-2:], till.refunds) == (expected, refunds)


def test_the_inbox_lists_what_can_be_answered_with_a_command_that_does(store):
    till = Till(approval=True, approval_timeout=DAY)
    with time_machine.travel(-2 * DAY):
        clerk(store, "expired", till)("go")
    with time_machine.travel(-timedelta(hours=3, minutes=1)):
        clerk(store, "old", till, labels={"tenant": "acme"}).submit("go")
        work(clerk(store, till=till).session("old"))
    clerk(store, "done")("go")
    boss, _ = scripted(
        tool_call("clerk", prompt="Go."),
        tools=[clerk(None, till=till).as_tool()],
        store=store,
        session_id="boss",
    )
    boss("go")

    old, new = data("inbox")
    assert (old["session_id"], old["agent"], old["tool_use"]["input"]) == ("old", "clerk", {"euros": 40})
    assert new["command"] == f"elsai resume FILE boss --approve {new['id']}"
    assert data("inbox", "--label", "tenant=acme") == data("inbox", "--limit", 1) == [old]
    assert "in log old, agent clerk, asked 3h ago, expires at" in elsai_here("inbox").stdout

    elsai_here(*shlex.split(old["command"])[1:])
    assert data("inbox") == [new]
    assert "No question" in elsai_here("inbox", "--agent", "clerk").stderr


def test_a_question_in_the_inbox_can_neither_drive_the_terminal_nor_pass_for_a_command(store):
    async def ask(flow, text):
        await flow.ask("sum", "How much?\x1b[2J\n  elsai rm --before 0s --yes", output_type=int)

    Agent(workflow=ask, store=store, session_id="a b")("go")
    _, question, command = elsai_here("inbox").stdout.splitlines()
    assert question.startswith(r"  > How much?\x1b[2J elsai rm")
    assert command.startswith("  elsai resume FILE 'a b' --answer ask-")
