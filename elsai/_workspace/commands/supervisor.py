"""A program that runs one command, and leaves nothing of it behind, even if elsai's process is killed.

It reads its job from its input, and stops the command when more comes or its parent is gone. Every orphan of
the command becomes its child, so it can end them all. It is run with the standard library alone.
"""

import ctypes
import marshal
import os
import select
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

LENGTH_BYTES = 8
"""The job follows its length, which takes so many bytes."""

_PR_SET_CHILD_SUBREAPER = 36
_GRACE_SECONDS = 2
_POLL_SECONDS = 0.05
_CANNOT_RUN = 126


def main() -> int:
    """Do the job, and return the command's exit code."""
    job = marshal.loads(_read(int.from_bytes(_read(LENGTH_BYTES), "big")))
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    supervisor = _Supervisor(job["parent"])
    root = job["folder"]
    mode = os.stat(root).st_mode
    made: list[str] = []
    try:
        for path, kind, target in job["placeholders"]:
            with _way_opened(root, path):
                _make_placeholder(path, kind, target)
            made.append(path)
        return supervisor.run(job["argv"], root)
    except OSError as error:
        _say(f"The command could not be started: {error}")
        return _CANNOT_RUN
    finally:
        _kill_descendants()
        _restore_mode(root, mode)
        for path, name, target in job["links"]:
            with _way_opened(root, path):
                _restore_link(path, name, target)
        for path in reversed(made):
            with _way_opened(root, path):
                _remove_placeholder(path)


def _read(count: int) -> bytes:
    """Read no more than this of the input. A buffer would swallow a word to stop that has come already."""
    data = b""
    while len(data) < count and (more := os.read(0, count - len(data))):
        data += more
    return data


class _Supervisor:
    def __init__(self, parent: int) -> None:
        self._parent = parent
        self._was_signalled = False
        self._exit_codes: dict[int, int] = {}
        self._signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._note_signal)

    def run(self, argv: list[str | bytes], folder: str) -> int:
        child = _start(argv, folder)
        while child not in self._exit_codes and not self._must_stop():
            self._wait(sys.stdin)
        if child not in self._exit_codes:
            _signal_group(child, signal.SIGTERM)
            deadline = time.monotonic() + _GRACE_SECONDS
            while child not in self._exit_codes and time.monotonic() < deadline:
                self._wait()
        _signal_group(child, signal.SIGKILL)
        code = self._exit_codes.get(child, -signal.SIGKILL)
        return code if code >= 0 else 128 - code

    def _note_signal(self, *_: object) -> None:
        self._was_signalled = True

    def _must_stop(self) -> bool:
        was_told, _, _ = select.select([sys.stdin], [], [], 0)
        is_orphaned = os.getppid() != self._parent  # a fork of the parent may hold the input open
        return bool(was_told) or is_orphaned or self._was_signalled

    def _wait(self, *files: Any) -> None:
        """Wait briefly for a signal or for input, and collect the children that have ended."""
        ready, _, _ = select.select([self._signals, *files], [], [], _POLL_SECONDS)
        if self._signals in ready:
            os.read(self._signals, 4096)
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                self._exit_codes[ended[0]] = os.waitstatus_to_exitcode(ended[1])


def _start(argv: list[str | bytes], folder: str) -> int:
    arguments = [str(_readable(each)) if isinstance(each, bytes) else each for each in argv]
    os.chdir(folder)
    return os.posix_spawn(
        arguments[0],
        arguments,
        {},
        file_actions=[(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)],
        setsid=True,
        setsigmask=(),
        setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores them
    )


def _readable(data: bytes) -> int:
    """Return a file descriptor from which a child can read some bytes."""
    if sys.platform == "linux":
        descriptor = os.memfd_create("argument")
    else:
        import tempfile

        descriptor, name = tempfile.mkstemp()
        os.unlink(name)
    os.pwrite(descriptor, data, 0)
    os.set_inheritable(descriptor, True)
    return descriptor


def _signal_group(leader: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)


def _kill_descendants() -> None:
    """Kill the children, then the orphans that this leaves, and so on."""
    with suppress(ChildProcessError):
        while True:
            has_collected, _ = os.waitpid(-1, os.WNOHANG)
            if has_collected:
                continue
            children = _children()
            killed = [child for child in children if _kill(child)]
            if not killed:
                return  # what is left has become another user's, as by sudo
            for child in killed:
                os.waitpid(child, 0)


def _children() -> list[int]:
    processes = filter(str.isdigit, os.listdir("/proc")) if sys.platform == "linux" else ()
    children = []
    for process in processes:
        with suppress(OSError), open(f"/proc/{process}/stat", "rb") as file:
            _state, parent, *_ = file.read().rpartition(b")")[2].split()
            if int(parent) == os.getpid():
                children.append(int(process))
    return children


def _kill(child: int) -> bool:
    try:
        os.kill(child, signal.SIGKILL)
    except PermissionError:
        return False
    return True


@contextmanager
def _way_opened(root: str, path: str) -> Iterator[None]:
    """Make the folders above a path writable for a moment, whatever modes a command has given them."""
    with ExitStack() as modes:
        folder = root
        for name in os.path.relpath(path, root).split("/"):
            with suppress(OSError):
                if not os.access(folder, os.W_OK | os.X_OK):
                    mode = os.stat(folder).st_mode
                    os.chmod(folder, mode | 0o700)
                    modes.callback(os.chmod, folder, mode)
            folder = os.path.join(folder, name)
        yield


def _make_placeholder(path: str, kind: str, target: str) -> None:
    if kind == "folder":
        os.mkdir(path)
    elif kind == "link":
        os.symlink(target, path)
    else:
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o644))


def _remove_placeholder(path: str) -> None:
    with suppress(OSError):  # a folder in which the command has put files of its own stays
        if os.path.isdir(path) and not os.path.islink(path):
            os.rmdir(path)
        else:
            os.unlink(path)


def _restore_mode(root: str, mode: int) -> None:
    """Put back the mode of the workspace's own folder, which no snapshot has."""
    with suppress(OSError):
        if os.stat(root).st_mode != mode:
            os.chmod(root, mode)
            _say("[The mode of the workspace's folder has been put back.]")


def _restore_link(path: str, name: str, target: str) -> None:
    """Put back a link, which no mount can protect. What took its place is kept, as it may be a person's."""
    try:
        if os.path.islink(path) and os.readlink(path) == target:
            return
        if os.path.lexists(path):
            os.rename(path, f"{path}.displaced-{os.urandom(4).hex()}")
        os.symlink(target, path)
        _say(f"[The link {name} is read-only, and has been put back.]")
    except OSError as error:
        _say(f"[The link {name} is read-only, and could not be put back: {error.strerror}.]")


def _say(text: str) -> None:
    with suppress(BrokenPipeError):
        os.write(1, os.fsencode(f"\n{text}\n"))


if __name__ == "__main__":
    sys.exit(main())
