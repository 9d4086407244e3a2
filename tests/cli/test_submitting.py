"""Workers with no Temporal, and moving a log with what waits for it."""

import json
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from elsai import Worker
from elsai import hooks as h
from elsai.errors import ConfigError, NoLogError
from elsai.evals import Case
from elsai.replay import read_log
from elsai.runtime import Sender, Session, Terms
from elsai.stores._open import open_store
from tests.support import elsai_here, of_type
from tests.worker import clerk, ledger

pytestmark = pytest.mark.usefixtures("folder")


@pytest.fixture
def clerk_file():
    tools = [{"use": "tests.worker:pay"}, {"use": "tests.worker:pay", "name": "refund", "approval": True}]
    Path("clerk.json").write_text(json.dumps({"model": {"use": "tests.worker:Clerk"}, "tools": tools}))
    return "clerk.json"


def paid():
    return [name for name, _, _ in ledger()]


def work(store):
    Worker([clerk(store)]).run(once=True)


def move(source, target, *options, log="s"):
    elsai_here("export", log, "-o", "s.jsonl", "--store", source)
    return elsai_here("import", "s.jsonl", "--store", target, *options)


def waiting_lines(store, log="s"):
    shown = elsai_here("show", log, "--store", store).stdout
    return [line for line in shown.splitlines() if line.startswith("Waiting")]


def test_a_worker_and_submit_meet_in_the_default_store(clerk_file):
    assert elsai_here("submit", "clerk", "a refund", "--session", "s").stdout == "s\n"
    elsai_here("worker", clerk_file, "--once")
    [asked] = clerk(".elsai/log.db", "s").interrupts
    answer = ["submit", "clerk", "--approve", asked.id, "--session", "last", "--command-id", "yes"]
    elsai_here(*answer)
    elsai_here("worker", clerk_file, "--once")
    assert elsai_here(*answer, "--wait").stdout == "success success\n"
    assert paid() == ["a", "refund"]


def test_a_prompt_waits_until_it_is_due_and_can_be_withdrawn(clerk_file):
    for prompt, due in (("a", "3d"), ("b", "2001-01-01T00:00Z"), ("c", "2099-01-01T09:00+02:00")):
        elsai_here("submit", "clerk", prompt, "--session", "s", "--due", due, "--command-id", prompt)
    elsai_here("worker", clerk_file, "--once")
    assert paid() == ["b"]
    elsai_here("withdraw", "s", "a")
    assert "Nothing" in elsai_here("withdraw", "s", "b", code=1).stderr
    assert waiting_lines(".elsai/log.db") == ["Waiting: prompt, key c, due 2099-01-01 07:00:00 UTC: user: c"]


@pytest.mark.parametrize("due", ["soon", "3", "-1d", "9" * 30 + "d", "99999w"])
def test_a_bad_due_time_is_refused(due):
    assert "due" in elsai_here("submit", "clerk", "a", "--due", due, code=2).stderr
    assert open_store(".elsai/log.db").logs() == []


@pytest.mark.parametrize("words", [["submit", "clerk", "--session", "s"], ["send", "s"]])
def test_a_key_counts_once_and_only_for_its_own_content(words):
    clerk(".elsai/log.db", "s")("a")
    for _ in range(2):
        elsai_here(*words, "b", "--idempotency-key", "k")
    assert "other content" in elsai_here(*words, "c", "--idempotency-key", "k", code=2).stderr
    assert len(waiting_lines(".elsai/log.db")) == 1


def test_temporal_in_the_environment_still_means_temporal(clerk_file, monkeypatch):
    monkeypatch.setenv("TEMPORAL_ADDRESS", "127.0.0.1:1")
    assert "postgresql://" in elsai_here("submit", "clerk", "a", code=2).stderr
    assert "postgresql://" in elsai_here("worker", clerk_file, code=2).stderr
    assert "leave Temporal out" in elsai_here("worker", clerk_file, "--once", code=2).stderr
    elsai_here("submit", "clerk", "b", "--temporal", "")
    elsai_here("worker", clerk_file, "--once", "--temporal", "")
    assert paid() == ["b"]


def test_cancel_says_that_it_has_dropped_a_prompt():
    elsai_here("submit", "clerk", "a", "--session", "s")
    assert elsai_here("cancel", "s").stdout == "Log s is cancelled. Prompts dropped: 1.\n"


