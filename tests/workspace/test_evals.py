"""A workspace's files in evals, bisections and recorded tests."""

import json
import runpy
import shutil
from hashlib import sha256
from pathlib import Path
from types import SimpleNamespace

import pytest

from elsai import Agent
from elsai import hooks as h
from elsai.errors import ConfigError
from elsai.evals import Case, backtest, bisect, evaluate, grade
from elsai.replay import read_log
from elsai.stores import SQLiteStore
from elsai.testing import ScriptedModel, tool_call
from elsai.tools import Workspace
from tests.loopback import chat_call, chat_text
from tests.support import ROOT, elsai_here, of_type
from tests.workspace.agents import Coder, edit, make, on_disk, read, shell, texts_of, write
from tests.workspace.shells import require_bubblewrap


@pytest.fixture
def repo(folder):
    return make(folder / "repo", {"a": "one"})


def recorder(repo, **options):
    return Coder(Workspace(repo, **{"shell": False} | options), store=".elsai/log.db", session_id="work")


def tried(log, script, *tools, **options):
    """Give the one trial of a log's case."""
    trials = []
    model = script if isinstance(script, ScriptedModel) else ScriptedModel(script)
    graders = [lambda trial: trials.append(trial) or True]
    report = evaluate(Agent(model, tools=tools), [Case.from_log(log)], graders, **options)
    assert trials, report
    return trials[0]


@pytest.mark.parametrize("source", ["store", "export", "events of an export", "fork"])
def test_a_case_has_the_recordings_files_and_each_outside_change_before_its_prompt(repo, source):
    coder = recorder(repo)
    coder.does(edit("a", "one", "two"), write("made/mine", "x"))
    make(repo, {"made/theirs": "hello"})
    coder.does(read("made/theirs"))
    make(repo, {"a": "today", "later": "x"})
    elsai_here("export", "work", "-o", "log.jsonl")
    logs = {"store": coder.agent.log, "export": "log.jsonl", "events of an export": read_log("log.jsonl")}
    log = logs.get(source) or coder.agent.fork().log
    before = on_disk(repo)

    trial = tried(log, ScriptedModel.from_log(log), Workspace(repo, shell=False))
    assert texts_of(trial.log) == texts_of(coder.agent.log)
    assert trial.files() == coder.agent.files()

    script = [read("made/theirs"), "Done.", read("made/theirs"), "Done."]
    trial = tried(log, script, Workspace(repo, shell=False))
    assert ["hello" in text for text in texts_of(trial.log)] == [False, True]
    assert dict(trial.files()) == {"a": b"one", "made/theirs": b"hello"}
    assert on_disk(repo) == before


def test_a_case_needs_no_folder_and_a_removed_one_takes_the_trials_files_along(repo):
    coder = recorder(make(repo, {"old/x": "x"}))
    coder.does()
    shutil.rmtree(repo / "old")
    make(repo, {"sent": "x"})
    coder.agent.send("Look.")
    coder.model.script = ScriptedModel(["Done."])
    coder.agent([])
    shutil.rmtree(repo)
    script = [write("old/mine", "x"), "Done.", read("sent"), "Done."]
    trial = tried(coder.agent.log, script, Workspace(repo, shell=False))
    assert set(trial.files()) == {"a", "sent"}
    assert trial.calls[-1].result["status"] == "success"


@pytest.mark.parametrize("files", [True, False])
def test_a_case_has_what_a_rewind_left_and_not_what_it_undid(repo, files):
    coder = recorder(repo)
    coder.does(write("kept", "recorded"))
    make(repo, {"theirs": "x"})
    coder.does(edit("kept", "recorded", "rewound"))
    coder.agent.rewind(files=files)
    coder.does()
    make(repo, {"too late": "x"})
    coder.does()
    coder.agent.rewind()
    trial = tried(coder.agent.log, [write("kept", "trial"), "Done.", "Done."], Workspace(repo, shell=False))
    assert dict(trial.files()) == {"a": b"one", "theirs": b"x", "kept": b"trial" if files else b"rewound"}


def test_a_shell_that_reaches_outside_does_not_run_and_leaves_its_recorded_files(repo, server):
    require_bubblewrap()
    server.will(chat_text("fetched"))
    host, port = server.server_address
    request = "POST / HTTP/1.0\\r\\nContent-Length: 2\\r\\n\\r\\n{}"
    fetch = shell(f"rm a; mkdir in; exec 3<>/dev/tcp/{host}/{port}; printf '{request}' >&3; cat <&3 >in/got")
    coder = recorder(repo, shell=True, network=True)
    results = coder.does(fetch, read("in/got"))
    assert "fetched" in results[1]
    script = [fetch, read("in/got"), shell("touch other"), "Done."]
    trial = tried(coder.agent.log, script, Workspace(repo, network=True))
    assert texts_of(trial.log)[:2] == results
    assert "not in the recording" in texts_of(trial.log)[2]
    assert (trial.files(), len(server.requests)) == (coder.agent.files(), 1)


def test_a_sealed_shell_really_runs_on_the_recordings_files(repo):
    require_bubblewrap()
    coder = recorder(repo, shell=True)
    coder.does()
    make(repo, {"a": "today"})
    trial = tried(coder.agent.log, [shell(f"cp a {repo}/b"), "Done."], Workspace(repo))
    assert dict(trial.files()) == {"a": b"one", "b": b"one"}
    assert not (repo / "b").exists()


