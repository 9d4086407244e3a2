"""The commands that take filters: ls, stats, export and rm."""

import json
import os
import pty
import subprocess
import sys
from datetime import timedelta

import pytest

from elsai import Agent, tool
from elsai.agent import AgentConfig, Price
from elsai.stores import SQLiteStore
from elsai.testing import ScriptedModel, tool_call
from tests.support import ADD, add, elsai_here, scripted

HOSTILE = "\x1b[2J\n<script>alert(1)</script>'; DROP TABLE elsai_logs; --"


@pytest.fixture(autouse=True)
def store(folder):
    """Ann has a finished log with a sub-agent and a fork, and a paused one. Bob's has a failed call."""
    with SQLiteStore(".elsai/log.db") as store:
        config = AgentConfig(prices={"scripted": Price(input=1000, output=0)})
        helper = Agent(ScriptedModel(["Helped."]), name="helper", config=config)
        tools = [add, tool(add, name="refund", approval=True), helper.as_tool()]
        script = [tool_call("helper", prompt="Help."), "A kettle.", tool_call("refund", a=1, b=2)]
        agent, _ = scripted(*script, tool_call("add"), ADD, "Done.", tools=tools, store=store, config=config)
        agent.session("done", labels={"user": "ann"})("Go.")
        agent.session("done").fork(session_id="fork")
        agent.session("paused", labels={"user": "ann"})("Go.")
        agent.session("bob", labels={"user": "bob", "note": HOSTILE})("Go.")
        yield store


def data(*arguments, **options):
    return json.loads(elsai_here(*arguments, "--json", **options).stdout)


def listed(*flags):
    return [row["session_id"] for row in data("ls", *flags)]


def left(store):
    return {info.session_id for info in store.find()}


def test_ls_takes_filters():
    assert len(listed()) == 5
    assert listed("--label", "user=ann") == ["paused", "fork", "done"]
    assert len(listed("--label", "user=ann", "--children")) == 4
    assert listed("--errors", "--tool", "add", "--since", "1h") == ["bob"]
    assert listed("--text", "KETTLE", "--status", "end_turn", "--limit", "1") == ["fork"]
    assert listed("--before", "2020-01-01") == []


def test_a_label_stays_text_in_a_terminal_and_a_page():
    for command in (["ls"], ["stats", "--by", "label:note"], ["show", "bob"]):
        shown = elsai_here(*command).stdout
        assert "\x1b" not in shown and "\n<script>" not in shown
    assert data("ls", "--label", f"note={HOSTILE}")[0]["labels"]["note"] == HOSTILE
    elsai_here("view", "bob", "-o", "page.html")
    with open("page.html", encoding="utf-8") as page:
        assert "<script>alert" not in page.read()


def test_stats_counts_each_token_once():
    rows = {
        row["key"]: (row["runs"], row["tokens"], row["cost"])
        for row in data("stats", "--by", "label:user")["rows"]
    }
    assert rows == {"ann": (2, 60, 0.04), "bob": (1, 45, 0.03)}
    assert data("stats", "--by", "tool", "--label", "user=bob")["total"]["failures"] == 1
    assert "$0.07" in elsai_here("stats", "--by", "day").stdout
    assert "label:KEY" in elsai_here("stats", "--by", "user", code=2).stderr


def test_an_export_by_filter_imports_whole(store):
    elsai_here("export", "--label", "user=ann", "-o", "ann.jsonl")
    assert len(data("import", "ann.jsonl", "--store", "copy.db")["imported"]) == 4
    with SQLiteStore("copy.db") as copy:
        assert copy.find(children=True) == store.find(labels={"user": "ann"}, children=True)
    lines = elsai_here("export", "--label", "user=ann", "--no-children").stdout.splitlines()
    assert {json.loads(line)["session_id"] for line in lines} == {"done", "fork", "paused"}


def chats_file(folder, **more):
    chat = {"messages": [{"role": "user", "content": "Forget me."}], "user": "eve", **more}
    (folder / "chats.jsonl").write_text(json.dumps(chat))
    return ["import", "chats.jsonl", "--format", "openai"]


def test_repeating_an_import_does_not_bring_an_erased_chat_back(store, folder):
    importing = chats_file(folder)
    store.erase(elsai_here(*importing).stdout.strip())
    assert "--force imports them again" in elsai_here(*importing).stderr
    assert store.find(labels={"user": "eve"}) == []
    elsai_here(*importing, "--force")
    assert len(store.find(labels={"user": "eve"})) == 1


@pytest.mark.parametrize(("created", "is_old"), [(1_700_000_000, True), (10**13, False), ("soon", False)])
def test_an_imported_chat_is_as_old_as_its_response(store, folder, created, is_old):
    elsai_here(*chats_file(folder, created=created))
    assert bool(store.find(before=timedelta(days=90))) is is_old


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--yes"], "Name a log"),
        (["--yes", "--force", "--forks"], "Name a log"),
        (["--yes", "--label", ""], "a key and a value"),
        (["--yes", "--label", "user"], "a key and a value"),
        (["--yes", "--agent", ""], "empty"),
        (["--yes", "--text", " "], "empty"),
        (["--yes", "--before", "7"], "cannot be"),
        (["--yes", "--before", "1d", "--before", "0s"], "only once"),
        (["--yes", "--lable", "user=ann"], "lable"),
        (["--yes", "bob", "--label", "user=ann"], "either"),
        (["--label", "user=ann"], "--yes"),
    ],
)
def test_rm_deletes_nothing_for_an_empty_or_mistyped_filter_or_unasked(store, flags, cause):
    assert cause in elsai_here("rm", *flags, code=2).stderr
    assert len(store.logs()) == 5