def test_show_says_why_a_log_is_stuck():
    def guard(event: h.BeforeToolCallEvent):
        return None

    def stop(event: h.AfterModelCallEvent):
        agent.suspend()

    agent = clerk("old.db", "s")
    agent.add_hook(guard)
    agent.add_hook(stop)
    agent("a")
    agent.submit(retry=True)
    work("old.db")
    assert re.search("^Stuck: .*guard", elsai_here("show", "s", "--store", "old.db").stdout, re.MULTILINE)


@pytest.mark.parametrize("name", ["s", "renamed", "reused"])
def test_what_waits_moves_with_its_log_and_runs_only_when_asked(sql_place, name):
    agent = clerk("old.db", "s")
    agent.submit("refund", idempotency_key="first")
    work("old.db")
    agent = clerk("old.db", "s")
    agent.submit("b", idempotency_key="second")
    agent.submit("c", due=datetime.now(UTC))
    agent.submit("d", idempotency_key="later", due=timedelta(days=3))
    agent.submit(answers={agent.interrupts[0].id: True})
    agent.send("m")
    if name == "reused":
        clerk(sql_place, name)("earlier")
        open_store(sql_place).delete(name)
        Path("ledger").unlink()

    assert "Workers leave an import alone" in move("old.db", sql_place, "--session", name).stderr
    assert waiting_lines(sql_place, name)[1:] == waiting_lines("old.db")[1:]
    work(sql_place)
    assert paid() == []

    moved = clerk(sql_place, name)
    first = moved.submit("refund", idempotency_key="first")
    with pytest.raises(ConfigError, match="other content"):
        moved.submit("other", idempotency_key="second")
    moved.submit(retry=True)
    work(sql_place)
    assert paid() == ["refund", "m", "b", "c"]
    assert first.result(timeout=0).stop_reason == "end_turn"
    assert moved.withdraw("later")


def test_a_log_with_no_event_moves_with_the_labels_that_it_must_have(sql_place):
    session = clerk("old.db").session("s", labels={"tenant": "acme"})
    session.submit("a", idempotency_key="k")
    clerk("old.db", "s").submit("b")
    session.withdraw("k")
    clerk("old.db", "other")("c")
    elsai_here("export", "--since", "1d", "-o", "all.jsonl", "--store", "old.db")
    assert read_log("all.jsonl") == read_log("old.db", "other")
    elsai_here("import", "all.jsonl", "--store", sql_place)
    assert "already exists" in elsai_here("import", "all.jsonl", "--store", sql_place, code=2).stderr
    with pytest.raises(ConfigError, match="tenant"):
        clerk(sql_place).session("s", labels={"tenant": "rival"}).submit("x")
    elsai_here("submit", "clerk", "--retry", "--session", "s", "--store", sql_place)
    work(sql_place)
    assert paid() == ["c", "b"]
    assert clerk(sql_place, "s").labels == {"tenant": "acme"}


def test_a_cancel_and_labels_that_wait_move_too():
    agent = clerk("old.db", "s")
    agent("refund")
    claim = agent.store.claim("s", lambda order: None)
    agent.label(mood="cross")
    agent.cancel()
    agent.store.release(claim)
    move("old.db", "new.db")
    assert waiting_lines("new.db") == ["Waiting: cancel", "Waiting: labels: mood=cross"]
    moved = clerk("new.db", "s")
    assert moved.resume().stop_reason == "cancelled"
    assert moved.labels == {"mood": "cross"}


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_every_reader_opens_an_export_in_which_something_waits(options):
    agent = clerk("old.db", "s")
    agent("a")
    agent.submit("b")
    elsai_here("export", "s", "-o", "s.jsonl", "--store", "old.db", *options)
    assert read_log("s.jsonl") == read_log("s.jsonl", "s") == agent.log
    assert Case.from_log("s.jsonl").name == Case.from_log(agent.log).name
    elsai_here("check", "s.jsonl")
    elsai_here("export", "s.jsonl", "-o", "again.jsonl")
    for number, path in enumerate(["again.jsonl", "old.db"]):
        elsai_here("import", path, "--store", f"{number}.db")
        assert waiting_lines(f"{number}.db") == ["Waiting: prompt: user: b"]


