"""A workspace's files as part of its log: snapshots, rewinds, forks, sub-agents and evals."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from elsai import Agent, Flow
from elsai import hooks as h
from elsai.errors import ConfigError
from elsai.evals import Case, evaluate
from elsai.replay import verify
from elsai.spec import load_agent
from elsai.stores import MemoryStore, SQLiteStore
from elsai.testing import ScriptedModel, tool_call
from elsai.tools import Workspace
from tests.support import of_type, sql
from tests.workspace.agents import Coder, contents_in, edit, make, on_disk, read, shell, texts_of, write
from tests.workspace.shells import require_bubblewrap


@pytest.fixture(autouse=True)
def _bubblewrap():
    require_bubblewrap()


@pytest.fixture
def repo(tmp_path):
    return make(tmp_path / "repo", {"a.txt": "one\n", "src/b.py": "two\n"})


@pytest.fixture
def awkward(tmp_path):
    """Files as people have them."""
    files = {
        "crlf.txt": b"a\r\nb\r\n",
        "bom.txt": b"\xef\xbb\xbfno last newline",
        "binary": bytes(range(256)),
        "empty": b"",
        "new\nline -- *.txt": b"odd",
        os.fsdecode(b"caf\xe9"): b"\xe9",
        "nested/.git/HEAD": b"ref",
        "nested/code.c": b"int",
        "locked/run.sh": b"#!/bin/sh",
    }
    folder = make(tmp_path / "awkward", files)
    (folder / "nothing/in/here").mkdir(parents=True)
    (folder / "link").symlink_to("crlf.txt")
    (folder / "dangling").symlink_to("/no/such/place")
    (folder / "binary").chmod(0o600)
    (folder / "locked/run.sh").chmod(0o751)
    (folder / "locked").chmod(0o750)
    return folder


def test_calls_and_a_persons_edits_are_logged_apart(repo, any_store):
    coder = Coder(Workspace(repo), store=any_store)
    coder.does(edit("a.txt", "one", "1"), shell("mkdir new; mv src/b.py new"), read("a.txt"), shell("ls"))
    make(repo, {"mine.txt": "x"})
    coder.does()
    assert coder.changes() == [("call", "a.txt"), ("call", "new/b.py", "src/b.py"), ("outside", "mine.txt")]
    assert coder.agent.files() == contents_in(repo) == asyncio.run(coder.agent.files_async())
    assert coder.agent.files(at=0) == {"a.txt": b"one\n", "src/b.py": b"two\n"}
    assert verify(coder.agent.log, coder.agent).ok


def test_a_rewind_puts_back_every_kind_of_file_exactly(awkward, any_store):
    before = on_disk(awkward)
    coder = Coder(Workspace(awkward), store=any_store)
    havoc = "chmod 777 binary; rm -rf link dangling nothing locked new* caf* nested/code.c empty"
    coder.does(
        shell(f"{havoc}; mkdir -p empty/x/__pycache__; touch locked; ln -s x nothing; echo >> crlf.txt")
    )
    after = on_disk(awkward)
    assert after != before
    [last_change] = of_type(coder.agent, h.FilesChangedEvent)[1:]
    coder.agent.rewind()
    assert on_disk(awkward) == before
    assert coder.agent.files(at=last_change.seq)["crlf.txt"] == after["crlf.txt"][2]


def test_a_private_copy_has_every_kind_of_file_exactly(awkward):
    listing = "find . -mindepth 1 -printf '%p %y %m %l\\n' -type f -exec sha256sum {} ';' | sort | sha256sum"
    in_place = Coder(Workspace(awkward)).does(shell(listing))
    assert Coder(Workspace(template=awkward)).does(shell(listing)) == in_place


def test_a_rewind_leaves_a_persons_work_and_the_calls_run_again(repo):
    coder = Coder(Workspace(repo))
    calls = [write("new/made.txt", "x"), shell("echo more >> a.txt")]
    coder.does(*calls)
    make(repo, {"src/b.py": "mine", "new/mine.txt": "mine"})
    coder.agent.rewind()
    assert contents_in(repo) == {"a.txt": b"one\n", "src/b.py": b"mine", "new/mine.txt": b"mine"}
    assert coder.agent.files() == contents_in(repo)
    coder.does(*calls)
    assert (repo / "a.txt").read_text() == "one\nmore\n"
    assert "rewound" not in str(coder.agent.messages)


@pytest.mark.parametrize("agent_goes_on", [False, True])
def test_a_rewind_refuses_to_overwrite_what_a_person_has_changed_since(repo, agent_goes_on):
    coder = Coder(Workspace(repo))
    coder.does(shell("echo agent >> a.txt; rm src/b.py"))
    make(repo, {"a.txt": "mine\n"})
    if agent_goes_on:
        coder.does(shell("echo agent >> a.txt"))
    log, files = coder.agent.log, on_disk(repo)
    with pytest.raises(ConfigError, match=r'changed "a.txt" after the agent did.*files=False'):
        coder.agent.rewind(before=1)
    assert (coder.agent.log, on_disk(repo)) == (log, files)
    coder.agent.rewind(before=1, files=False)
    assert (coder.agent.messages, on_disk(repo)) == ([], files)


def test_a_rewind_refuses_to_bring_back_a_file_whose_folder_a_person_has_removed(repo):
    coder = Coder(Workspace(repo))
    coder.does(shell("rm src/b.py"))
    (repo / "src").rmdir()
    with pytest.raises(ConfigError, match=r"src/b\.py"):
        coder.agent.rewind()


def test_what_was_not_undone_is_not_repeated_and_a_later_rewind_undoes_it(repo):
    coder = Coder(Workspace(repo))
    coder.does()
    append = shell("echo more >> a.txt")
    coder.does(append)
    coder.agent.rewind(files=False)
    [result] = coder.does(append)
    assert "did not run again" in result
    assert (repo / "a.txt").read_text() == "one\nmore\n"
    coder.agent.rewind(before=1)
    assert (repo / "a.txt").read_text() == "one\n"


def test_a_command_that_can_reach_the_network_is_not_run_twice_though_its_files_go_back(repo):
    coder = Coder(Workspace(repo, network=True))
    coder.does(shell("touch made"))
    coder.agent.rewind()
    [result] = coder.does(shell("touch made"))
    assert "have been undone" in result
    assert not (repo / "made").exists()


def test_an_edit_is_refused_until_the_model_has_seen_the_file_as_it_is(repo, tmp_path):
    options = {"store": str(tmp_path / "log.db"), "session_id": "s"}
    Coder(Workspace(repo), **options).does(read("a.txt"))
    make(repo, {"a.txt": "one, and mine\n"})
    both_at_once = [edit("a.txt", "one", "1"), edit("a.txt", "1", "first")]
    results = Coder(Workspace(repo), **options).does(edit("a.txt", "one", "x"), read("a.txt"), both_at_once)
    assert "changed" in results[0]
    assert (repo / "a.txt").read_text() == "first, and mine\n"


def test_what_snapshots_leave_out_is_neither_stored_nor_changed(tmp_path):
    left_out = {".git/config": "g", "deps/x.js": "d", "src/y.log": "l", "huge": b"0" * 10_000_001}
    files = {**left_out, ".gitignore": "\ufeffdeps/\r\n!\r\n", "src/.gitignore": "*.log", ".env": "SECRET"}
    repo = make(tmp_path / "repo", files)
    store = SQLiteStore(repo / "agents.db")
    coder = Coder(Workspace(repo), store=store)
    attempts = [shell(f"echo x > {path}; rm -rf {path}") for path in left_out]
    results = coder.does(shell("echo > .gitignore; cat .env agents.db*"), *attempts[:1], read("agents.db"))
    assert "SECRET" not in results[0] and "SQLite" not in str(results)
    coder.agent.rewind()
    coder.does(*attempts, write("deps/x.js", "mine"))
    assert {path: contents_in(repo)[path] for path in left_out} == contents_in(make(tmp_path / "x", left_out))
    assert list(coder.agent.files()) == [".gitignore", "src/.gitignore"]
    assert not sql(str(repo / "agents.db"), "SELECT 1 FROM elsai_blobs WHERE content = ?", b"SECRET")
    store.close()


def test_a_call_cannot_pass_off_what_was_left_out_as_its_own_work(tmp_path):
    repo = make(tmp_path / "repo", {".gitignore": "deps/\n", "deps/x.js": "d", "a.txt": "a"})
    before = on_disk(repo)
    coder = Coder(Workspace(repo))
    coder.does(shell("echo a.txt > .gitignore"), shell("echo changed > a.txt"))
    coder.agent.rewind()
    assert on_disk(repo) == before


def test_an_agent_may_change_what_it_has_built_and_what_is_writable(tmp_path):
    repo = make(tmp_path / "repo", {".gitignore": "build/\ndeps/\n*.txt", "deps/x.js": "d"})
    coder = Coder(Workspace(repo, writable=["deps"]))
    coder.does(
        shell("mkdir build; echo 1 > build/x"), shell("echo 2 | tee build/x deps/x.js"), write("a.txt", "")
    )
    assert (repo / "build/x").read_text() == (repo / "deps/x.js").read_text() == "2\n"
    coder.agent.rewind()
    assert not (repo / "a.txt").exists()


def test_each_session_has_a_private_copy_that_any_process_rebuilds(repo, sql_place):
    def session(name):
        return Coder(Workspace(template=repo), store=sql_place, session_id=name)

    session("a").does(shell("echo a > mine; git init -q ."))
    make(repo, {"a.txt": "a later template"})
    assert session("a").does(shell("cat mine a.txt; ls .git/HEAD"))[0].startswith("a\none\n.git/HEAD")
    assert session("b").does(shell("ls"))[0].split()[:2] == ["a.txt", "src"]
    assert not (repo / "mine").exists()
    session("a").agent.rewind(before=1)
    assert session("a").agent.files() == {"a.txt": b"one\n", "src/b.py": b"two\n"}


def test_a_private_copy_is_gone_after_its_run_and_the_model_hears_what_is_not_kept(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    [result] = Coder(Workspace()).does(shell("head -c 10000001 /dev/zero > huge; echo SECRET > note"))
    assert 'No snapshot has "huge"' in result
    assert contents_in(tmp_path) == {}


def test_a_fork_works_on_a_copy_as_of_its_event_with_what_is_left_out_mounted(tmp_path):
    repo = make(tmp_path / "repo", {".gitignore": "deps/", "deps/x.js": "dep\n", "a.txt": "0\n"})
    coder = Coder(Workspace(repo))
    coder.does(shell("echo 1 >> a.txt"))
    coder.does(shell("echo 2 >> a.txt"))
    before = on_disk(repo)
    forks = [coder.fork(0), coder.fork(before=2), coder.fork(before=2, store=MemoryStore())]
    command = shell("echo fork >> a.txt; cat a.txt deps/x.js; rm -rf deps 2>/dev/null")
    outputs = [fork.does(command)[0].split()[:4] for fork in forks]
    assert [words[:3] for words in outputs] == [["0", "fork", "dep"], ["0", "1", "fork"], ["0", "1", "fork"]]
    forks[1].agent.rewind(before=1)
    assert forks[1].agent.files()["a.txt"] == b"0\n"
    assert on_disk(repo) == before


def test_a_fork_from_the_middle_of_a_command_runs_it(repo):
    coder = Coder(Workspace(repo))
    coder.does(shell("echo more >> a.txt"))
    [started] = of_type(coder.agent, h.ToolStartedEvent)
    fork = coder.fork(started.seq)
    fork.resumes()
    assert fork.agent.files()["a.txt"] == b"one\nmore\n"


def test_blobs_go_with_the_last_log_that_has_them(repo, sql_place):
    coder = Coder(Workspace(repo), store=sql_place)
    coder.does(write("new", "x"))
    fork = coder.fork()
    coder.agent.store.delete(coder.agent.session_id)
    assert fork.agent.files() == contents_in(repo)
    fork.agent.store.erase(fork.agent.session_id)
    assert sql(sql_place, "SELECT hash FROM elsai_blobs") == []


def helper(name, workspace, *calls):
    return Agent(ScriptedModel([*calls, "Done."]), name=name, tools=[workspace]).as_tool()


def test_sub_agents_share_a_workspace_only_if_they_are_given_the_same_one():
    shared = Workspace()
    count = shell("n=$(cat count); sleep 0.05; echo $((n + 1)) > count")
    helpers = [helper(name, shared, count, count) for name in "ab"] + [
        helper("c", Workspace(), write("c", ""))
    ]
    coder = Coder(shared, *helpers)
    coder.does(write("count", "0"), [tool_call(name, prompt="Go.") for name in "abc"])
    assert coder.agent.files() == {"count": b"4\n"}
    assert coder.agent.files(workspace="of c") == {"c": b""}
    with pytest.raises(ConfigError, match="It has 'main', 'of c'"):
        coder.agent.files(workspace="d")
    coder.agent.rewind()
    assert coder.agent.files() == coder.agent.files(workspace="of c") == {}


def test_a_workflows_agents_work_in_a_folder_and_it_rewinds(repo):
    writer = Agent(ScriptedModel([write("new", "x"), "Done."]), name="writer", tools=[Workspace(repo)])

    async def work(flow: Flow, text: str) -> str:
        return await flow.step("write", writer, text)

    agent = Agent(workflow=work)
    agent("Go.")
    assert agent.files()["new"] == b"x"
    agent.rewind()
    assert not (repo / "new").exists()


def test_sessions_in_one_folder_take_turns_and_each_knows_its_own_changes(repo):
    make(repo, {"count": "0"})
    coders = [Coder(Workspace(repo)) for _ in range(3)]

    def count(number):
        coders[number].does(shell(f"n=$(cat count); sleep 0.05; echo $((n + 1)) > count; touch {number}"))

    with ThreadPoolExecutor() as pool:
        list(pool.map(count, range(3)))
    assert (repo / "count").read_text() == "3\n"
    for number, coder in enumerate(coders):
        assert [change for change in coder.changes() if change[0] == "call"] == [
            ("call", str(number), "count")
        ]


@pytest.mark.parametrize("is_private", [False, True])
def test_a_rewind_in_the_middle_of_a_command_ends_it_and_takes_its_changes_back(repo, is_private):
    coder = Coder(Workspace(template=repo) if is_private else Workspace(repo))
    before = on_disk(repo)
    coder.model.script = ScriptedModel([shell("echo more >> a.txt; sleep 100")])

    async def play():
        run = asyncio.create_task(coder.agent.invoke_async("Go."))
        while not (of_type(coder.agent, h.ToolStartedEvent) and (is_private or on_disk(repo) != before)):
            await asyncio.sleep(0.02)
        await coder.agent.rewind_async()
        return await run

    assert asyncio.run(play()).stop_reason == "cancelled"
    assert on_disk(repo) == before
    assert coder.does(shell("cat a.txt"))[0].split()[0] == "one"


def test_a_written_case_runs_in_a_copy_of_the_folder(repo):
    coder = Coder(Workspace(repo))
    coder.model.script = ScriptedModel([shell("echo trial >> a.txt; cat a.txt"), "Done."])
    before, store = on_disk(repo), MemoryStore()
    [outcome] = evaluate(coder.agent, [Case("written", "Go.")], [lambda trial: True], store=store).outcomes
    assert texts_of(list(store.read(outcome.session_id)))[0].split()[:2] == ["one", "trial"]
    assert on_disk(repo) == before


def test_options_take_tools_away_and_an_unconfined_command_needs_approval(repo):
    def offered(**options):
        model = ScriptedModel(["Done."])
        Agent(model, tools=[Workspace(repo, **options)])("Go.")
        return {tool.name for tool in model.requests[0].tools}

    assert offered(read_only=True) == {"read_file", "find_files", "grep"}
    assert offered() - offered(shell=False) == {"shell"}
    agent = Agent(ScriptedModel([shell("touch made")]), tools=[Workspace(repo, sandbox=False)])
    assert agent("Go.").stop_reason == "interrupt"
    assert not (repo / "made").exists()


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"path": "a", "template": "b"}, "not both"),
        ({"path": ""}, "that of a folder"),
        ({"hidden": "secrets/"}, "list"),
        ({"writable": [""]}, "patterns"),
        ({"name": " "}, "not blank"),
        ({"read_only": "yes"}, "read_only"),
    ],
)
def test_bad_options_are_refused(options, complaint):
    with pytest.raises(ConfigError, match=complaint):
        Workspace(**options)


def test_a_folder_that_is_missing_or_too_large_is_refused_before_anything_is_logged(tmp_path):
    huge = make(tmp_path / "huge", {str(number): "" for number in range(51)})
    for file in huge.iterdir():
        os.truncate(file, 10_000_000)
    for folder, complaint in ((tmp_path / "missing", "not a folder"), (huge, "over 500 MB")):
        coder = Coder(Workspace(folder))
        with pytest.raises(ConfigError, match=complaint):
            coder.does()
        assert coder.agent.log == []


def test_an_agent_that_has_made_too_much_can_clear_it_away(repo):
    coder = Coder(Workspace(repo))
    made, _ = coder.does(shell("mkdir big; cd big; truncate -s 10000000 {1..51}"), shell("rm -r big"))
    assert 'No snapshot has "big"' in made
    assert not (repo / "big").exists()


def test_an_agent_file_has_a_workspace_beside_it(repo):
    file = repo.parent / "coder.yaml"
    for entry in ("repo", "{template: repo, hidden: [src/], shell: false}"):
        file.write_text(f"tools:\n- workspace: {entry}\n")
        agent = load_agent(file, model=ScriptedModel(["Done."]))
        agent("Go.")
        assert ("src/b.py" in agent.files()) == (entry == "repo")
        assert "a.txt" in agent.files()
