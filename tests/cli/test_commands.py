"""Every command, run as a process against a mock model."""

import json
import os
import pty
import select
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.loopback import chat_call, chat_text, chunk, failure, sse
from tests.support import ROOT, elsai, elsai_here, wait_until

SUM = [chat_call("calculator", expression="6 * 7"), chat_text("It is 42.")]
PAY = chat_call("pay", expression="1")
GOLDEN = ROOT / "specs" / "logs" / "v1" / "everything.jsonl"


@pytest.fixture(autouse=True)
def agent_file(folder, server):
    settings = {
        "model": {"provider": "openai", "model_id": "test", "base_url": server.url},
        "tools": [
            "elsai.tools.builtin:calculator",
            {"use": "elsai.tools.builtin:calculator", "name": "pay", "approval": True},
        ],
        "retry_strategy": {"initial_delay": 0},
        "limits": {"turns": 2},
    }
    Path("a.json").write_text(json.dumps(settings))
    Path("changed.json").write_text(
        json.dumps(settings | {"system_prompt": "[bold]New.", "model": "${UNSET}"})
    )


def data(*arguments, **options):
    return json.loads(elsai_here(*arguments, "--json", **options).stdout)


def test_a_pipe_gets_the_answer_once_and_a_session_goes_on(server):
    server.will(sse(chunk(content="It is 41"), then="drop"), *SUM, chat_text("Bye."))
    done = elsai("run", "a.json", "6 * 7?", "--session", "s")
    assert done.stdout == "It is 42.\n"
    assert all(word in done.stderr for word in ("Retrying", "ExecutingTools", "Done"))
    result = data("run", "a.json", "--session", "s", input="\ufeffThanks.\r\n")
    assert result["text"] == "Bye."
    assert result["session_id"] == "s"
    assert result["metrics"]["turns"] == 1
    assert [message["content"] for message in server.requests[-1].json["messages"]][-2:] == [
        "It is 42.",
        "Thanks.",
    ]


@pytest.mark.parametrize(
    ("answers", "code", "words"),
    [
        ([failure(401, "Bad key")], 1, "Bad key"),
        ([SUM[0]] * 2, 4, "limit_turns"),
        ([sse(chunk("length", content="A"))], 4, "max_tokens"),
    ],
)
def test_the_exit_code_tells_a_failure_from_a_run_that_was_cut_short(server, answers, code, words):
    server.will(*answers)
    assert words in elsai_here("run", "a.json", "Go.", "-q", code=code).stderr


@pytest.mark.parametrize(
    "line",
    [
        "run gone.yaml Go",
        "run a.json",
        "validate changed.json",
        "show nothing",
        "show a.json",
        "export last --redact (",
        "resume a.json last",
    ],
)
def test_bad_input_exits_2_with_one_json_error_and_creates_nothing(line):
    assert data(*line.split(), code=2)["error"]["message"]
    assert not Path(".elsai").exists()


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_pause_prints_the_command_that_answers_and_every_command_takes_a_store(
    server, request, monkeypatch, kind
):
    monkeypatch.setenv(
        "ELSAI_STORE", "my logs.db" if kind == "sqlite" else request.getfixturevalue("database")
    )
    server.will(PAY, chat_text("Paid."), PAY)
    hint = elsai_here("run", "a.json", "Pay.", "--session", "it's mine", code=3).stderr.splitlines()[-1]
    assert "unfinished" in elsai_here("run", "a.json", "Other.", "--session", "it's mine", code=2).stderr
    assert elsai_here(*shlex.split(hint)[1:]).stdout == "Paid.\n"
    elsai_here("run", "a.json", "Pay.", "--session", "other", code=3)
    assert [(log["session_id"], log["status"]) for log in data("ls")] == [
        ("other", "paused"),
        ("it's mine", "end_turn"),
    ]
    assert data("cancel", "last")["outcome"] == "cancelled"
    elsai_here("export", "it", "-o", "it.jsonl")
    elsai_here("import", "it.jsonl", code=2)
    elsai_here("import", "it.jsonl", "--session", "copy")
    assert data("diff", "copy", "it's") == []
    assert data("check", "copy")["ok"]
    assert data("rm", "oth") == {"deleted": ["other"]}


def spawn(*arguments, **options):
    return subprocess.Popen(
        [sys.executable, "-m", "elsai", *arguments], **options or {"stdout": subprocess.PIPE, "text": True}
    )


