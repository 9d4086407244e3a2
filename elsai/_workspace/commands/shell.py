"""The model's shell: it runs a command in a sandbox, and says what came of it."""

import os
import re
import tempfile
import threading
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from attrs import evolve

from elsai._concurrency.threads import in_cancellable_thread
from elsai._workspace.commands.bubblewrap import CURES, Bubblewrap, system_paths
from elsai._workspace.commands.processes import Outcome, leads_through, run_supervised
from elsai._workspace.commands.protection import Protection
from elsai._workspace.commands.sandboxes import Sandbox, ShellCommand, Unconfined
from elsai._workspace.tool_specs import Spec
from elsai._workspace.view import View
from elsai.errors import ConfigError

DEFAULT_TIMEOUT = 120
MAX_TIMEOUT = 600
MAX_COMMAND_BYTES = 100_000
"""Linux takes no argument above 128 KiB."""

_ENV = {"LANG": "C.UTF-8", "TERM": "dumb", "PAGER": "cat", "PYTHONUNBUFFERED": "1"}
_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_TRIAL_SECONDS = 30


_SPEC = Spec(
    "Run a bash command in the workspace, and get its output and exit code. Each command starts afresh in "
    "the workspace's top folder, with no input and no terminal. When it ends, so does every process that it "
    "began, so start a server and use it in the same command. Long output keeps its start and its end.",
    {
        "command": {"type": "string", "description": "The command."},
        "timeout": {
            "type": "number",
            "description": f"Seconds until it is stopped: {DEFAULT_TIMEOUT} by default, "
            f"and {MAX_TIMEOUT} at most.",
        },
    },
    ["command"],
)


