"""A workspace of 10,000 files, beside a shadow git repository and ripgrep.

Its argument names a function of this module, and has its arguments.
"""

import json
import os
import random
import resource
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from functools import partial
from itertools import count
from pathlib import Path

from elsai import Agent
from elsai.hooks import AfterToolCallEvent, BeforeToolCallEvent
from elsai.testing import ScriptedModel, tool_call
from elsai.tools import Workspace

FILES = 10_000
LINES = 100
SAMPLES = 5
CHANGES = 20
PATTERNS = {
    "a plain word": r"needle_haystack",
    "a word in any case": r"(?i)NEEDLE_haystack",
    "one of three words": r"needle_haystack|thimble_drawer|button_jar",
    "a definition": r"def \w+_haystack\(",
    "no plain text": r"[A-Z]{3}\d{4}",
    "backtracking": r"^(\w+\s?)+[;!]$",
}
RARE_LINES = ["def needle_haystack(value):", "code = 'ABC1234'", "one two three;"]


class Coder:
    """An agent on the tree, which is timed as a whole and in each call."""

    def __init__(self, tree, store, session_id=None, *, is_private=False):
        workspace = Workspace(template=tree, shell=False) if is_private else Workspace(tree, shell=False)
        self._script = ScriptedModel([])
        self._in_a_call = []
        hooks = [self._on_start, self._on_result]
        self.agent = Agent(self, tools=[workspace], store=str(store), session_id=session_id, hooks=hooks)

    def stream(self, request):
        return self._script.stream(request)

    def does(self, *calls):
        self._script = ScriptedModel([*calls, "Done."])
        assert str(self.agent("Go.")) == "Done."

    def time_of(self, call):
        self.does(call)
        return since(*self._in_a_call[-2:])

    async def _on_start(self, event: BeforeToolCallEvent):
        self._in_a_call.append(clocks())

    async def _on_result(self, event: AfterToolCallEvent):
        self._in_a_call.append(clocks())
        self.result = event.result["content"][0]["text"]


