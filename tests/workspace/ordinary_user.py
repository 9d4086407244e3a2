"""Rewinds and copies for a user whom modes bind, as they do not bind root. It takes a process of its own."""

import os
import signal
import subprocess
import sys
import tempfile
from itertools import count
from pathlib import Path

HAVOC = (
    "echo more >> a; chmod 000 a; "
    "echo more >> src/b; touch src/made; chmod 000 src/b src; "
    "chmod u+w locked; rm -f locked/c; touch locked/made; chmod u-w locked; "
    "mkdir -p new/deep; touch new/deep/d; chmod 444 new/deep; chmod 000 new .; "
)


def main(top):
    """Print how often a rewind was killed."""
    if os.getuid() == 0:
        sys.executable = "/usr/bin/python3"  # another user may not be able to run the tests' own
    with tempfile.TemporaryDirectory() as own:
        _rewind_and_copy(Path(own))  # which loads all that is needed, while that is allowed
    if os.getuid() == 0:
        os.setgroups([])
        os.setgid(65534)
        os.setuid(65534)
    tempfile.tempdir = top
    _rewind_and_copy(Path(tempfile.mkdtemp()))
    print(_kill_rewinds(Path(tempfile.mkdtemp())))
    subprocess.run(["chmod", "-R", "u+rwX", top], capture_output=True, check=False)


def _after_havoc(top):
    from tests.workspace.agents import make, on_disk
    from tests.workspace.kills import agent_in, call, prompt_for

    repo = make(top / "repo", {"a": "one\n", "src/b": "two\n", "locked/c": "three\n"})
    (repo / "locked/c").chmod(0o444)
    (repo / "locked").chmod(0o555)
    before, agent = on_disk(repo), agent_in(repo, str(top / "log.db"))
    agent(prompt_for(call("shell", command=HAVOC)))
    return agent, repo, before


def _rewind_and_copy(top):
    from tests.workspace.agents import on_disk, texts_of
    from tests.workspace.kills import call, prompt_for

    agent, repo, before = _after_havoc(top)
    assert "has been put back" in texts_of(agent.log)[-1], texts_of(agent.log)
    agent(prompt_for(call("shell", command="true")))
    assert [(repo / path).stat().st_mode & 0o777 for path in ("a", "src", "new")] == [0, 0, 0]
    fork = agent.fork()
    fork(prompt_for(call("shell", command="chmod 700 src new")))
    fork(prompt_for(call("shell", command="stat -c %a src/b new/deep; chmod -R u+rX new")))
    assert fork.files()["src/b"] == b"two\nmore\n" and "new/deep/d" in fork.files(), texts_of(fork.log)
    agent.rewind(before=1)
    assert on_disk(repo) == before, on_disk(repo)


def _kill_rewinds(top):
    from tests.workspace.agents import on_disk
    from tests.workspace.kills import agent_in, die_at_write, in_a_fork

    def rewind(repo, store, at_write):
        agent = agent_in(repo, store)
        die_at_write(at_write, str(repo))
        agent.rewind()

    for kills in count():
        at_write = 5 * kills
        agent, repo, before = _after_havoc(top / str(at_write))
        agent.store.close()
        code = in_a_fork(rewind, repo, agent.store.identity, at_write)
        if code == 0:
            break
        assert code == -signal.SIGKILL
        agent.resume() if agent_in(repo, agent.store).messages == [] else agent.rewind()
        assert on_disk(repo) == before, (at_write, on_disk(repo))
    return kills
