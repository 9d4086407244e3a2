"""Random changes by tools, commands and a person, with crashes between, and rewinds and forks to check."""

import json
import os
import random
import subprocess
import tempfile
import traceback
from collections import Counter
from contextlib import closing
from hashlib import sha256
from pathlib import Path

from elsai.errors import ConfigError, StoreError
from elsai.hooks import AfterToolCallEvent, BeforeInvocationEvent, FilesChangedEvent, RewoundEvent
from tests.support import of_type
from tests.workspace.agents import make, on_disk, texts_of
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
from tests.workspace.plain_model import Step, by_a_file_tool, by_the_shell, differences, is_within, undoing

FAULTS = "Logs with a fault"
COUNTED = [
    *("Commands", "Writes and edits", "Of both, by a sub-agent"),
    *("Changes by a person", "Of those, between a crash and the next run"),
    *("Failed commits", "Kills in a command", "Kills in a write", "Kills in a rewind"),
    *("Forks checked", "Rewinds checked", "Of those, with a path in doubt left alone", "Rewinds refused"),
    FAULTS,
]

_LISTING = (
    "find . -mindepth 1 '(' -type f -printf '%P|f|%m|' -exec sh -c 'sha256sum < \"$0\" | head -c 64' {} ';' "
    "-o -type d -printf '%P|d|%m|' -o -printf '%P|l||%l' ')' -printf ';'"
)


def files_of_a_fork(fork):
    """Give what a command finds in its copy, with a hash for each content."""
    fork.cancel()
    fork(prompt_for(call("shell", command=_LISTING)))
    listing, _, ending = texts_of(fork.log)[-1].rpartition("[")
    assert ending == "Exit code 0]", listing
    return {path: rest for path, *rest in (row.split("|") for row in listing.split(";")[:-1])}


def as_listed(files):
    def listed(what):
        if what[0] == "link":
            return ["l", "", what[1]]
        return (
            ["d", f"{what[1]:o}", ""]
            if what[0] == "folder"
            else ["f", f"{what[1]:o}", sha256(what[2]).hexdigest()]
        )

    return {path: listed(what) for path, what in files.items()}


def _without_drafts(files):
    """A kill may leave those, until the next run."""
    return {path: what for path, what in files.items() if ".elsai-tmp-" not in path}


def _times_in(folder):
    return {path: (folder / path).lstat().st_ctime_ns for path in on_disk(folder)}


def _contents_of(files):
    return {path: what[2] for path, what in files.items() if what[0] == "file"}


