"""What the tests of the shell share."""

import asyncio
import fcntl
import shutil
from fnmatch import fnmatch

from elsai._workspace.commands.shell import Shell
from elsai._workspace.view import View
from tests.support import unavailable

# Each of these processes holds the lock for as long as it lives.
DAEMONS = """
exec 9>lock; flock 9
sleep 100 &
setsid sleep 100 >/dev/null 2>&1 &
(trap '' TERM HUP; setsid bash -c 'sleep 100 & sleep 100 &' &)
echo started; touch started
"""


def require_bubblewrap():
    if shutil.which("bwrap") is None:
        unavailable("bubblewrap is not installed")


def is_hidden(path):
    return path == "store/" or fnmatch(path.removesuffix("/").rpartition("/")[2], ".env*")


def view_of(root, **options):
    return View(root=root, **{"shown_as": "/workspace", "is_hidden": is_hidden} | options)


def run(root, command, shell=None, timeout=None, **options):
    if shell is None:
        require_bubblewrap()
        shell = Shell(True)
    return asyncio.run(shell.run(view_of(root, **options), command, timeout))


def write(root, files):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    return root


def tree(root):
    """Each path in a folder, with a file's text or a link's target."""

    def content(path):
        return path.readlink() if path.is_symlink() else path.is_file() and path.read_text()

    return {path.relative_to(root).as_posix(): content(path) for path in root.rglob("*")}


def daemons_have_ended(root):
    assert (root / "started").exists()
    with open(root / "lock") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True
