"""A workspace after a crash or a cancel: whose each change is, what the model is told, and the way back."""

import asyncio
import tempfile

import pytest

from elsai.errors import ConfigError, StoreError
from elsai.hooks import FilesChangedEvent
from elsai.stores import MemoryStore
from tests.support import of_type
from tests.workspace.agents import contents_in, make, on_disk, texts_of
from tests.workspace.kills import (
    AWAIT_THE_KILL,
    FailingStore,
    Killer,
    agent_in,
    by_a_sub_agent,
    call,
    prompt_for,
    wait_out_the_kill,
)
from tests.workspace.ordeal import Ordeal, files_of_a_fork, has_a_calls_changes
from tests.workspace.shells import require_bubblewrap


@pytest.fixture(scope="module")
def killer(tmp_path_factory):
    """It has a temporary folder of its own, in which the copies of killed runs are left."""
    require_bubblewrap()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(tmp_path_factory.mktemp("temporary")))
        with Killer() as killer:
            yield killer


@pytest.fixture
def repo(tmp_path, killer):
    return make(tmp_path / "repo", {"a.txt": "one\n", "src/b.py": "two\n", "src/c.py": "three\n"})


@pytest.fixture
def store(tmp_path):
    store = FailingStore(tmp_path / "log.db")
    yield store
    store.close()


def shell(command):
    return call("shell", command=command)


def kill_after(command, killer, repo, store, **options):
    assert killer.kills(repo, store.identity, prompt=prompt_for(shell(command + AWAIT_THE_KILL)), **options)
    wait_out_the_kill()
    return agent_in(repo, store, **options)


def fail_after(each, repo, store, **options):
    agent = agent_in(repo, store, **options)
    store.fail(has_a_calls_changes)
    with pytest.raises(StoreError):
        agent(prompt_for(each))
    return agent


def told_on_resuming(agent):
    agent.resume()
    return texts_of(agent.log)[-1]


def changes_in(agent):
    return [(event.cause, *event.paths) for event in of_type(agent, FilesChangedEvent)][1:]


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_random_changes_and_crashes_rewind_and_fork_exactly(seed, tmp_path, killer):
    assert Ordeal(seed, tmp_path, killer).run(actions=12)["Rewinds checked"]


def test_the_model_is_told_what_a_killed_command_had_changed_and_not_what_a_person_has(killer, repo, store):
    agent = kill_after("echo more >> a.txt; rm src/b.py", killer, repo, store)
    make(repo, {"mine.txt": "mine", "src/c.py": "mine"})
    told = told_on_resuming(agent)
    assert 'It had changed "a.txt", "src/b.py".' in told and "unknown" in told
    agent.rewind()
    assert contents_in(repo) == {
        "a.txt": b"one\n",
        "src/b.py": b"two\n",
        "src/c.py": b"mine",
        "mine.txt": b"mine",
    }


def test_a_command_that_is_killed_in_a_private_workspace_has_changed_nothing(killer, repo, store):
    agent = kill_after("echo more >> a.txt", killer, repo, store, is_private=True)
    assert "No file is changed by it." in told_on_resuming(agent)
    assert agent.files() == contents_in(repo)


def test_what_another_session_writes_right_after_a_kill_is_not_the_killed_commands(killer, repo, store):
    other = agent_in(repo, MemoryStore())
    other(prompt_for(call("write_file", path="first", content="")))
    assert killer.kills(repo, store.identity, prompt=prompt_for(shell("touch made" + AWAIT_THE_KILL)))
    other(prompt_for(call("write_file", path="second", content="")))
    assert 'It had changed "made".' in told_on_resuming(agent_in(repo, store))


def test_a_folder_that_a_person_moves_after_a_kill_is_not_the_commands_to_take_back(killer, repo, store):
    agent = kill_after("echo more >> src/b.py", killer, repo, store)
    (repo / "src").rename(repo / "lib")
    moved = on_disk(repo)
    assert "It had changed" not in told_on_resuming(agent)
    [in_doubt] = [event for event in of_type(agent, FilesChangedEvent) if event.cause == "call"]
    assert sorted(files_of_a_fork(agent.fork(in_doubt.seq))) == ["a.txt", "src"]
    with pytest.raises(ConfigError, match=r"src/b\.py"):
        agent.rewind()
    assert on_disk(repo) == moved


