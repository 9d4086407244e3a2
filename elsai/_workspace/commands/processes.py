"""Running a program under the supervisor, and keeping the start and the end of what it prints."""

import inspect
import marshal
import os
import selectors
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from attrs import frozen

from elsai._workspace.commands import supervisor
from elsai.errors import ConfigError

HEAD_BYTES = 10_000
TAIL_BYTES = 20_000

_POLL_SECONDS = 0.05
_READ_BYTES = 65_536

# These are settled once, since elsai may be installed in the very workspace that a command can write.
_PYTHON = os.path.realpath(sys.executable)
_SUPERVISOR = inspect.getsource(supervisor)


class Output:
    """The start and the end of a stream of any length."""

    def __init__(self) -> None:
        self._head = b""
        self._tail = b""
        self._size = 0

    def add(self, data: bytes) -> None:
        """Take the stream's next bytes."""
        room = HEAD_BYTES - len(self._head)
        self._head += data[:room]
        self._tail = (self._tail + data[room:])[-TAIL_BYTES:]
        self._size += len(data)

    def text(self) -> str:
        """Return what was kept, and say how to get what was not."""
        left_out = self._size - len(self._head) - len(self._tail)
        if not left_out:
            return _decode(self._head + self._tail)
        notice = (
            f"[{left_out:,} of {self._size:,} bytes are left out here. To see them, filter the output with "
            "grep or sed -n, or send it to a file in the workspace and read that.]"
        )
        return f"{_decode(self._head)}\n{notice}\n{_decode(self._tail)}"


def _decode(data: bytes) -> str:
    return data.decode(errors="replace").replace("\0", "\N{REPLACEMENT CHARACTER}")


@frozen
class Outcome:
    """How a program ended. It has no exit code if it was stopped."""

    output: str
    exit_code: int | None


def find_program(name: str, workspace: Path) -> str | None:
    """Look for a program on the PATH, but not in the workspace, where a command could have put its own."""
    folders = [Path(os.path.abspath(folder)) for folder in os.get_exec_path()]
    outside = [str(folder) for folder in folders if not leads_through(folder, workspace)]
    return shutil.which(name, path=os.pathsep.join(outside))


def leads_through(path: Path, folder: Path) -> bool:
    """Say whether an absolute path lies in a folder, or passes through it by links."""
    return any(Path(os.path.realpath(step)).is_relative_to(folder) for step in (path, *path.parents))


def run_supervised(
    argv: Sequence[str | bytes],
    folder: Path,
    *,
    timeout: float,
    cancelled: threading.Event,
    placeholders: Sequence[tuple[str, str, str]] = (),
    links: Sequence[tuple[str, str, str]] = (),
) -> Outcome:
    """Run a program, and block until every process that it began has ended.

    `placeholders` and `links` are as in `Protection`.
    """
    program = find_program(os.fsdecode(argv[0]), folder)
    if program is None:
        raise ConfigError(f"The shell needs the program {argv[0]!r}, which is not on the PATH.")
    arguments = [each if isinstance(each, bytes) else str(each) for each in argv[1:]]
    job = {
        "parent": os.getpid(),
        "argv": [os.path.abspath(program), *arguments],
        "folder": str(folder),
        "placeholders": list(placeholders),
        "links": list(links),
    }
    process = subprocess.Popen(
        [_PYTHON, "-I", "-S", "-X", f"utf8={sys.flags.utf8_mode}", "-c", _SUPERVISOR],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,  # so that what kills this process's group leaves it to clean up
    )
    output = Output()
    with process:
        data = marshal.dumps(job)
        _send(process, len(data).to_bytes(supervisor.LENGTH_BYTES, "big") + data)
        was_stopped = _follow(process, output, time.monotonic() + timeout, cancelled)
        return Outcome(output.text(), None if was_stopped else process.wait())


def _send(process: subprocess.Popen[bytes], data: bytes) -> None:
    assert process.stdin is not None
    with suppress(BrokenPipeError):  # it has ended, and its output and exit code say why
        while data:
            data = data[os.write(process.stdin.fileno(), data) :]


def _follow(
    process: subprocess.Popen[bytes], output: Output, deadline: float, cancelled: threading.Event
) -> bool:
    """Collect the output until the supervisor ends. Say whether the program had to be stopped."""
    assert process.stdout is not None
    was_stopped = False
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ)
        while True:
            must_stop = cancelled.is_set() or time.monotonic() >= deadline
            if must_stop and not was_stopped:
                _send(process, b"stop")
                was_stopped = True
            has_ended = process.poll() is not None
            is_readable = bool(selector.select(_POLL_SECONDS))
            if is_readable:
                data = os.read(process.stdout.fileno(), _READ_BYTES)
                if not data:
                    return was_stopped
                output.add(data)
            # A process that could not be killed may hold the pipe open, and even go on writing to it.
            if has_ended and (was_stopped or not is_readable):
                return was_stopped