@pytest.mark.parametrize("command", [["ls"], ["stats"], ["export"], ["rm", "--yes"]])
def test_every_command_refuses_an_empty_filter(store, command):
    for flag in ("--agent", "--status", "--tool", "--text", "--since", "--before"):
        assert f"{flag} is empty" in elsai_here(*command, flag, " ", code=2).stderr
    assert "has no value" in elsai_here(*command, "--label", "user= ", code=2).stderr
    assert len(store.logs()) == 5


def test_an_empty_store_or_type_does_not_mean_the_default(store):
    assert "empty text" in elsai_here("rm", "--before", "0s", "--yes", "--store", "", code=2).stderr
    assert len(store.logs()) == 5
    assert "No event type" in elsai_here("show", "bob", "--type", "", code=2).stderr


def test_rm_passes_over_unfinished_logs_unless_forced(store):
    assert len(data("rm", "--label", "user=ann", "--dry-run", code=1)["would_delete"]) == 3
    assert len(store.logs()) == 5
    assert (
        "Passed over paused, which is paused"
        in elsai_here("rm", "--label", "user=ann", "--yes", code=1).stderr
    )
    assert left(store) == {"paused", "bob"}
    elsai_here("rm", "--label", "user=ann", "--yes", "--force")
    assert [info.session_id for info in store.logs()] == ["bob"]


def test_rm_of_one_log_leaves_a_copy_of_its_text_only_when_told(store):
    assert "what was said: fork." in elsai_here("rm", "done", code=2).stderr
    assert left(store) == {"done", "fork", "paused", "bob"}
    elsai_here("rm", "done", "--no-forks")
    assert left(store) == {"fork", "paused", "bob"}


def test_an_export_says_that_it_lacks_sub_agents_logs():
    assert "sub-agents (1) are left out" in elsai_here("export", "done").stderr
    for arguments in (["bob"], ["done", "--children"], ["done", "--no-children"]):
        assert "left out" not in elsai_here("export", *arguments).stderr


def test_rm_of_one_log_names_its_forks_and_takes_them_when_told(store):
    assert data("rm", "done", "--dry-run")["forks"] == ["fork"]
    assert len(data("rm", "done", "--forks")["deleted"]) == 3
    assert left(store) == {"paused", "bob"}


@pytest.mark.parametrize(("typed", "code", "is_kept"), [(b"\n", 130, True), (b"y\n", 0, False)])
def test_rm_asks_at_a_terminal(store, typed, code, is_kept):
    ours, theirs = pty.openpty()
    os.write(ours, typed)
    command = [sys.executable, "-m", "elsai", "rm", "--label", "user=bob"]
    assert subprocess.run(command, stdin=theirs, stderr=theirs, timeout=60).returncode == code
    assert b"Delete 1 matching" in os.read(ours, 4096)
    assert ("bob" in left(store)) is is_kept
    os.close(ours)
    os.close(theirs)


def test_an_export_that_matches_nothing_fails_and_leaves_the_file(folder):
    (folder / "kept.jsonl").write_text("Kept.")
    done = elsai_here("export", "--status", "failed", "-o", "kept.jsonl", code=1)
    assert "The statuses in" in done.stderr
    assert (folder / "kept.jsonl").read_text() == "Kept."
    assert "has no value" in elsai_here("rm", "--label", "user=", "--yes", code=2).stderr


def test_retention_passes_over_a_log_whose_fork_is_newer(store):
    cutoff = store.info("fork").updated.isoformat()
    done = elsai_here("rm", "--before", cutoff, "--forks", "--yes", code=1)
    assert "Passed over done, since fork, which it owns, was active after" in done.stderr
    assert {"done", "fork"} <= left(store)


def test_labels_put_off_the_retention_of_neither_a_log_nor_its_fork(store):
    cutoff = store.info("paused").created.isoformat()
    for name in ("done", "fork"):
        Agent(store=store, session_id=name).label(rating="bad")

    def names(*flags):
        return [row["session_id"] for row in json.loads(elsai_here("ls", *flags, "--json").stdout)]

    assert names("--before", cutoff) == ["fork", "done"]
    assert names("--since", cutoff) == names("--limit", "2") == ["bob", "paused"]
    assert json.loads(elsai_here("stats", "--since", cutoff, "--json").stdout)["total"]["runs"] == 2
    assert "A kettle." not in elsai_here("export", "--since", cutoff).stdout
    elsai_here("rm", "--before", cutoff, "--forks", "--yes")
    assert left(store) == {"paused", "bob"}


def test_a_sub_agent_goes_with_its_caller_and_not_with_a_namesake(store):
    Agent(store=store, session_id="done").label(rating="bad")
    rows = {row["key"]: row["tokens"] for row in data("stats", "--by", "label:rating")["rows"]}
    assert rows["bad"] == store.info("done").tokens == 45

    store.delete("done")
    Agent(ScriptedModel(["Hi."]), store=store, session_id="done", labels={"user": "eve"})("Go.")
    assert data("stats", "--label", "user=eve")["total"]["tokens"] == 15
    elsai_here("rm", "--label", "user=ann", "--force", "--yes")
    assert store.find(labels={"user": "ann"}, children=True) == []
