"""An agent that makes the calls which its prompt lists, and real kills of it.

Run as a program, it takes a job on each line, does it in a fork of itself, and prints how that has ended.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path

from elsai import Agent
from elsai.errors import ConfigError
from elsai.models import ModelResponse
from elsai.stores import SQLiteStore
from elsai.tools import Workspace
from tests.support import ROOT, OwnStore

AWAIT_THE_KILL = "; mkdir __pycache__; sleep 60"
"""The end of a command that is to be killed. It says so with a folder that snapshots pass over."""

_WRITES = {"os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.chmod", "os.symlink"}
_MARK = "Calls: "


class Listed:
    """A model that makes the calls in its last prompt, one after another."""

    async def stream(self, request):
        made = 0
        for block in reversed([block for message in request.messages for block in message["content"]]):
            if block.get("text", "").startswith(_MARK):
                calls = json.loads(block["text"].removeprefix(_MARK))
                break
            made += "toolResult" in block
        block = {"toolUse": calls[made]} if made < len(calls) else {"text": "Done."}
        yield ModelResponse({"role": "assistant", "content": [block]})


def call(name, **arguments):
    return {"name": name, "input": arguments}


def prompt_for(*calls):
    return _MARK + json.dumps(calls)


def by_a_sub_agent(*calls):
    return call("helper", prompt=prompt_for(*calls))


def agent_in(folder, store, *, is_private=False, session_id="log", **options):
    workspace = Workspace(template=folder) if is_private else Workspace(folder)
    helper = Agent(Listed(), name="helper", tools=[workspace]).as_tool()
    tools = [workspace, helper]
    return Agent(Listed(), name="coder", tools=tools, store=store, session_id=session_id, **options)


class FailingStore(OwnStore):
    """A SQLite store in which one commit can be made to fail, before it is stored or after."""

    def __init__(self, path):
        super().__init__(SQLiteStore(path))
        self.fails_at = None
        self.stores_it = False

    @property
    def identity(self):
        return self._inner.identity

    def blobs(self, hashes):
        return self._inner.blobs(hashes)

    def fail(self, fails_at, *, stores_it=False):
        """`fails_at` is a test of a commit's events, or the number of commits that are still to pass."""
        if isinstance(fails_at, int):
            countdown = iter(range(fails_at, -1, -1))
            self.fails_at = lambda events: next(countdown) == 0
        else:
            self.fails_at = fails_at
        self.stores_it = stores_it

    def append(self, claim, change):
        fails = self.fails_at is not None and self.fails_at(change.events)
        if not fails or self.stores_it:
            super().append(claim, change)
        if fails:
            self.fails_at = None
            raise OSError("The disk is full.")

    def close(self):
        self._inner.close()


class Killer:
    """Has jobs done in processes that die of SIGKILL."""

    def __enter__(self):
        command = [sys.executable, "-m", "tests.workspace.kills"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        environment = os.environ | {"TMPDIR": tempfile.gettempdir()}
        self._server = subprocess.Popen(command, cwd=ROOT, env=environment, text=True, **pipes)
        return self

    def __exit__(self, *_):
        self._server.communicate(timeout=60)

    def kills(self, folder, store, *, is_private=False, prompt=None, before=None, at_write=None):
        """Give a prompt, or else rewind, and say whether the kill came before the end.

        It comes at that write to the workspace, or else when a command awaits it.
        """
        job = [str(folder), str(store), is_private, prompt, before, at_write]
        print(json.dumps(job), file=self._server.stdin, flush=True)
        code = int(self._server.stdout.readline())
        assert code in (0, -signal.SIGKILL), "the job has failed, and its error is on stderr"
        return code != 0


def wait_out_the_kill():
    """For a quarter of a second after one, a change counts as the call's."""
    time.sleep(0.3)


def die_at_write(number, folder):
    """Count what changes a folder. A path that is relative is so to a descriptor, as the tools have them."""
    writes = []

    def count(event, arguments):
        if event in _WRITES:
            path = arguments[1 if event == "os.symlink" else 0]
            if isinstance(path, int) or not os.path.isabs(path) or os.fsdecode(path).startswith(folder):
                writes.append(path)
            if len(writes) > number:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(count)


def _die_in_the_command(folder, is_private):
    copies = Path(tempfile.gettempdir(), f"elsai-workspaces-{os.getuid()}", "copies")
    others = set(copies.glob("*"))

    def watch():
        while True:
            own = [each / "workspace" for each in set(copies.glob("*")) - others]
            for root in own if is_private else [Path(folder)]:
                if (root / "__pycache__").exists():
                    (root / "__pycache__").rmdir()
                    time.sleep(0.1)
                    os.kill(os.getpid(), signal.SIGKILL)
            time.sleep(0.01)

    threading.Thread(target=watch, daemon=True).start()


def _do(folder, store, is_private, prompt, before, at_write):
    agent = agent_in(folder, store, is_private=is_private)
    if at_write is None:
        _die_in_the_command(folder, is_private)
    else:
        die_at_write(at_write, folder)
    if prompt is not None:
        agent(prompt)
        return
    with suppress(ConfigError):  # whoever repeats the rewind gets it too
        agent.rewind(before=before)


def in_a_fork(function, *arguments):
    """Give the exit code of a process that calls a function."""
    if (child := os.fork()) == 0:
        try:
            function(*arguments)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def load_all_that_jobs_need():
    with tempfile.TemporaryDirectory() as top, SQLiteStore(f"{top}/log.db") as store:
        os.mkdir(f"{top}/folder")
        agent = agent_in(f"{top}/folder", store)
        agent(prompt_for(by_a_sub_agent(call("write_file", path="a", content=""))))
        agent.fork()
        agent.rewind()


if __name__ == "__main__":
    load_all_that_jobs_need()
    for line in sys.stdin:
        print(in_a_fork(_do, *json.loads(line)), flush=True)