def test_a_rewind_refuses_if_times_cannot_tell_who_has_removed_a_file(killer, repo, store):
    agent = kill_after("mv src/b.py b.py", killer, repo, store)
    make(repo, {"src/mine.py": "mine"})
    assert 'It had changed "b.py". It or somebody else has removed "src/b.py".' in told_on_resuming(agent)
    with pytest.raises(ConfigError, match=r"src/b\.py"):
        agent.rewind()
    make(repo, {"src/b.py": agent.files(at=0)["src/b.py"]})
    agent.rewind()
    assert sorted(contents_in(repo)) == ["a.txt", "src/b.py", "src/c.py", "src/mine.py"]


@pytest.mark.parametrize("by", [lambda each: each, by_a_sub_agent], ids=["agent", "sub-agent"])
def test_after_a_failed_commit_a_persons_edit_is_theirs_however_soon_it_comes(repo, store, by):
    agent = fail_after(by(shell("rm src/b.py")), repo, store)
    make(repo, {"src/mine.py": "mine"})
    agent.resume()
    assert changes_in(agent) == [("call", "src/b.py"), ("outside", "src/mine.py")]
    results = [text for log in store.logs() for text in texts_of(list(store.read(log.session_id)))]
    assert any('It had changed "src/b.py".' in text for text in results)


def test_after_a_cancel_a_persons_edit_is_theirs_however_soon_it_comes(repo, store):
    agent = agent_in(repo, store)

    async def cancel_in_the_command():
        run = asyncio.create_task(agent.invoke_async(prompt_for(shell("rm src/b.py; sleep 60"))))
        while (repo / "src/b.py").exists():
            await asyncio.sleep(0.01)
        agent.cancel()
        await run

    asyncio.run(cancel_in_the_command())
    make(repo, {"src/mine.py": "mine"})
    agent.rewind()
    assert sorted(contents_in(repo)) == ["a.txt", "src/b.py", "src/c.py", "src/mine.py"]


def test_a_rewind_refuses_if_a_person_has_changed_a_calls_file_before_that_was_stored(repo, store):
    agent = fail_after(shell("echo agent >> a.txt"), repo, store)
    make(repo, {"a.txt": "one\nagent\nmine\n"})
    with pytest.raises(ConfigError, match=r"a\.txt"):
        agent.rewind()


def test_a_new_log_does_not_inherit_the_cut_off_call_of_an_erased_namesake(repo, store):
    fail_after(shell("echo old > a.txt"), repo, store)
    store.delete("log")
    make(repo, {"a.txt": "one\n"})
    agent = agent_in(repo, store)
    agent(prompt_for())
    make(repo, {"a.txt": "old\n"})
    agent(prompt_for())
    assert changes_in(agent) == [("outside", "a.txt")]


def test_a_write_that_is_killed_at_any_point_is_whole_or_undone_and_leaves_nothing(killer, repo, store):
    before, agent = on_disk(repo), agent_in(repo, store)
    prompt = prompt_for(call("write_file", path="new/made.txt", content="made"))
    kills = 0
    while killer.kills(repo, store.identity, prompt=prompt, at_write=kills):
        assert contents_in(repo).get("new/made.txt", b"made") == b"made"
        agent.rewind()
        assert on_disk(repo) == before
        kills += 1
    assert kills > 3


def test_a_rewind_that_is_killed_is_finished_around_what_a_person_has_done_since(killer, repo, store):
    agent = agent_in(repo, store)
    agent(prompt_for(shell("echo agent | tee a.txt src/*; chmod 750 src; touch made")))
    assert killer.kills(repo, store.identity, at_write=0)
    (repo / "src/b.py").unlink()
    (repo / "src/c.py").chmod(0o700)
    (repo / "src").chmod(0o711)
    theirs = on_disk(repo)
    agent.resume()
    del theirs["made"]
    assert on_disk(repo) == theirs | {"a.txt": (*theirs["a.txt"][:2], b"one\n")}


@pytest.mark.parametrize("stores_it", [False, True])
def test_a_rewind_whose_commit_fails_touches_no_file_until_it_is_known_to_be_stored(repo, store, stores_it):
    before, agent = on_disk(repo), agent_in(repo, store)
    agent(prompt_for(shell("rm -r src")))
    store.fail(0, stores_it=stores_it)
    with pytest.raises(StoreError):
        agent.rewind()
    assert not (repo / "src").exists()
    agent.resume() if stores_it else agent.rewind()
    assert on_disk(repo) == before
