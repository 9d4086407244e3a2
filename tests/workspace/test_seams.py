"""A workspace beside pauses, workers, sub-agents, hooks and streams, and in folders that change."""

import asyncio
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from elsai import Agent, Flow, Worker, tool
from elsai import hooks as h
from elsai.agent._agent import session_of
from elsai.errors import ConfigError, ConflictError
from elsai.replay import verify
from elsai.runtime.sending import Sender, Terms
from elsai.stores import MemoryStore, SQLiteStore
from elsai.testing import ScriptedModel, tool_call
from elsai.tools import Workspace
from tests.support import OwnStore, python, unavailable, wait_until
from tests.workspace.agents import Coder, contents_in, edit, make, on_disk, read, shell, write
from tests.workspace.kills import Listed, agent_in, by_a_sub_agent, call, prompt_for
from tests.workspace.shells import require_bubblewrap

either_place = pytest.mark.parametrize("is_private", [False, True], ids=["folder", "private"])


@pytest.fixture
def repo(tmp_path):
    require_bubblewrap()
    return make(tmp_path / "repo", {"a.txt": "one\n", "src/b.py": "two\n"})


def workspace_on(repo, is_private):
    return Workspace(template=repo) if is_private else Workspace(repo)


def command(text):
    return call("shell", command=text)


def helper(name, workspace, *calls, **options):
    return Agent(ScriptedModel([*calls, "Done."]), name=name, tools=[workspace]).as_tool(**options)


# Runs that stop, and go on elsewhere


def agent_that_asks(repo, store, is_private):
    @tool(approval=True)
    def ship() -> str:
        """Ship it."""
        return "Shipped."

    tools = [workspace_on(repo, is_private), ship]
    return Agent(Listed(), name="coder", tools=tools, store=str(store), session_id="log")


APPROVE = """
import sys
from tests.workspace.test_seams import agent_that_asks
from tests.support import approve
approve(agent_that_asks(sys.argv[1], sys.argv[2], sys.argv[3] == "True"))
"""


@pytest.mark.parametrize(("is_private", "by"), [(True, "process"), (True, "worker"), (False, "worker")])
def test_a_paused_run_goes_on_elsewhere_with_its_files_and_what_it_has_seen(repo, tmp_path, is_private, by):
    place = (repo, tmp_path / "log.db", is_private)
    agent = agent_that_asks(*place)
    first = [command("echo made > made"), call("read_file", path="a.txt")]
    then = [call("write_file", path="a.txt", content="1\n"), command("cat made >> a.txt")]
    [asked] = agent(prompt_for(*first, call("ship"), *then)).interrupts
    make(repo, {"mine.txt": "mine"})
    if by == "process":
        python(APPROVE, *place)
    else:
        agent.submit(answers={asked.id: True})
        Worker([agent_that_asks(*place)]).run(once=True)
    assert agent.files()["a.txt"] == b"1\nmade\n"
    assert ("mine.txt" in agent.files()) != is_private
    agent.rewind()
    assert contents_in(repo) == {"a.txt": b"one\n", "src/b.py": b"two\n", "mine.txt": b"mine"}


@either_place
def test_a_sleeping_workflow_holds_no_lock_and_a_worker_finds_its_files(repo, tmp_path, is_private):
    def flow_agent():
        coder = Agent(Listed(), name="coder", tools=[workspace_on(repo, is_private)])

        async def work(flow: Flow, text: str) -> str:
            await flow.step("first", coder, prompt_for(command("echo first >> a.txt")))
            await flow.wait("go")
            return await flow.step("second", coder, prompt_for(command("echo second >> a.txt")))

        return Agent(workflow=work, name="flow", store=str(tmp_path / "log.db"), session_id="log")

    agent = flow_agent()
    assert agent("Go.").stop_reason == "sleeping"
    Coder(Workspace(repo)).does(write("other", ""))
    agent.signal("go", "now")
    Worker([flow_agent()]).run(once=True)
    assert agent.files()["a.txt"] == b"one\nfirst\nsecond\n"
    agent.rewind()
    assert contents_in(repo) == {"a.txt": b"one\n", "src/b.py": b"two\n", "other": b""}