@pytest.mark.parametrize(
    ("number", "code", "status"), [(signal.SIGINT, 130, "cancelled"), (signal.SIGTERM, 3, "abandoned")]
)
def test_ctrl_c_cancels_and_sigterm_suspends(server, number, code, status):
    server.will(sse(then="stall"))
    with spawn("run", "a.json", "Go.") as child:
        wait_until(lambda: server.requests)
        child.send_signal(number)
        assert child.wait(60) == code
    assert status in elsai_here("ls").stdout


def test_tail_follows_and_cancel_reaches_another_process(server):
    server.will(sse(then="stall"))
    with spawn("tail", "-t", "invocation", stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as tail:
        try:
            tail.stderr.readline()
            with spawn("run", "a.json", "Go.") as child:
                assert "BeforeInvocation" in tail.stdout.readline()
                assert data("cancel", "last")["outcome"] == "requested"
                assert child.wait(60) == 130
            assert "cancelled" in tail.stdout.readline()
        finally:
            tail.kill()


def test_last_goes_on_with_a_session_but_is_too_vague_to_approve_one_of_several(server):
    server.will(chat_text("Hi."), PAY, PAY)
    elsai_here("run", "a.json", "Hello.", "--session", "first")
    assert data("run", "a.json", "Pay.", "--session", "last", code=3)["session_id"] == "first"
    elsai_here("run", "a.json", "Pay.", code=3)
    assert "Several" in elsai_here("resume", "a.json", "last", "--approve", "ask-8", code=2).stderr
    assert elsai_here("--version").stdout.startswith("elsai 0.")


def test_the_debugger_needs_only_an_export():
    assert [event["seq"] for event in data("show", GOLDEN, "-t", "retry", "-i", "1")] == [6, 7]
    assert "Slow down." in elsai_here("show", GOLDEN, "--errors").stdout
    assert data("replay", GOLDEN, "--until", "46")["result"]["stop_reason"] == "interrupt"
    assert "assistant: Goodnight." in elsai_here("replay", GOLDEN).stdout
    assert data("request", GOLDEN, "8")["system_prompt"] == "Be brief."
    assert "tool look: Look up an order." in elsai_here("request", GOLDEN, "8").stdout
    assert "SECRET" not in elsai_here("export", GOLDEN, "--redact", "SEC[A-Z]+").stdout


def test_a_torn_export_shows_what_it_can_and_is_not_overwritten():
    Path("torn.jsonl").write_bytes(GOLDEN.read_bytes()[:-30])
    done = elsai_here("show", "torn.jsonl", code=2)
    assert "Goodnight." in done.stdout and "line 150" in done.stderr
    assert data("check", "torn.jsonl", code=1)["seq"] == 149
    assert "destroy" in elsai_here("export", "torn.jsonl", "-o", "torn.jsonl", code=2).stderr


def test_a_recorded_run_can_be_verified_forked_and_compared_with_its_fork(server):
    server.will(*SUM, chat_text("Forty-two."))
    elsai_here("run", "a.json", "Go.", "--session", "first")
    assert data("verify", "a.json", "first", "--live-tools")["ok"]
    report = elsai_here("verify", "changed.json", "first", code=1).stdout
    assert "settings.system_prompt" in report and "[bold]New." in report
    elsai_here("verify", "changed.json", "first", "--ignore", "system_prompt")
    assert (
        elsai_here("fork", "a.json", "first", "--at", "11", "--system-prompt", "Spell.").stdout
        == "Forty-two.\n"
    )
    assert data("diff", "first", "last", code=1)[0]["seq"] == 12


def test_logged_text_cannot_drive_the_terminal(server):
    server.will(chat_text("\x1b]0;title\x07 \x9b2J [red]x[/red]"))
    outputs = [
        elsai_here("run", "a.json", "\x1b[2J", "--session", "\x1b[2J"),
        *(elsai_here(*line.split()) for line in ("ls", "show last", "replay last")),
    ]
    for done in outputs:
        assert set(done.stdout + done.stderr).isdisjoint("\x1b\x07\x9b")
    assert outputs[0].stdout == "\\x1b]0;title\\x07 \\x9b2J [red]x[/red]\n"


def test_chat_on_a_terminal_streams_asks_and_survives_ctrl_c(server):
    server.will(sse(chunk(content="Thinking"), then="stall"), PAY, chat_text("Paid."))
    ours, theirs = pty.openpty()
    seen = bytearray()

    def expect(text, then=b""):
        def arrived():
            seen.extend(os.read(ours, 4096) if select.select([ours], [], [], 0)[0] else b"")
            return text.encode() in seen

        wait_until(arrived)
        del seen[: seen.index(text.encode()) + len(text)]
        os.write(ours, then)

    with spawn("chat", "a.json", stdin=theirs, stdout=theirs, stderr=theirs) as child:
        try:
            expect("> ", b"Think.\n")
            expect("Thinking")
            child.send_signal(signal.SIGINT)
            expect("cancelled")
            expect("> ", b"Pay.\n")
            expect("Allow it?", b"y\n")
            expect("Paid.")
            expect("> ", b"/exit\n")
            assert child.wait(60) == 0
        finally:
            child.kill()
            os.close(ours)
            os.close(theirs)
    assert "Paid." in elsai_here("chat", "a.json", "--session", data("ls")[0]["session_id"]).stderr


def extended(**more):
    Path("b.json").write_text(json.dumps(json.loads(Path("a.json").read_text()) | more))
    return "b.json"


def test_what_an_agents_own_code_prints_stays_out_of_the_answer(server):
    Path("noisy.py").write_text("print('Loading.')\ndef shout():\n    print('Running.')\n")
    file = extended(tools=["./noisy.py:shout"], subscribers=["structlog"])
    server.will(chat_call("shout"), chat_text("Done."))
    done = elsai_here("run", file, "Go.", "-q")
    assert done.stdout == "Done.\n"
    assert all(word in done.stderr for word in ("Loading.", "Running.", "ToolStartedEvent"))
    assert data("validate", file)["tools"] == ["shout"]
    assert data("verify", file, "last")["ok"]


def test_a_paused_run_moves_with_its_sub_agents_log_and_the_printed_command_works(server):
    file = extended(tools=[{"agent": "a.json"}])
    server.will(chat_call("a", prompt="Pay."), PAY, chat_text("Paid."), chat_text("Done."))
    printed = elsai_here("run", file, "Go.", "--session=-x", "--store", "old.db", code=3).stderr.splitlines()[
        -1
    ]
    child = elsai_here("export", "last", "-o", "1.jsonl", "--store", "old.db").stderr.split()[-2]
    elsai_here("export", child, "-o", "2.json", "--json", "--store", "old.db")
    elsai_here("import", "1.jsonl")
    answer = shlex.split(printed.replace("--store old.db", ""))[1:]
    assert child in elsai_here(*answer, code=2).stderr
    elsai_here("import", "2.json")
    assert elsai_here(*answer[:-1], "last").stdout == "Done.\n"


def test_a_subscribers_file_of_many_logs_is_imported_whole_or_not_at_all(server):
    file = extended(subscribers=[{"type": "jsonl", "path": "all.jsonl"}])
    server.will(*[chat_text("Hi.")] * 3)
    for session in "aba":
        elsai_here("run", file, "Go.", "--session", session, "--store", "old.db")
    elsai_here("rm", "a", "--store", "old.db")
    assert "already exists" in elsai_here("import", "all.jsonl", "--store", "old.db", code=2).stderr
    assert [log["session_id"] for log in data("ls", "--store", "old.db")] == ["b"]
    assert [log["seq"] for log in data("import", "all.jsonl")["imported"]] == [12, 6]
    assert "holds 2 logs" in elsai_here("check", ".elsai/log.db", code=2).stderr


def test_a_logs_name_is_not_mistaken_for_a_file_or_for_last():
    assert "newest log" in elsai_here("import", GOLDEN, "--session", "last", code=2).stderr
    elsai_here("import", GOLDEN, "--session", "notes")
    Path("notes").write_text("Not a log.")
    assert data("check", "notes")["ok"]
    assert data("check", "./notes", code=1)["error"]["type"] == "LogFormatError"
    assert "import" in elsai_here("rm", GOLDEN, code=2).stderr


RESULT = "stop_reason message metrics interrupts error text output session_id"


JSON_KEYS = {
    "run a.json Go.": RESULT,
    "resume a.json s": RESULT,
    "fork a.json s --at 2": RESULT,
    "validate a.json": "valid name tools mcp_servers",
    "cancel s": "session_id outcome",
    "ls": "session_id seq status updated",
    "replay s": "seq phase messages state metrics interrupts result",
    "request s": "messages system_prompt tools cursor cursor_covers",
    "view s -o page.html": "page",
    "verify a.json s": "ok divergence checked",
    "check s": "ok seq error",
    f"diff s {shlex.quote(str(GOLDEN))}": "seq other_seq type path expected actual",
    "rm s --no-forks": "deleted",
}


def test_json_output_only_gains_keys(server):
    server.will(*[chat_text("Hi.")] * 3)
    elsai_here("run", "a.json", "Go.", "--session", "s")
    for line, keys in JSON_KEYS.items():
        document = data(*shlex.split(line), code=1 if line.startswith("diff") else 0)
        assert set(keys.split()) <= set(document[0] if isinstance(document, list) else document), line