class Ordeal:
    """One log. `files` is what its workspace must have, and `steps` is how that has come about."""

    def __init__(self, seed, top, killer):
        self.chance = random.Random(seed)
        self.is_private = seed % 3 == 2
        self.killer = killer
        self.counts = Counter()
        self.folder = make(top / "folder", {"a": "text0", "b/a": "text1", "b/b/a": b"\xff\0"})
        self.path = top / "log.db"
        self.store = FailingStore(self.path)
        self.agent = agent_in(self.folder, self.store, is_private=self.is_private)
        self.files = self.last_seen = self.template = on_disk(self.folder)
        self.steps = []
        self.standing = {}  # the files as each invocation began
        self.moments = {}  # the files, by the length of the log
        self.in_doubt = set()  # what a person has worked beside after a kill, so that times cannot tell

    def run(self, actions):
        weights = {self.turn: 3, self.crash: 3, self.person: 3, self.rewind: 3, self.fork: 1}
        with closing(self.store):
            self.turn()
            for action in self.chance.choices(list(weights), list(weights.values()), k=actions):
                action()
                assert on_disk(self.folder) == (self.template if self.is_private else self.files)
            self.rewind()
        return self.counts

    # Changes

    def person(self):
        """In a private workspace they can change only the template, which must not show.

        Give the paths that they have touched, if only by a `chmod` to the mode that one had.
        """
        before = _without_drafts(on_disk(self.folder))
        change = by_the_shell(self.chance, before)
        times = _times_in(self.folder)
        subprocess.run(["bash", "-c", change.command], cwd=self.folder, check=True)
        self.counts["Changes by a person"] += 1
        if self.is_private:
            self.template = change.after
        else:
            self.files = change.after
        return differences(times, _times_in(self.folder))

    def turn(self):
        files, calls, states = self.files, [], []
        for _ in range(self.chance.randint(1, 3)):
            change = self._a_change(files)
            calls += self._by_anyone(change.calls)
            files = change.after
            states.append(files)
        self._look()
        assert str(self.agent(prompt_for(*calls))) == "Done."
        self._note_the_opening()
        for files in states:
            self._step(files)
        self._check_the_log()

    def _a_change(self, files):
        is_by_the_shell = self.chance.random() < 0.6
        self.counts["Commands" if is_by_the_shell else "Writes and edits"] += 1
        return (by_the_shell if is_by_the_shell else by_a_file_tool)(self.chance, files)

    def _by_anyone(self, calls):
        if self.chance.random() < 0.7:
            return calls
        self.counts["Of both, by a sub-agent"] += 1
        return [by_a_sub_agent(*calls)]

    def _look(self):
        """The agent is about to see what a person has done."""
        self.steps.append(Step(self._invocation(), False, self.last_seen, self.files))
        self.last_seen = self.files

    def _step(self, files):
        self.steps.append(Step(self._invocation(), True, self.last_seen, files))
        self.files = self.last_seen = files

    def _invocation(self):
        return len(of_type(self.agent, BeforeInvocationEvent))

    def _note_the_opening(self):
        self.standing[self._invocation()] = self.files

    def _check_the_log(self):
        assert self.agent.files() == _contents_of(self.files)
        self.moments[len(self.agent.log)] = self.files

    # Crashes

    def crash(self):
        change, before, invocations = self._a_change(self.files), self.files, self._invocation()
        self._look()
        was_killed = self.chance.random() < 0.5
        was_cut_off = self._kill_in(change) if was_killed else self._fail_in(change)
        if self._invocation() == invocations:  # the prompt was never stored
            self.agent(prompt_for())
            self._note_the_opening()
            return
        self._note_the_opening()
        if self.is_private or not was_cut_off or self.chance.random() < 0.4:
            self._resume(change, before)
            return
        self._step(self._files_left_by(change))
        if was_killed:
            wait_out_the_kill()
        by_the_person = self.person()
        self.counts["Of those, between a crash and the next run"] += 1
        if was_killed:
            tops = {path.partition("/")[0] for path in by_the_person}
            self.in_doubt |= {
                path for path in differences(before, self.last_seen) if path.partition("/")[0] in tops
            }
            removed = (before.keys() | self.last_seen.keys()) - self.files.keys()
            self.in_doubt |= removed
        self.agent.cancel()
        if self.chance.random() < 0.5:
            self.rewind()
        self.turn()

    def _kill_in(self, change):
        calls, at_write = change.calls, self.chance.randrange(2, 9)
        if change.command is not None:
            calls, at_write = [call("shell", command=change.command + AWAIT_THE_KILL)], None
        prompt = prompt_for(*self._by_anyone(calls))
        options = {"is_private": self.is_private, "prompt": prompt, "at_write": at_write}
        was_killed = self.killer.kills(self.folder, self.path, **options)
        self.counts["Kills in a write" if change.command is None else "Kills in a command"] += was_killed
        return was_killed

    def _fail_in(self, change):
        prompt = prompt_for(*self._by_anyone(change.calls))
        if self.chance.random() < 0.4:
            self.store.fail(has_a_calls_changes, stores_it=self.chance.random() < 0.3)
        else:
            self.store.fail(self.chance.randrange(10), stores_it=self.chance.random() < 0.5)
        return self._fails(lambda: self.agent(prompt))

    def _fails(self, action):
        try:
            action()
        except StoreError:
            self.counts["Failed commits"] += 1
            return True
        finally:
            self.store.fails_at = None
        return False

    def _files_left_by(self, change):
        """A write that is killed may have made only its folder."""
        files = _without_drafts(on_disk(self.folder))
        assert files == self.files or all(change.after.get(path) == what for path, what in files.items())
        return files

    def _resume(self, change, before):
        """What the model is told must be what has happened."""
        seq = of_type(self.agent, BeforeInvocationEvent)[-1].seq
        left = None if self.is_private else self._files_left_by(change)
        assert str(self.agent.resume()) == "Done."
        told = self._last_result(self.agent.log[seq:])
        if "No file is changed" in told:
            assert left in (None, before)
            self._step(before)
        elif "cut off" in told:
            self._step(change.after if left is None else left)
            changed = differences(before, self.files)
            named = sorted(changed - {os.path.dirname(path) for path in changed})
            assert f"It had changed {json.dumps(named, ensure_ascii=False)[1:-1]}." in told
        else:
            self._step(change.after)
        self._check_the_log()

    def _last_result(self, events):
        last = of_type(events, AfterToolCallEvent)[-1]
        if last.tool_use["name"] == "helper":
            return self._last_result(list(self.store.read(last.child)))
        return texts_of([last])[0]

    # Checks

    def fork(self):
        at = self.chance.choice(sorted(self.moments))
        fork, files = self.agent.fork(at), self.moments[at]
        if self.standing and self.chance.random() < 0.5:
            before = self.chance.choice(sorted(self.standing))
            fork, files = self.agent.fork(before=before), self.standing[before]
        assert files_of_a_fork(fork) == as_listed(files)
        self.counts["Forks checked"] += 1

    def rewind(self):
        if not self.standing:
            return
        before = self.chance.choice(sorted(self.standing)[-3:])
        steps = [step for step in self.steps if step.invocation >= before]
        expected = undoing([*steps, Step(0, False, self.last_seen, self.files)], self.files)
        length = len(self.agent.log)
        try:
            self._rewind_through_crashes(before)
        except ConfigError as error:
            assert "somebody else has changed" in str(error)
            assert expected.may_be_refused or self.in_doubt, error
            assert len(self.agent.log) == length
            assert _without_drafts(on_disk(self.folder)) == self.files
            self.counts["Rewinds refused"] += 1
            return
        self._look()
        self._step(self._files_after_a_rewind(before, expected.files))
        self.standing = {number: files for number, files in self.standing.items() if number < before}
        self.counts["Rewinds checked"] += 1

    def _rewind_through_crashes(self, before):
        rewinds = len(of_type(self.agent, RewoundEvent))
        how = self.chance.choice(["plainly", "failing", "killed"])
        if how == "failing":
            self.store.fail(0, stores_it=self.chance.random() < 0.5)
            self._fails(lambda: self.agent.rewind(before=before))
        elif how == "killed" and not self.is_private:
            at_write = self.chance.randrange(12)
            was_killed = self.killer.kills(self.folder, self.path, before=before, at_write=at_write)
            self.counts["Kills in a rewind"] += was_killed
        if len(of_type(self.agent, RewoundEvent)) == rewinds:
            self.agent.rewind(before=before)
        else:
            self.agent.resume()

    def _files_after_a_rewind(self, before, expected):
        if self.is_private:
            assert expected == self.standing[before]
            assert files_of_a_fork(self.agent.fork()) == as_listed(expected)
            return expected
        found = on_disk(self.folder)
        for path in differences(found, expected):
            is_near_a_doubt = any(is_within(each, path) or is_within(path, each) for each in self.in_doubt)
            assert is_near_a_doubt, (path, found.get(path), expected.get(path))
            assert found.get(path) == self.files.get(path) or not self._is_a_persons(path), path
        self.counts["Of those, with a path in doubt left alone"] += found != expected
        return found

    def _is_a_persons(self, path):
        steps = (step for step in self.steps if step.before.get(path) != step.after.get(path))
        return [step.is_the_agents for step in steps][-1:] != [True]


def soak(seeds):
    """Give the counts for each kind of workspace. A fault is printed, with its seed."""
    counts = {"A user's folder": Counter(), "Private": Counter()}
    with tempfile.TemporaryDirectory() as tempfile.tempdir, Killer() as killer:
        for seed in range(seeds):
            with tempfile.TemporaryDirectory() as top:
                ordeal = Ordeal(seed, Path(top), killer)
                try:
                    ordeal.run(actions=12)
                except Exception:
                    print(f"Seed {seed}:", traceback.format_exc())
                    ordeal.counts[FAULTS] += 1
                counts["Private" if ordeal.is_private else "A user's folder"].update(ordeal.counts)
    tempfile.tempdir = None
    return counts


def has_a_calls_changes(events):
    return any(event.cause == "call" for event in of_type(events, FilesChangedEvent))
