"""Random changes to a folder, and what a rewind must make of them, in dictionaries as `on_disk` gives."""

import os
from shlex import quote
from typing import NamedTuple

from tests.workspace.kills import call

NAMES = ["a", "b", "c d", "é\n*"]
FILE_MODES = [0o644, 0o600, 0o755, 0o444]
FOLDER_MODES = [0o755, 0o700, 0o750]


class Change(NamedTuple):
    """The calls that make a change, and the files afterwards."""

    calls: list[dict]
    after: dict

    @property
    def command(self):
        return self.calls[-1]["input"].get("command")


def is_within(path, folder):
    return path == folder or path.startswith(f"{folder}/")


def differences(before, after):
    return {path for path in before.keys() | after.keys() if before.get(path) != after.get(path)}


def _any_place(chance, files):
    folders = sorted(path for path, what in files.items() if what[0] == "folder" and path.count("/") < 2)
    return os.path.join(chance.choice(["", *folders]), chance.choice(NAMES))


def _without(files, path):
    return {each: what for each, what in files.items() if not is_within(each, path)}


def by_the_shell(chance, files):
    """Give a command of one or two parts."""
    commands = []
    for _ in range(chance.randint(1, 2)):
        command, files = _one_command(chance, files)
        commands.append(command)
    commands.append(f": {chance.getrandbits(48)}")
    return Change([call("shell", command=" && ".join(commands))], files)


def _one_command(chance, files):
    path = _any_place(chance, files)
    name, what = quote(path), files.get(path)
    content = chance.randbytes(5) + b"\r\n"
    printed = "printf '" + "".join(f"\\x{byte:02x}" for byte in content) + "'"
    kind = chance.choice(["file", "folder", "link", "remove", "move", "mode", "append", "append"])
    if what is not None and kind == "remove":
        return f"rm -rf {name}", _without(files, path)
    if (
        what is not None
        and kind == "move"
        and (target := _any_place(chance, _without(files, path))) not in files
    ):
        moved = {target + each[len(path) :]: files[each] for each in files if is_within(each, path)}
        return f"mv {name} {quote(target)}", _without(files, path) | moved
    if what is not None and kind == "mode" and what[0] != "link":
        mode = chance.choice(FILE_MODES if what[0] == "file" else FOLDER_MODES)
        return f"chmod {mode:o} {name}", files | {path: (what[0], mode, *what[2:])}
    if what is not None and kind == "append" and what[0] == "file" and what[1] & 0o200:
        return f"{printed} >> {name}", files | {path: ("file", what[1], what[2] + content)}
    if kind == "folder":
        command, new = f"mkdir -m 755 {name}", ("folder", 0o755)
    elif kind == "link":
        target = chance.choice(["a", "../b", "/no/such/place"])
        command, new = f"ln -s {target} {name}", ("link", target)
    else:
        command, new = f"{printed} > {name} && chmod 644 {name}", ("file", 0o644, content)
    return f"rm -rf {name} && {command}", _without(files, path) | {path: new}


def by_a_file_tool(chance, files):
    """Give an edit of a text that a tool has written, or else the write of a new one."""
    word = f"text{chance.getrandbits(48):012x}"
    texts = sorted(path for path, what in files.items() if what[0] == "file" and _can_be_edited(what))
    if texts and chance.random() < 0.6:
        path = chance.choice(texts)
        _, mode, content = files[path]
        calls = [call("read_file", path=path), call("edit_file", path=path, old=content.decode(), new=word)]
        return Change(calls, files | {path: ("file", mode, word.encode())})
    place = _any_place(chance, files)
    path = place + word if place in files else place
    umask = os.umask(0)
    os.umask(umask)
    made = {}
    if chance.random() < 0.3:
        made[path] = ("folder", 0o777 & ~umask)
        path += "/a"
    made[path] = ("file", 0o666 & ~umask, word.encode())
    return Change([call("write_file", path=path, content=word)], files | made)


def _can_be_edited(what):
    _, mode, content = what
    return mode & 0o200 and content.startswith(b"text") and content.isalnum()


class Step(NamedTuple):
    invocation: int
    is_the_agents: bool
    before: dict
    after: dict


class Undoing(NamedTuple):
    """The files after a rewind, and whether that may be refused, since a person's work is in its way."""

    files: dict
    may_be_refused: bool


def undoing(steps, now):
    """Take each path back to before the agent, unless a person has had a hand in it since."""
    files, may_be_refused = dict(now), False
    for path in {path for step in steps for path in differences(step.before, step.after)}:
        versions = _versions_to_undo(path, steps)
        if len(versions) > 2:
            may_be_refused = True
        elif versions and versions[0] is None:
            del files[path]
        elif versions:
            files[path] = versions[0]
    for path in sorted(files, reverse=True):
        folder = path
        while folder := os.path.dirname(folder):
            if folder not in files and now.get(folder, [""])[0] == "folder":
                files[folder] = now[folder]  # the agent's, and a person's file is in it
            may_be_refused |= files.get(folder, [""])[0] != "folder"
    return Undoing(files, may_be_refused)


def _versions_to_undo(path, steps):
    """Give what a path had before the agent, what the agent has made of it, and then all that followed."""
    versions = []
    for step in steps:
        old, new = step.before.get(path), step.after.get(path)
        if old == new or not (versions or step.is_the_agents):
            continue
        if not versions:
            versions = [old, new]
        elif new == versions[0]:
            versions = []
        elif step.is_the_agents and len(versions) == 2:
            versions[1] = new
        elif not step.is_the_agents and new == versions[1]:
            del versions[2:]
        else:
            versions.append(new)
    return versions
