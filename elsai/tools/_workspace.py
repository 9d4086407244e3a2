"""A workspace, as an agent is given it. `runtime/files` has the rest."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from msgspec import Struct

from elsai.core.data.options import check_switch, optional_list
from elsai.errors import ConfigError

if TYPE_CHECKING:
    from elsai._workspace.commands.sandboxes import Sandbox
    from elsai._workspace.commands.shell import Shell

_Place: TypeAlias = str | os.PathLike[str]


class Workspace:
    """Put it in `tools=`, and the agent has file and shell tools, whose files rewind and fork with its log.

    With a `path`, it works in that folder. Else each session has a private copy of `template`, or begins
    with no file. Agents in one conversation share the same object, the same folder, or an equal `name`.

    - `read_only` leaves only the tools that read, and `shell=False` takes that one away.
    - `hidden`: patterns, as in a `.gitignore`, of what cannot be read. They add to ".env*", and to your
      repositories' settings and reflogs, which may hold tokens. So git sees no remote and no stash list,
      unless you uncover those with "!.git/config" and "!.git/logs/".
    - `writable`: patterns of what may be changed, though snapshots leave it out.
    - `network`, `mounts` and `env`: what commands get of the outside. `mounts` can only be read.
    - `sandbox`: a `Sandbox` in place of bubblewrap, or `False` for none, and an approval for each command.

    File tools: a write is atomic, keeps the file's line endings, encoding and mode, and is refused if the
    file has changed since the model saw it. `read_file` takes files of up to 50 MB and images of 3.75 MB, and
    gives 2,000 lines by default. A search gives 500 paths or 200 lines, within 10 seconds. A result has about
    30,000 characters at most. No path or link leads out. `"!.env.example"` in `hidden` uncovers a file. What
    a hidden link of yours leads to is hidden too, and so are a hidden file's hard links outside ignored
    folders.

    The shell: a command has 120 seconds, or may ask for up to 600, and its processes end with it. The model
    gets the first 10,000 and the last 20,000 bytes of its output. `.venv/bin` and each mount's `bin` are on
    the `PATH`. A copy is at `/workspace`, so tell the model to run `python -m pytest`, since `.venv`'s
    scripts name the template's path. Git can read, but not write `.git`. A hidden file reads as a one-line
    comment. At most 500 paths can be hidden or read-only. In `/proc`, a command can read where its mounts
    come from.

    Snapshots keep contents, links, empty folders and modes, but no owners or times. They leave out `.git`,
    what is ignored, caches such as `__pycache__`, files over 10 MB, and special, setuid or unreadable ones. A
    copy gets those mounted from the original, read-only. What the agent has built in an ignored place stays
    writable, and a rewind leaves it. A private workspace keeps all that the agent makes. Past 100,000 entries
    or 500 MB a workspace is refused, or if it grows so far later, what is new is left out.

    After a crash in your own folder, the files' times tell a call's changes from yours. That needs a small
    file in this machine's temporary folder: without it, they all count as yours. In a private workspace, a
    call that was cut off has changed all or nothing.

    In a trial of a recording, what others had changed comes before the next prompt, each file whole.
    Workspaces are matched by name, and a sub-agent's own folder is named by its path unless it has a `name`.
    A shell with `sandbox=False` runs there only with both `live_tools` and `approve=True`.
    """

    def __init__(
        self,
        path: _Place | None = None,
        *,
        template: _Place | None = None,
        name: str | None = None,
        read_only: bool = False,
        shell: bool = True,
        hidden: Iterable[str] = (),
        writable: Iterable[str] = (),
        network: bool = False,
        mounts: Sequence[_Place] = (),
        env: Mapping[str, str] | None = None,
        sandbox: "Sandbox | bool" = True,
    ) -> None:
        from elsai._workspace.commands.shell import Shell  # most programs never need it

        if path is not None and template is not None:
            raise ConfigError("A workspace has a path to work in, or a template to copy, and not both.")
        if name is not None and not (isinstance(name, str) and name.isprintable() and name.strip()):
            raise ConfigError(f"A workspace's name is text that is not blank, not {name!r:.60}.")
        check_switch("read_only", read_only)
        check_switch("shell", shell)
        self.path = _folder("path", path)
        self.template = _folder("template", template)
        self.name = name
        self.read_only = read_only
        self.hidden = _patterns("hidden", hidden)
        self.writable = _patterns("writable", writable)
        checked_shell = Shell(sandbox, network=network, mounts=mounts, env=env)
        is_sealed = sandbox is not False and not network and not self.writable
        terms = ShellTerms(checked_shell, is_sealed, needs_approval=sandbox is False)
        self._shell = terms if shell and not read_only else None

    def __repr__(self) -> str:
        if self.template is not None:
            return f"Workspace(template={str(self.template)!r})"
        return "Workspace()" if self.path is None else f"Workspace({str(self.path)!r})"


class ShellTerms(Struct, frozen=True):
    """A workspace's shell. It `is_sealed` if a command can change nothing but what snapshots have."""

    shell: "Shell"
    is_sealed: bool
    needs_approval: bool


def shell_of(workspace: Workspace) -> ShellTerms | None:
    """Give its shell, if it has one."""
    return workspace._shell  # noqa: SLF001 (a function, so that the public class gains no name)


def _folder(option: str, given: object) -> Path | None:
    if given is None:
        return None
    if not isinstance(given, str | os.PathLike) or not os.fspath(given) or "\0" in os.fspath(given):
        raise ConfigError(f"A workspace's {option} is that of a folder, not {given!r:.60}.")
    return Path(given).expanduser().absolute()


def _patterns(option: str, given: object) -> tuple[str, ...]:
    from elsai._workspace.patterns import matcher

    patterns = tuple(optional_list(option, given))
    if not all(
        isinstance(pattern, str) and pattern.strip() and pattern.isprintable() for pattern in patterns
    ):
        raise ConfigError(f"{option} is a list of patterns such as 'secrets/', not {given!r:.60}.")
    patterns = tuple(re.sub(r"^(!?)\./", r"\1/", pattern) for pattern in patterns)  # git takes none for "./"
    try:
        matcher(patterns)
    except ValueError as error:
        raise ConfigError(f"A pattern in {option} is not valid: {error}") from None
    return patterns