def test_a_log_without_its_files_is_refused(repo):
    coder = recorder(repo)
    coder.does(write("b", "x"))
    elsai_here("export", "work", "--redact", "secret", "-o", "safe.jsonl")
    for log in ("safe.jsonl", list(coder.agent.log)):
        with pytest.raises(ConfigError, match="without its workspace's files"):
            Case.from_log(log)
    with pytest.raises(ConfigError, match="without its workspace's files"):
        bisect(coder.agent, "safe.jsonl", lambda trial: False)
    [outcome] = grade("safe.jsonl", [lambda trial: "b" in trial.files()]).outcomes
    assert (outcome.score, "not with this log" in outcome.reason) == (None, True)
    assert grade(".elsai/log.db", [lambda trial: trial.files()["b"] == b"x"]).outcomes[0].passed


class ByTurn:
    """A model whose reply depends only on how many it has given in a conversation."""

    def __init__(self, *replies):
        self.replies = list(replies)

    def stream(self, request):
        turn = sum(message["role"] == "assistant" for message in request.messages)
        return ScriptedModel([self.replies[turn]]).stream(request)


def with_a_helper(model, repo):
    helper = Agent(model, name="helper", tools=[Workspace(repo, shell=False)])
    script = ByTurn(tool_call("helper", prompt="Go."), "Done.")
    return Agent(script, tools=[helper.as_tool()], store=".elsai/log.db", session_id="work")


@pytest.mark.parametrize("depth", ["top", "sub-agent"])
def test_bisect_forks_have_the_files_of_their_past(repo, depth):
    model = ByTurn(write("b", "good"), edit("a", "one", "bad"), read("a"), "Done.")
    if depth == "sub-agent":
        agent = with_a_helper(model, repo)
    else:
        agent = Agent(model, tools=[Workspace(repo, shell=False)], store=".elsai/log.db", session_id="work")
    agent("Go.")
    elsai_here("export", "work", "--children", "-o", "log.jsonl")
    model.replies[1] = edit("a", "one", "good")
    before = on_disk(make(repo, {"a": "today"}))
    found = bisect(agent, "log.jsonl", lambda trial: trial.files() == {"a": b"good", "b": b"good"}, trials=4)
    assert "bad" in str(found.reply), found
    assert on_disk(repo) == before


def test_a_sub_agents_workspace_is_the_recordings_or_the_trial_has_no_score(repo, folder):
    model = ByTurn(edit("a", "one", "two"), "Done.")
    agent = with_a_helper(model, repo)
    agent("Go.")
    cases, graders = [Case.from_log(agent.log)], [lambda trial: trial.files()["a"] == b"two"]
    make(repo, {"a": "today"})
    assert evaluate(agent, cases, graders).outcomes[0].passed
    [moved] = evaluate(with_a_helper(model, repo.rename(folder / "moved")), cases, graders).outcomes
    assert (moved.score, "today's files" in moved.reason) == (None, True)
    with pytest.raises(ConfigError, match="top-level log"):
        Case.from_log(read_log(agent.store, of_type(agent, h.ToolStartedEvent)[0].child))


def test_a_backtest_and_a_recorded_test_leave_the_folder_alone(repo, folder, recorded_run, monkeypatch):
    for name in ("CI", "TF_BUILD", "BUILD_NUMBER"):
        monkeypatch.delenv(name, raising=False)
    model = ByTurn(edit("a", "one", "two"), "Done.")
    agent = Agent(model, tools=[Workspace(repo, shell=False)])
    before = on_disk(repo)
    for each in (agent, agent.session()):
        assert str(recorded_run(each, "Go.", log=folder / "test.jsonl", live_tools=True)) == "Done."
    assert dict(agent.files()) == {"a": b"two"}
    assert backtest(agent, folder / "test.jsonl").changed == ()
    assert on_disk(repo) == before


def test_the_eval_command_saves_a_failures_files_and_erasing_takes_its_trials_blobs(
    repo, server, monkeypatch
):
    coder = recorder(repo)
    coder.does()
    make(repo, {"a": "today"})
    elsai_here("export", "work", "-o", "log.jsonl")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    Path("agent.yaml").write_text("model: openai:mock\ntools: [{workspace: {path: repo, shell: false}}]\n")
    Path("cases.jsonl").write_text(json.dumps({"name": "it", "log": "log.jsonl", "expected": "Never"}))
    server.will(chat_call("write_file", path="b", content="trial"), chat_text("Done."))
    elsai_here("eval", "agent.yaml", "cases.jsonl", "--trials", 1, "--save-failures", "failures")
    elsai_here("files", *Path("failures").iterdir(), "-o", "out")
    assert {path.name: path.read_text() for path in Path("out").iterdir()} == {"a": "one", "b": "trial"}

    hashes = {sha256(content).hexdigest() for content in (b"one", b"trial")}
    trials = SQLiteStore(".elsai/evals.db")
    assert trials.missing_blobs(hashes) == set()
    coder.agent.store.erase("work")
    assert trials.missing_blobs(hashes) == coder.agent.store.missing_blobs(hashes) == hashes


def test_the_recipe_grades_by_tests_that_run_confined(folder):
    require_bubblewrap()
    recipe = SimpleNamespace(**runpy.run_path(str(ROOT / "specs/agents/graded_by_tests.py")))
    good = "'-'.join(__import__('re').findall(r'\\w+', title.lower()))"
    old = 'title.replace(" ", "-")'
    escaping = f"(__import__('os').system('touch {folder}/out'), {good})[1]"
    scores = []
    for new in (good, "title", "__import__('os')._exit(0)", escaping):
        agent = Agent(
            ByTurn(edit("slug.py", old, new), "Done."), tools=[Workspace(template=recipe.TASK / "starter")]
        )
        scores += [each.score for each in evaluate(agent, recipe.cases, [recipe.passes_the_tests]).outcomes]
    assert scores == [1, 0, 0, 1]
    assert not (folder / "out").exists()