@pytest.mark.parametrize("has_conflict", [False, True])
def test_a_worker_rewinds_the_files_or_else_refuses_with_the_reason(repo, tmp_path, has_conflict):
    agent = agent_in(repo, str(tmp_path / "log.db"))
    agent(prompt_for(command("echo agent >> a.txt")))
    if has_conflict:
        make(repo, {"a.txt": "mine"})
    session = session_of(agent)
    order = Sender(session.live, session.seed).rewind(None, Terms(agent=agent.name))
    Worker([agent]).run(once=True)
    assert (repo / "a.txt").read_text() == ("mine" if has_conflict else "one\n")
    assert ("somebody else has changed its files" in str(agent.store.order("log", order.id))) == has_conflict


# Other agents


@either_place
def test_a_sub_agent_that_times_out_in_a_command_frees_the_workspace(repo, is_private):
    workspace, before = workspace_on(repo, is_private), on_disk(repo)
    slow = helper("slow", workspace, shell("echo slow >> a.txt; sleep 60"), timeout=1)
    coder = Coder(workspace, slow)
    timed_out, listed = coder.does(tool_call("slow", prompt="Go."), shell("cat a.txt"))
    assert "unknown" in timed_out
    assert listed.startswith(coder.agent.files()["a.txt"].decode() + "[Exit")
    assert all(cause == "call" for cause, *_ in coder.changes())
    coder.agent.rewind()
    assert on_disk(repo) == before


def test_a_command_that_is_stopped_as_it_starts_does_not_run_on(repo):
    [result] = Coder(Workspace(repo)).does(shell("sleep 10; touch late", timeout=0.0001))
    assert "Timed out" in result and not (repo / "late").exists()


def test_a_cancel_in_a_sub_agents_command_leaves_its_changes_to_be_rewound(repo):
    agent, before = agent_in(repo, MemoryStore()), on_disk(repo)
    with ThreadPoolExecutor() as pool:
        run = pool.submit(agent, prompt_for(by_a_sub_agent(command("touch made; sleep 60"))))
        wait_until((repo / "made").exists)
        agent.cancel()
        assert run.result().stop_reason == "cancelled"
    agent(prompt_for())
    agent.rewind()
    assert (repo / "made").exists()
    agent.rewind()
    assert on_disk(repo) == before


@either_place
def test_a_handoff_keeps_the_files(repo, is_private):
    workspace = workspace_on(repo, is_private)
    second = Agent(ScriptedModel([shell("echo 2 >> a.txt"), "Done."]), name="second", tools=[workspace])
    script = [shell("echo 1 >> a.txt"), lambda request: tool_call(request.tools[-1].name)]
    agent = Agent(ScriptedModel(script), name="first", tools=[workspace], handoffs=[second])
    assert str(agent("Go.")) == "Done."
    assert agent.files()["a.txt"] == b"one\n1\n2\n"
    agent.rewind()
    assert agent.files()["a.txt"] == (repo / "a.txt").read_bytes() == b"one\n"


@either_place
def test_a_hook_on_every_event_sees_each_change_once_with_its_files_stored(repo, is_private):
    seen = []

    async def look(event):
        await asyncio.sleep(0)
        if isinstance(event, h.FilesChangedEvent):
            seen.append((await agent.files_async(at=event.seq))["a.txt"].count(b"\n"))

    workspace = workspace_on(repo, is_private)
    helpers = [helper(name, workspace, *[shell(f"echo {name}{n} >> a.txt") for n in "12"]) for name in "xy"]
    calls = [shell("echo own >> a.txt"), *(tool_call(name, prompt="Go.") for name in "xy")]
    agent = Agent(ScriptedModel([calls, "Done."]), tools=[workspace, *helpers], hooks=[look])
    agent("Go.")
    assert seen == [1, 2, 3, 4, 5, 6]
    assert verify(agent.log, Agent(ScriptedModel([]), tools=[workspace, *helpers])).ok