@pytest.mark.parametrize("pattern", [r"secret\w*", "[a-z]+"])
def test_redaction_covers_what_waits(pattern):
    agent = clerk("old.db", "s")
    [asked] = agent("refund").interrupts
    agent.submit(answers={asked.id: h.Deny("secret")}, metadata={"by": "secret"})
    for key in ("secretA", "secretB"):
        agent.submit("secret", idempotency_key=key, metadata={"secret": 1}, limits={"turns": 2}, due=60)
    agent.send("secret", idempotency_key="1")
    elsai_here("export", "s", "-o", "s.jsonl", "--store", "old.db", "--redact", pattern)
    assert "secret" not in Path("s.jsonl").read_text()
    assert not re.search('"digest":"', Path("s.jsonl").read_text())
    elsai_here("import", "s.jsonl", "--store", "new.db", "--session", "s")
    assert len(waiting_lines("new.db")) == 4


def said(*blocks, role="user"):
    return {"role": role, "content": list(blocks)}


@pytest.mark.parametrize(
    "content",
    [
        {"kind": "prompt", "messages": [said({"text": " "})]},
        {"kind": "prompt", "messages": [said({"video": {}})]},
        {"kind": "prompt", "messages": [], "limits": {"turns": -1}},
        {"kind": "prompt", "messages": [], "labels": {"tenant": "rival"}},
        {"kind": "prompt", "messages": [], "output_schema": {"type": 7}},
        {"kind": "prompt", "messages": [], "not_before": "2099-01-01T00:00:00"},
        {"kind": "retry", "key": ""},
        {"kind": "rewind", "event_id": "1", "invocation": 1, "before": 7},
        {
            "kind": "rewind",
            "event_id": "1",
            "invocation": 1,
            "before": 1,
            "prompt": {"messages": [said({"video": {}})]},
        },
        {"kind": "message", "event_id": "1", "message": said({"text": "Yes."}, role="assistant")},
        {"kind": "labels", "event_id": "1", "labels": {"tenant": "rival"}},
        {"kind": "answers", "invocation": 1, "answers": [{"id": "ask-1"}]},
        {"kind": "teleport"},
        "prompt",
    ],
)
def test_an_import_leaves_out_what_submit_would_refuse(content):
    agent = clerk("old.db").session("s", labels={"tenant": "acme"})
    agent("refund")
    exported = elsai_here("export", "s", "--store", "old.db").stdout
    line = {"v": 1, "type": "Waiting", "number": 1, "session_id": "s", "content": content}
    Path("s.jsonl").write_text(exported + json.dumps(line))
    error = elsai_here("import", "s.jsonl", "--store", "new.db", code=2).stderr
    assert f"line {len(agent.log) + 1}" in error and "left out" in error
    assert waiting_lines("new.db") == []
    assert of_type(read_log("new.db"), h.InterruptEvent)


def test_a_log_that_waits_to_be_erased_stays_deleted_in_an_import():
    agent = clerk("old.db", "s")
    agent("a")
    session = Session(agent.store, "s")
    Sender(session.live, session.seed).erase(Terms(agent="clerk"))
    Path("s.jsonl").write_text(elsai_here("export", "s", "--store", "old.db").stdout)
    imported = elsai_here("import", "s.jsonl", "--store", "new.db").stderr
    for said in (imported, elsai_here("show", "s", "--store", "new.db").stdout):
        assert "elsai rm" in said and "submitted" not in said
    with pytest.raises(NoLogError, match="was deleted"):
        clerk("new.db", "s").submit("b")
    elsai_here("rm", "s", "--forks", "--yes", "--store", "new.db")
    clerk("new.db", "s").submit("b")


def test_an_imported_rewind_keeps_its_terms():
    agent = clerk("old.db", "s")
    agent("a")
    session = Session(agent.store, "s")
    Sender(session.live, session.seed).rewind(1, Terms(agent="clerk"), files=False, by_a_caller=True)
    Path("s.jsonl").write_text(elsai_here("export", "s", "--store", "old.db", "--redact", "x").stdout)
    elsai_here("import", "s.jsonl", "--store", "new.db")
    (waiting,) = clerk("new.db", "s").store.waiting("s", "urgent")
    assert json.loads(waiting.content).items() >= {"files": False, "by_a_caller": True}.items()


def test_an_import_does_not_queue_a_prompt_under_a_key_that_the_log_has_used():
    clerk("old.db", "s").submit("a", idempotency_key="k")
    before = elsai_here("export", "s", "--store", "old.db").stdout
    work("old.db")
    Path("s.jsonl").write_text(elsai_here("export", "s", "--store", "old.db").stdout + before)
    elsai_here("import", "s.jsonl", "--store", "new.db")
    assert waiting_lines("new.db") == []
