"""What the tests of the file tools share."""

import os
import tempfile
import traceback
from hashlib import sha256
from pathlib import Path

from pathspec import GitIgnoreSpec

from elsai._workspace.view import View

NOBODY = 65534


def view_of(root, files=None, **options):
    """Make a workspace in which `.env*` and `private/` are hidden."""
    root.mkdir(exist_ok=True)
    for name, content in (files or {}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    hidden = GitIgnoreSpec.from_lines([".env*", "private/"])
    return View(root=root, shown_as="/workspace", is_hidden=hidden.match_file, **options)


def having_seen(view, path):
    return {path: sha256((view.root / path).read_bytes()).hexdigest()}


def in_a_child(work):
    """Run a function in a process of its own, and give that one's exit code."""
    child = os.fork()
    if child == 0:
        try:
            work()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def as_an_ordinary_user(check):
    """Call `check` with a new folder, without root's power to ignore modes."""

    def work():
        if os.getuid() == 0:
            os.setgroups([])
            os.setgid(NOBODY)
            os.setuid(NOBODY)
        with tempfile.TemporaryDirectory(dir="/tmp") as folder:
            check(Path(folder))

    assert in_a_child(work) == 0