def test_one_folder_has_one_name_in_a_log_and_one_name_has_one_folder(repo):
    def two_helpers(one, other):
        return Coder(helper("x", one), helper("y", other))

    with pytest.raises(ConfigError, match="name='a'"):
        two_helpers(Workspace(repo, name="a"), Workspace(repo, name="b")).does()
    with pytest.raises(ConfigError, match="cannot both have the name 'a'"):
        two_helpers(Workspace(repo, name="a"), Workspace(repo / "src", name="a")).does()


def test_a_folder_and_a_link_to_it_are_one_workspace(repo, tmp_path):
    (tmp_path / "link").symlink_to(repo)
    append, before = shell("echo more >> a.txt"), on_disk(repo)
    coder = Coder(helper("x", Workspace(tmp_path / "link"), append), helper("y", Workspace(repo), append))
    coder.does(*(tool_call(name, prompt="Go.") for name in "xy"))
    assert coder.agent.files()["a.txt"] == b"one\nmore\nmore\n"
    coder.agent.rewind()
    assert on_disk(repo) == before


def test_a_workspace_within_another_rewinds_with_it(repo):
    before = on_disk(repo)
    coder = Coder(Workspace(repo), helper("inner", Workspace(repo / "src"), shell("echo inner >> b.py")))
    coder.does(tool_call("inner", prompt="Go."), shell("echo outer >> a.txt"))
    coder.agent.rewind()
    assert on_disk(repo) == before


def test_a_reader_that_stalls_keeps_no_other_session_from_the_folder(repo):
    def edit_meanwhile(event: h.BeforeToolCallEvent):
        make(repo, {"mine.txt": "mine"})

    agent = agent_in(repo, MemoryStore(), hooks=[edit_meanwhile])

    async def play():
        async for item in agent.stream_async(prompt_for(command("echo first >> a.txt")), events=True):
            if getattr(item.get("event"), "paths", None) == ("mine.txt",):
                other = agent.session().invoke_async(prompt_for(command("touch other")))
                await asyncio.wait_for(other, 30)

    asyncio.run(play())
    agent.rewind()
    assert contents_in(repo) == {"a.txt": b"one\n", "src/b.py": b"two\n", "mine.txt": b"mine", "other": b""}


# The store


def test_a_blob_that_is_erased_just_before_it_is_named_fails_one_commit_and_loses_nothing(repo):
    class Erasing(OwnStore):
        def missing_blobs(self, hashes):
            missing = super().missing_blobs(hashes)
            if set(hashes) - missing and self.head("old").exists:
                self.delete("old")
            return missing

    store = Erasing()
    wait_until(lambda: os.stat(make(repo.parent, {"now": ""}) / "now").st_ctime > repo.stat().st_ctime + 0.1)
    agent_in(repo, store, session_id="old")(prompt_for())
    agent = agent_in(repo, store)
    with pytest.raises(ConflictError, match="try again"):
        agent(prompt_for())
    agent(prompt_for())
    assert agent.files() == contents_in(repo)


@pytest.mark.parametrize("path", ["log.db", "src/log.db"])
def test_a_command_cannot_put_a_journal_beside_the_store(repo, path):
    with SQLiteStore(repo / path) as store:
        coder = Coder(Workspace(repo), store=store)
        coder.does()
        (repo / f"{path}-journal").unlink()
        attempts = "rm -f $f; echo planted > $f; echo planted > new; mv -f new $f"
        coder.does(shell(f"for f in {path}-{{journal,wal,shm}}; do {attempts}; done"))
        assert not any(file.read_bytes() == b"planted\n" for file in repo.glob(f"{path}*"))
    assert Agent(store=str(repo / path), session_id=coder.agent.session_id).messages == coder.agent.messages