def clocks():
    """The time, and the CPU of all threads and of the programs that have ended."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter(), time.process_time() + children.ru_utime + children.ru_stime


def since(began, ended):
    return {"ms": (ended[0] - began[0]) * 1e3, "cpu_ms": (ended[1] - began[1]) * 1e3}


def timed(work):
    began = clocks()
    work()
    return since(began, clocks())


def median_of(measure, samples=SAMPLES):
    taken = [measure() for _ in range(samples)]
    return {key: statistics.median(each[key] for each in taken) for key in taken[0]}


def make_the_tree(tree):
    """Files of some 4 kB that look like code, twenty to a folder. One in 500 has what the patterns match."""
    chance = random.Random(0)
    words = ["".join(chance.choices("etaoinshrdlucmfw", k=chance.randint(3, 8))) for _ in range(2000)]
    shapes = [
        "def {}_{}({}, {}):",
        "    {}_{} = {}.{}(self, 42)",
        "    return {}({}) + {}[{}]",
        "# {} {} {} {}.",
    ]
    shapes.append("{} {} {} {}")
    for number in range(FILES):
        lines = [shape.format(*chance.choices(words, k=4)) for shape in chance.choices(shapes, k=LINES)]
        file = tree / f"package{number // 500}" / f"module{number // 20}" / f"file{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("\n".join(lines + (RARE_LINES if number % 500 == 0 else [])) + "\n")


def git(shadow, tree, *arguments):
    options = [f"--git-dir={shadow}", f"--work-tree={tree}", "-c", "user.name=a", "-c", "user.email=a"]
    options += ["-c", "gc.auto=0", "-c", "maintenance.auto=false"]
    return output_of("git", *options, *arguments, cwd=tree)


def output_of(*command, cwd):
    environment = os.environ | {"PATH": os.environ.get("PATH", os.defpath), "GIT_CONFIG_NOSYSTEM": "1"}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    return subprocess.run(command, cwd=cwd, env=environment, check=True, text=True, **pipes).stdout


def commit(shadow, tree):
    git(shadow, tree, "add", "--all")
    git(shadow, tree, "commit", "--quiet", "--allow-empty", "--message=snapshot")


def check_out(shadow, tree, copy):
    git(shadow, tree, "checkout-index", "--all", f"--prefix={copy}/")
    shutil.rmtree(copy)


def kb_in(place):
    if place.is_dir():
        return sum(file.stat().st_size for file in place.rglob("*") if file.is_file()) / 1e3
    with closing(sqlite3.connect(place)) as database:
        [(size,)] = database.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
    return size / 1e3


def growth_of(place, tree, snapshot):
    before = kb_in(place)
    for number in range(CHANGES):
        with (tree / "package0" / "module0" / f"file{number}.py").open("a") as file:
            file.write(f"# {place.name}\n")
        snapshot()
    return {"kb": (kb_in(place) - before) / CHANGES}


def load_what_is_needed(top):
    small = Path(tempfile.mkdtemp(dir=top))
    for _ in range(2):
        Coder(small, top / "small.db", small.name).does(tool_call("grep", pattern="a"))


def in_a_new_process(top):
    """Its imports are done, and it has never seen the tree or the log."""
    load_what_is_needed(top := Path(top))
    return timed(lambda: Coder(top / "tree", top / "log.db", "log").does())


def snapshots(top, tree):
    store, shadow, numbers = top / "log.db", top / "shadow.git", count()
    coder = Coder(tree, store, "log")
    git(shadow, tree, "init", "--quiet")
    snapshot_by_git = partial(commit, shadow, tree)
    rows = {"The first snapshot": [timed(coder.does), timed(snapshot_by_git)]}
    assert len(coder.agent.files()) == FILES

    later_by_git = median_of(partial(timed, snapshot_by_git))
    rows["A later one"] = [median_of(partial(timed, coder.does)), later_by_git]
    again = [sys.executable, __file__, json.dumps(["in_a_new_process", str(top)])]
    rows["The same, in a new process"] = [
        median_of(lambda: json.loads(output_of(*again, cwd=top))),
        later_by_git,
    ]

    def write_between_commits():
        snapshot_by_git()
        (tree / f"new{next(numbers)}").write_text("new")
        snapshot_by_git()

    rows["A write, with a snapshot before and after"] = [
        median_of(lambda: coder.time_of(tool_call("write_file", path=f"new{next(numbers)}", content="new"))),
        median_of(partial(timed, write_between_commits)),
    ]
    private = Coder(tree, store, is_private=True)
    private.does()
    rows["Making a private copy, and removing it"] = [
        median_of(partial(timed, partial(private.does, tool_call("read_file", path="new0"))), 3),
        median_of(partial(timed, partial(check_out, shadow, tree, top / "copy")), 3),
    ]
    coder.does()
    own_growth = growth_of(store, tree, coder.does)
    snapshot_by_git()
    return rows, [own_growth, growth_of(shadow, tree, snapshot_by_git)]


def time_of_a_search(search):
    try:
        return median_of(partial(timed, search), 3)
    except subprocess.CalledProcessError:  # as when git's PCRE has backtracked too much
        return {"has_ended": False}


def searches(top, tree):
    coder, rows = Coder(tree, top / "log.db"), {}
    for title, pattern in PATTERNS.items():
        by_ripgrep = partial(output_of, "rg", "--line-number", pattern, cwd=tree)
        own = median_of(partial(coder.time_of, tool_call("grep", pattern=pattern)), 3)
        has_ended = "was stopped" not in coder.result
        assert not has_ended or sorted(coder.result.splitlines()) == sorted(by_ripgrep().splitlines()), title
        by_git = partial(git, top / "shadow.git", tree, "grep", "--line-number", "--perl-regexp", pattern)
        peers = [time_of_a_search(by_ripgrep), time_of_a_search(by_git)]
        rows[title.capitalize()] = [own | {"has_ended": has_ended}, *peers]
    return rows


def measure():
    with tempfile.TemporaryDirectory() as folder:
        top = Path(folder)
        make_the_tree(tree := top / "tree")
        load_what_is_needed(top)
        rows, growth = snapshots(top, tree)
        return {"snapshots": rows, "growth": growth, "searches": searches(top, tree)}


if __name__ == "__main__":
    name, *arguments = json.loads(sys.argv[1])
    print(json.dumps(globals()[name](*arguments)))