class Shell:
    """Runs commands in workspaces. `sandbox` is True for bubblewrap, False for none, or a `Sandbox`."""

    def __init__(
        self,
        sandbox: bool | Sandbox,
        *,
        network: bool = False,
        mounts: Sequence[str | os.PathLike[str]] = (),
        env: Mapping[str, str] | None = None,
    ) -> None:
        if not isinstance(network, bool):
            raise ConfigError(f"network must be True or False, not {network!r}.")
        self._sandbox = _checked_sandbox(sandbox)
        self._network = network
        self._mounts = _checked_mounts(mounts)
        self._env = _ENV | _checked_env({} if env is None else env)
        self._is_usable = False

    @property
    def spec(self) -> Spec:
        """What the model is told of the tool, and of what its commands can reach."""
        if isinstance(self._sandbox, Unconfined):
            return _SPEC
        limits = (
            " Only the workspace can be written, and /tmp, which is emptied after each command. "
            "As a rule .git and ignored files are read-only: git can show, and cannot commit. "
        )
        network = "The network can be used." if self._network else "There is no network."
        return _SPEC._replace(description=_SPEC.description + limits + network)

    def require_usable(self) -> None:
        """Raise a `ConfigError` unless the mounts exist and bubblewrap starts. Blocks until it has passed."""
        if self._is_usable:
            return
        for mount in self._mounts:
            if not os.path.exists(mount):
                raise ConfigError(f"mounts has {str(mount)!r}, which does not exist or cannot be reached.")
        if isinstance(self._sandbox, Bubblewrap):
            self._try_bubblewrap()
        self._is_usable = True

    async def run(self, view: View, command: str, timeout: float | None = None) -> str:
        """Run a command, and return the text for the model. However this ends, its processes have too.

        A command or a timeout that cannot be used is a `ValueError`, whose message is for the model.
        """
        _check_command(command)
        seconds = _checked_timeout(timeout)
        return await in_cancellable_thread(partial(self._run, view, command, seconds))

    def _try_bubblewrap(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            command = ShellCommand(
                text="true", root=Path(folder), shown_as="/workspace", network=self._network
            )
            argv = self._sandbox.argv(command)
            outcome = run_supervised(argv, command.root, timeout=_TRIAL_SECONDS, cancelled=threading.Event())
        if outcome.exit_code != 0:
            raise ConfigError(
                f"The workspace's shell is confined by bubblewrap, which cannot start here: "
                f"{outcome.output.strip() or 'it gave no reason'}\n"
                "It needs user namespaces. Ubuntu 24.04 forbids them until an AppArmor profile "
                "allows `userns` for /usr/bin/bwrap, as bwrap-userns-restrict in the package "
                "apparmor-profiles does. A container must allow them too: for Docker, --security-opt with "
                f"each of seccomp=unconfined, apparmor=unconfined and systempaths=unconfined. {CURES}"
            )

    def _run(self, view: View, text: str, timeout: float, cancelled: threading.Event) -> str:
        self.require_usable()
        root = view.root.resolve()
        command = ShellCommand(
            text=text, root=root, shown_as=view.shown_as, network=self._network, env=self._env
        )
        run = partial(run_supervised, folder=root, timeout=timeout, cancelled=cancelled)
        if isinstance(self._sandbox, Unconfined):
            return _report(run(self._sandbox.argv(command)), timeout)

        protection = Protection(view)
        mounted = {f"{view.shown_as}/{path}": source for path, source in protection.mounted.items()}
        command = evolve(
            command,
            mounts=self._mounts_outside(command) | mounted,
            read_only=protection.read_only,
            hidden=protection.hidden,
            pinned=protection.pinned,
        )
        argv = self._sandbox.argv(command)
        if isinstance(argv, str | bytes) or not argv:
            raise ConfigError("A sandbox's argv() must return a list of a program and its arguments.")
        if cancelled.is_set():
            return ""
        outcome = run(argv, placeholders=protection.placeholders, links=protection.links)
        report = _report(outcome, timeout)
        may_miss_the_venv = bool(outcome.exit_code) or "python" in text or "pip" in text
        if may_miss_the_venv and isinstance(self._sandbox, Bubblewrap):
            report += self._advice_on_python(protection.source_of(".venv"))
        return report

    def _mounts_outside(self, command: ShellCommand) -> dict[str, Path]:
        """Refuse a mount in the workspace, which would show its hidden files, or be a link of the model's."""
        for mount in self._mounts:
            if leads_through(mount, command.root) or mount.is_relative_to(command.shown_as):
                raise ConfigError(f"mounts is for what is outside the workspace, and {str(mount)!r} is not.")
        return {str(mount): mount for mount in self._mounts}

    def _advice_on_python(self, venv: Path) -> str:
        """Say what to mount, if the project's virtual environment rests on a Python that is out of sight."""
        settings = venv / "pyvenv.cfg"
        if os.path.islink(venv) or os.path.islink(settings) or not os.path.isfile(settings):
            return ""
        try:
            with settings.open(encoding="utf-8", errors="replace") as file:
                home = re.search(r"^home *= *(/.*?)(/bin)?$", file.read(4096), re.MULTILINE)
        except OSError:
            return ""
        if home is None:
            return ""
        programs = Path(home[1] + (home[2] or ""))
        if any(programs.is_relative_to(shown) for shown in (*map(Path, system_paths()), *self._mounts)):
            return ""
        return (
            "\n[.venv cannot be used, since its Python is outside the sandbox. "
            f"The user can give the workspace mounts=[{home[1]!r}].]"
        )


def _report(outcome: Outcome, timeout: float) -> str:
    if outcome.exit_code is None:
        ending = f"[Timed out after {timeout:g} s, and was stopped. timeout may be up to {MAX_TIMEOUT}.]"
    else:
        ending = f"[Exit code {outcome.exit_code}]"
    output = outcome.output.removesuffix("\n")
    return f"{output}\n{ending}" if output else ending


def _checked_sandbox(sandbox: object) -> Sandbox:
    if isinstance(sandbox, bool):
        return Bubblewrap() if sandbox else Unconfined()
    if isinstance(sandbox, type) or not isinstance(sandbox, Sandbox) or not callable(sandbox.argv):
        raise ConfigError(
            f"sandbox must be True, False, or an object with the method argv(command), not {sandbox!r}."
        )
    return sandbox


def _checked_mounts(mounts: object) -> list[Path]:
    if not isinstance(mounts, list | tuple):
        raise ConfigError(f"mounts must be a list of paths, not {mounts!r}.")
    paths = []
    for mount in mounts:
        if not isinstance(mount, str | os.PathLike) or not str(mount) or "\0" in str(mount):
            raise ConfigError(f"mounts must be a list of paths, and has {mount!r}.")
        path = Path(os.path.abspath(os.path.expanduser(mount)))
        is_the_sandboxes_own = path.parts[1:2] in ((), ("proc",), ("dev",)) or path == Path("/tmp")
        if is_the_sandboxes_own:
            raise ConfigError(
                f"mounts cannot have {str(path)!r}, since the sandbox has its own /, /tmp, /proc and /dev. "
                "Name the folders that commands need."
            )
        paths.append(path)
    return paths


def _checked_env(env: object) -> dict[str, str]:
    """Check variables. No message shows a value, which may be a secret."""
    if not isinstance(env, Mapping):
        raise ConfigError(f"env must be a mapping from names to text, not a {type(env).__name__}.")
    for name, value in env.items():
        if not isinstance(name, str) or not _VARIABLE_NAME.fullmatch(name):
            shown = str(name).partition("=")[0]
            raise ConfigError(f"A name in env may have only letters, digits and _, unlike {shown!r}.")
        if not isinstance(value, str):
            raise ConfigError(f"env[{name!r}] must be text, not {type(value).__name__}.")
        if "\0" in value:
            raise ConfigError(f"env[{name!r}] has a NUL character, which no variable can hold.")
    return dict(env)


def _check_command(command: object) -> None:
    if not isinstance(command, str) or not command.strip():
        raise ValueError("command must be text, and not empty.")
    if re.search("[\0\ud800-\udfff]", command):
        raise ValueError("command has a NUL or half of a surrogate pair. Use an escape, as in printf '\\0'.")
    if len(command.encode()) > MAX_COMMAND_BYTES:
        raise ValueError(f"command is over {MAX_COMMAND_BYTES:,} bytes. Write it to a file, and run that.")


def _checked_timeout(timeout: object) -> float:
    if timeout is None:
        return DEFAULT_TIMEOUT
    if isinstance(timeout, bool) or not isinstance(timeout, int | float) or not 0 < timeout <= MAX_TIMEOUT:
        raise ValueError(f"timeout must be seconds, above 0 and at most {MAX_TIMEOUT}, not {timeout!r}.")
    return timeout