def test_a_store_behind_a_link_in_the_workspace_is_refused(repo, tmp_path):
    (repo / "data").symlink_to(make(tmp_path / "data", {}))
    with pytest.raises(ConfigError, match=f"Give the store as {tmp_path}/data/log.db"):
        Coder(Workspace(repo), store=str(repo / "data/log.db")).does()


# Folders and names


def test_a_file_whose_name_is_not_utf8_is_guarded_like_any_other(repo):
    name, shown = os.fsdecode(b"caf\xe9"), '"caf\\udce9"'
    coder = Coder(Workspace(make(repo, {name: "one"})))
    coder.does(read(shown), write(shown, "two"))
    assert (repo / name).read_text() == "two"
    make(repo, {name: "two, and mine"})
    assert "changed since" in coder.does(edit(shown, "two", "2"))[0]
    with pytest.raises(ConfigError, match="not UTF-8"):
        Coder(Workspace(make(repo.parent / name, {}))).does()


def test_a_folder_that_is_removed_in_a_run_is_named_and_not_made_again(repo):
    def remove() -> str:
        """Remove it."""
        shutil.rmtree(repo)
        return "Gone."

    coder = Coder(Workspace(repo), remove)
    *_, by_write, by_shell = coder.does(write("x", ""), tool_call("remove"), write("y", ""), shell("touch z"))
    assert f"{repo} is not a folder" in by_write and f"{repo} is not a folder" in by_shell
    with pytest.raises(ConfigError, match="is not a folder"):
        coder.agent.rewind()
    coder.agent.rewind(files=False)
    assert not repo.exists()


def test_a_folder_that_takes_the_workspaces_place_in_a_command_is_not_the_commands_work(repo, tmp_path):
    other, coder = make(tmp_path / "other", {"a.txt": "mine", "mine.txt": "mine"}), Coder(Workspace(repo))
    theirs = on_disk(other)
    with ThreadPoolExecutor() as pool:
        run = pool.submit(coder.does, shell("touch began; until test -e end; do sleep 0.02; done"))
        wait_until((repo / "began").exists)
        old = repo.rename(tmp_path / "old")
        other.rename(repo)
        (old / "end").touch()
        run.result()
    coder.agent.rewind()
    assert on_disk(repo) == theirs


def test_a_rewind_follows_a_workspace_to_its_new_folder_and_keeps_what_that_hides(repo, tmp_path):
    options = {"store": MemoryStore(), "session_id": "log"}
    Coder(Workspace(repo), **options).does(write("made", ""))
    moved = shutil.copytree(repo, tmp_path / "moved")
    coder = Coder(Workspace(moved, hidden=["secret"]), **options)
    coder.does()
    make(moved, {"secret": "x"})
    coder.agent.rewind(before=1)
    assert (repo / "made").exists() and not (moved / "made").exists()
    assert "secret" not in coder.agent.files()


def test_a_fork_has_what_a_person_had_edited_before_its_prompt(repo):
    coder = Coder(Workspace(repo))
    coder.does(shell("echo agent >> a.txt"))
    make(repo, {"a.txt": "mine\n"})
    coder.does(shell("echo later >> a.txt"))
    assert coder.fork(before=2).does(shell("cat a.txt")) == ["mine\n[Exit code 0]"]


def test_a_rewind_goes_through_once_a_person_has_put_the_agents_version_back(repo):
    coder = Coder(Workspace(repo))
    coder.does(shell("echo agent > a.txt"))
    for content in ("mine\n", "agent\n"):
        make(repo, {"a.txt": content})
        coder.does()
    coder.agent.rewind(before=1)
    assert (repo / "a.txt").read_text() == "one\n"


