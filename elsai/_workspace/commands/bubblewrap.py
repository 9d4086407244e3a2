"""The default sandbox: Linux's namespaces, set up by the program `bwrap`."""

import os
import platform
from collections.abc import Iterator, Sequence
from glob import glob
from pathlib import Path

from elsai._workspace.commands.processes import find_program
from elsai._workspace.commands.sandboxes import ShellCommand
from elsai._workspace.commands.seccomp import system_call_filter
from elsai._workspace.git_secrets import harmless_settings
from elsai.errors import ConfigError

CURES = (
    "Or give the workspace shell=False to do without a shell, sandbox= with a sandbox of your own, such as "
    "Docker, or sandbox=False to run commands unconfined, each after approval."
)
HIDDEN_TEXT = b"# This file is hidden from the shell.\n"
"""What stands in for a hidden file. An unreadable one would stop `git diff`, and tools that load `.env`."""

_PATH = ("/usr/local/bin", "/usr/bin", "/bin", "/usr/local/sbin", "/usr/sbin", "/sbin")

# Not the whole of /usr, since applications are deployed to /usr/src, and configured in /usr/local/etc.
_PROGRAMS = ("bin", "sbin", "lib*", "include", "share", "go", "*-linux-gnu")

# Only what programs need, since /etc also holds keys and tokens, and not all of them are marked as private.
_SETTINGS = (
    *("alternatives", "ld.so.*", "ld-musl-*", "passwd", "group", "os-release", "debian_version"),
    *("localtime", "timezone", "locale.alias", "terminfo", "fonts", "magic", "mime.types"),
    *("hosts", "host.conf", "resolv.conf", "nsswitch.conf", "gai.conf", "protocols", "services"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates", "crypto-policies"),
    *("pki/ca-trust", "pki/tls/certs", "pki/tls/cert.pem", "pki/tls/openssl.cnf"),
    *("python3*", "perl", "java-*", "maven/m2.conf", "maven/logging", "R", "texmf", "ImageMagick-*"),
)

_GIT_ENV = {
    "GIT_OPTIONAL_LOCKS": "0",  # .git is read-only
    "GIT_CONFIG_COUNT": "1",
    "GIT_CONFIG_KEY_0": "safe.directory",  # another owner's repository can do no more than the command can
    "GIT_CONFIG_VALUE_0": "*",
}

# Root owns the machine's /dev/null and the like, and would need no capability to change their modes.
# bwrap cannot mount a device read-only, but it keeps one so.
_WITH_READ_ONLY_DEVICES = (
    *("unshare", "--map-root-user", "--mount"),
    *("/bin/sh", "-c", 'mount -o remount,bind,ro /dev && exec "$@"', "sh"),
)


class Bubblewrap:
    """Shows a command the system's programs, its mounts and the workspace, and nothing else."""

    def argv(self, command: ShellCommand) -> Sequence[str | bytes]:
        """Return the call of `bwrap`. Its mounts are made in order, and a later one covers an earlier."""
        program = find_program("bwrap", command.root)
        if program is None:
            raise ConfigError(
                "The workspace's shell is confined by bubblewrap, and its program, bwrap, is not on the "
                "PATH. On Linux, install the package, as with `apt install bubblewrap` or "
                f"`dnf install bubblewrap`. {CURES}"
            )
        return [
            *(_WITH_READ_ONLY_DEVICES if os.getuid() == 0 else ()),
            program,
            *("--unshare-all", "--unshare-user", "--die-with-parent", "--new-session"),
            *(["--share-net"] if command.network else []),
            *("--cap-drop", "ALL"),
            *("--seccomp", system_call_filter(platform.machine())),
            *("--args", _environment(command)),
            *("--proc", "/proc", "--remount-ro", "/proc"),  # root could write /proc/sys
            *("--dev", "/dev", "--tmpfs", "/dev/shm", "--remount-ro", "/dev"),
            *("--tmpfs", "/tmp"),
            *_outside(command),
            *_pins(command),
            *_workspace(command),
            *("--remount-ro", "/"),
            *("--chdir", command.shown_as),
            *("--", "/bin/bash", "-c", "--", command.text, "bash"),
        ]


def system_paths() -> list[str]:
    """List the folders and files of this machine that every command may read."""
    patterns = [f"{prefix}/{name}" for prefix in ("/usr", "/usr/local") for name in _PROGRAMS]
    patterns += ["/bin", "/sbin", "/lib", "/lib32", "/lib64"]
    patterns += [f"/etc/{name}" for name in _SETTINGS]
    return [path for pattern in patterns for path in sorted(glob(pattern)) if os.path.exists(path)]


def _outside(command: ShellCommand) -> Iterator[str]:
    """Mount the system and the user's mounts, without the second view of the workspace that one may hold."""
    sources = {path: Path(path) for path in system_paths()}
    for target, source in command.mounts.items():
        if not Path(target).is_relative_to(command.shown_as):
            sources[target] = source
    for target, source in sorted(sources.items()):
        real = source.resolve()
        is_shown_already = any(str(folder) in sources for folder in Path(target).parents)
        if is_shown_already and source.is_symlink():
            target = str(real)  # the link is there, and lacks only what it leads to
        yield from ("--ro-bind", str(real), target)
        if command.root.is_relative_to(real):
            second_view = str(target / command.root.relative_to(real))
            yield from ("--tmpfs", second_view, "--remount-ro", second_view)


def _pins(command: ShellCommand) -> Iterator[str]:
    """Keep folders from being renamed, by making each a mount point.

    The workspace is then mounted over them. The kernel still refuses to rename them, and yet a file can be
    renamed into or out of one, which it could not across a mount in plain sight.
    """
    if command.pinned:
        yield from ("--ro-bind", str(command.root), command.shown_as)
    for folder in sorted(command.pinned, reverse=True):
        yield from ("--tmpfs", f"{command.shown_as}/{folder}")


def _workspace(command: ShellCommand) -> Iterator[str | bytes]:
    yield from ("--bind", str(command.root), command.shown_as)
    for path in command.read_only:
        yield from ("--ro-bind", str(command.root / path), f"{command.shown_as}/{path}")
    for target, source in command.mounts.items():
        if Path(target).is_relative_to(command.shown_as):
            yield from ("--ro-bind", str(source), target)
    for path in command.hidden:
        target = f"{command.shown_as}/{path.removesuffix('/')}"
        if path.endswith("/"):
            yield from ("--tmpfs", target, "--remount-ro", target)
        else:
            yield from (
                "--ro-bind-data",
                HIDDEN_TEXT + harmless_settings(path, _source_of(path, command)),
                target,
            )


def _source_of(path: str, command: ShellCommand) -> Path:
    """Give where a path of the workspace is on this machine. A copy has some mounted from its original."""
    seen = Path(command.shown_as, path)
    for target, source in command.mounts.items():
        if Path(target).is_relative_to(command.shown_as) and seen.is_relative_to(target):
            return source / seen.relative_to(target)
    return command.root / path


def _environment(command: ShellCommand) -> bytes:
    """Give the arguments that set variables, as a file, since every user can see a program's arguments."""
    venv = f"{command.shown_as}/.venv"
    installations = {venv: command.mounts.get(venv, command.root / ".venv")}
    for target, source in command.mounts.items():
        if not Path(target).is_relative_to(command.shown_as):
            installations[target] = source
    programs = [f"{target}/bin" for target, source in installations.items() if os.path.isdir(source / "bin")]
    env = {"PATH": ":".join([*programs, *_PATH]), "HOME": "/tmp", **_GIT_ENV, **command.env}
    return b"".join(os.fsencode(f"--setenv\0{name}\0{value}\0") for name, value in env.items())
