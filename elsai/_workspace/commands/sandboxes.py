"""What a sandbox is: something that says how to run a command, so that it reaches only what it should."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol, runtime_checkable

from attrs import field, frozen


@frozen(kw_only=True)
class ShellCommand:
    """A shell command, and what it may reach.

    - `text`: the command, for `bash -c`.
    - `root`: the workspace's folder on this machine, which is all that may be written.
    - `shown_as`: the absolute path at which the command finds that folder, and starts.
    - `mounts`: what else it may read, from the absolute path that it sees to the one on this machine.
    - `read_only`: what it must not change.
    - `hidden`: what it must neither read nor change. Some may lie in `read_only` or `mounts`.
    - `pinned`: the folders above all of these, which it may write in and must not rename.
    - `network`: whether it may make connections.
    - `env`: its environment variables.

    `read_only`, `hidden` and `pinned` are relative to the workspace. Each exists, and no link is on its way.
    A hidden folder has a "/" at its end.
    """

    text: str
    root: Path
    shown_as: str
    mounts: Mapping[str, Path] = field(factory=dict)
    read_only: Sequence[str] = ()
    hidden: Sequence[str] = ()
    pinned: Sequence[str] = ()
    network: bool = False
    env: Mapping[str, str] = field(factory=dict, repr=False)


@runtime_checkable
class Sandbox(Protocol):
    """Confines a workspace's shell, as with Docker. Give one as `Workspace(sandbox=...)`."""

    def argv(self, command: ShellCommand) -> Sequence[str | bytes]:
        """Return the program that runs a command in the sandbox, and its arguments. This may block.

        The program is found on this process's `PATH`. It starts in `command.root`, with no input and an
        empty environment, and its output and exit code are taken for the command's. An argument that is
        `bytes` is replaced by the number of a file descriptor from which they can be read.

        To stop it, it is sent SIGTERM, and two seconds later it is killed with all that it began. What it
        has had a daemon start, such as a container, it must end itself.
        """
        ...


class Unconfined:
    """Runs a command as any other program of this user's, with few of the environment's variables."""

    def argv(self, command: ShellCommand) -> Sequence[str | bytes]:
        """Return a bash that sets the variables, and then runs the command."""
        path = os.environ.get("PATH", os.defpath)
        venv_programs = command.root / ".venv" / "bin"
        if os.path.isdir(venv_programs):
            path = f"{venv_programs}{os.pathsep}{path}"
        env = {"PATH": path, "HOME": os.path.expanduser("~"), **command.env}
        # They are read from a file, since every user of the machine can see a program's arguments.
        exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in env.items())
        script = 'source "/dev/fd/$1" && exec -a bash "$BASH" -c -- "$2"'
        return ["bash", "-c", script, "bash", os.fsencode(exports), command.text]