def test_what_is_writable_is_not_rewound_nor_changed_twice_nor_by_a_fork(tmp_path):
    require_bubblewrap()
    repo = make(tmp_path / "repo", {".gitignore": "deps/\n", "deps/x": "0\n", "deps/.env": "SECRET"})
    coder = Coder(Workspace(repo, writable=["deps"]))
    install = shell("echo 1 >> deps/x; touch lock; cat deps/.env")
    assert "SECRET" not in coder.does(install)[0]
    coder.fork().does(write("deps/y", ""), shell("echo fork >> deps/x"))
    coder.agent.rewind()
    assert "did not run again" in coder.does(install)[0]
    assert contents_in(repo) == {".gitignore": b"deps/\n", "deps/x": b"0\n1\n", "deps/.env": b"SECRET"}


def test_an_ordinary_user_takes_back_read_only_and_unreadable_files(open_folder):
    require_bubblewrap()
    if os.getuid() == 0:
        if not os.path.exists("/usr/bin/python3"):
            unavailable("there is no /usr/bin/python3")
        os.chown(open_folder, 65534, 65534)
    program = "import sys; from tests.workspace.ordinary_user import main; main(sys.argv[1])"
    assert int(python(program, open_folder)) > 5


def git(folder, *arguments):
    subprocess.run(["git", "-C", folder, "-c", "user.name=a", "-c", "user.email=a@b", *arguments], check=True)


@either_place
def test_git_works_and_its_tokens_cannot_be_read(repo, is_private):
    address = "https://ann:TOKEN@example.invalid/r"
    git(repo, "init", "-q", "--object-format=sha256", "--initial-branch=config")
    git(repo, "config", "core.filemode", "false")
    git(repo, "remote", "add", "origin", address)
    git(repo, "add", ".")
    git(repo, "commit", "-qm", "first")
    git(repo, "update-ref", "-m", f"pull {address}", "refs/heads/other", "HEAD")
    (repo / "a.txt").chmod(0o755)
    secrets = (".git/modules/a/b/config", ".git/worktrees/w/config.worktree", "deps/lib/.git/config")
    make(repo, {".git/modules/a/b/refs/heads/config": "a branch", ".gitignore": "deps\n"})
    make(repo, dict.fromkeys(secrets, "[core]\n\taskpass = TOKEN\n"))

    coder = Coder(workspace_on(repo, is_private))
    looks = shell("grep -r TOKEN .; git log --format=%s; git diff; cat .git/modules/a/b/refs/heads/config")
    seen, *refusals = coder.does(looks, *map(read, (".git/config", ".git/logs/refs/heads/other", *secrets)))
    assert seen.startswith("first\na branch")
    assert all("is hidden" in refusal for refusal in refusals)

    uncovered = Coder(Workspace(repo, hidden=["!.git/config"]))
    assert "TOKEN" in uncovered.does(read(".git/config"))[0]


def test_an_agent_can_set_up_a_repository_of_its_own():
    require_bubblewrap()
    coder = Coder(Workspace())
    coder.does(shell("git init -q"), shell("git config user.name Ann"))
    assert coder.does(shell("git config user.name"))[0].startswith("Ann")


@pytest.mark.parametrize("folder", ["deps", "build"])
def test_a_write_that_no_snapshot_has_is_said_to_outlast_a_rewind(repo, folder):
    make(repo, {".gitignore": "deps/\nbuild/\n", "deps/x": "0"})
    coder = Coder(Workspace(repo, writable=["deps"]))
    if folder == "build":
        coder.does(shell("mkdir build; printf 0 > build/x"))
    lasting, undone = edit(f"{folder}/x", "0", "00"), edit("a.txt", "one", "1")
    assert ["will not undo" in result for result in coder.does(lasting, undone)] == [True, False]

    coder.agent.rewind()
    [rewound] = [event for event in coder.agent.log if isinstance(event, h.RewoundEvent)]
    assert f"{folder}/x" in rewound.note and "a.txt" not in rewound.note
    repeated, _ = coder.does(lasting, undone)
    assert "did not run again" in repeated and "have been undone" not in repeated
    assert ((repo / folder / "x").read_text(), (repo / "a.txt").read_text()) == ("00", "1\n")
