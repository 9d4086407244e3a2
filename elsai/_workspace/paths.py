"""What a model's path means, and how to reach it without leaving the workspace.

`resolve` follows links, and gives a path that has none. That path is then opened part by part, and no link
is followed, so one that is swapped in meanwhile ends the call.
"""

import errno
import json
import os
import re
import stat
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path, PurePosixPath

from elsai._util.folding import folded
from elsai._util.text import is_printable
from elsai._workspace.view import View

ROOT = "."
"""The resolved path of the workspace itself."""

MAX_DEPTH = 100
_MAX_PATH_CHARS = 4096
_MAX_NAME_BYTES = 255
_MAX_LINKS = 40

TEMPORARY_PREFIX = ".elsai-tmp-"
_TEMPORARY = re.compile(re.escape(TEMPORARY_PREFIX) + "[0-9a-f]{16}")


class RefusedError(Exception):
    """A file tool will not do what was asked. The message is for the model."""


def resolve(view: View, path: str) -> str:
    """Give the path, relative to the workspace and free of links, that a model's path means.

    It need not exist. One that leads out, or through anything hidden, is refused.
    """
    path = _unquoted(path)
    _check_spelling(path)
    with refusing_os_errors(path):
        return _followed(view, path)


def _followed(view: View, path: str) -> str:
    outside = RefusedError(f"{shown(path)} leads out of the workspace, which is {view.shown_as}.")
    done: list[str] = []
    ahead = list(PurePosixPath(path).parts)
    links = 0
    while ahead:
        if ahead[0].startswith("/"):
            inside = _parts_below_root(view, PurePosixPath(*ahead))
            if inside is None:
                raise outside
            done, ahead = [], inside
            continue
        name = ahead.pop(0)
        if name == "..":
            if not done:
                raise outside
            done.pop()
            continue
        if len(done) == MAX_DEPTH:
            raise RefusedError(f"{shown(path)} is more than {MAX_DEPTH} folders deep.")

        name, mode, target = _look_up(view, "/".join([*done, name]))
        is_folder = stat.S_ISDIR(mode) or (bool(ahead) and target is None)
        if is_hidden(view, "/".join([*done, name]), is_folder):
            raise RefusedError(f"{shown(path)} is hidden: it can be neither read nor written.")
        if target is None:
            done.append(name)
            continue
        links += 1
        if links > _MAX_LINKS:
            raise RefusedError(f"{shown(path)} is a loop of links.")
        ahead = [*PurePosixPath(target).parts, *ahead]
    return "/".join(done) or ROOT


def _check_spelling(path: str) -> None:
    if len(path) > _MAX_PATH_CHARS:
        raise RefusedError(f"A path may have {_MAX_PATH_CHARS:,} characters at most.")
    try:
        spelled = os.fsencode(path)
    except UnicodeEncodeError:
        spelled = None
    if spelled is None or b"\0" in spelled:
        raise RefusedError(f"{shown(path)} has a character that no path can have.")
    if any(len(name) > _MAX_NAME_BYTES for name in spelled.split(b"/")):
        raise RefusedError(f"{shown(path)} has a name of more than {_MAX_NAME_BYTES} bytes.")


def _parts_below_root(view: View, absolute: PurePosixPath) -> list[str] | None:
    for root in (view.shown_as, view.root):
        if absolute.is_relative_to(root):
            return list(absolute.relative_to(root).parts)
    return None


def _look_up(view: View, path: str) -> tuple[str, int, str | None]:
    """Give the last name as the disk spells it, its mode (0 if it is missing), and a link's target."""
    asked = path.rpartition("/")[2]
    try:
        with opened_parent(view, path) as (parent, name):
            status = os.stat(name, dir_fd=parent, follow_symlinks=False)
            target = os.readlink(name, dir_fd=parent) if stat.S_ISLNK(status.st_mode) else None
            spelled = asked if path in view.mounted else _name_on_disk(parent, name)
    except (FileNotFoundError, NotADirectoryError):
        return asked, 0, None
    return spelled, status.st_mode, target


def mode_of(view: View, path: str) -> int:
    """Give the mode of a resolved path, or 0 if it is missing."""
    return _look_up(view, path)[1]


def _name_on_disk(parent: int, name: str) -> str:
    """Give the stored spelling of a name that exists. Many disks take any case, and any form of accents."""
    names = [ROOT, *os.listdir(parent)]
    if name in names:
        return name
    wanted = folded(name)
    for stored in names:
        if folded(stored) == wanted:
            return stored
    raise OSError(errno.EINVAL, "its folder lists it by another name")


def is_hidden(view: View, path: str, is_folder: bool) -> bool:
    """Whether a path is hidden, as it is or in lower case: to many disks, ".ENV" is ".env"."""
    if is_folder:
        path += "/"
    plain = folded(path)
    return view.is_hidden(path) or (plain != path and view.is_hidden(plain))


def is_temporary(name: str) -> bool:
    """Whether a file of this name belongs to a write that is under way, or was cut off."""
    return name.startswith(TEMPORARY_PREFIX) and _TEMPORARY.fullmatch(name) is not None


def folders_above(path: str) -> list[str]:
    """List those that a path is in, the nearest first, without the root."""
    folders = []
    while path := path.rpartition("/")[0]:
        folders.append(path)
    return folders


def enclosing(path: str, among: Collection[str]) -> str | None:
    """Give the path itself or the folder above it that is among some paths, if any is."""
    steps = accumulate(path.split("/"), lambda folder, name: f"{folder}/{name}")
    return next((step for step in steps if step in among), None)


# Names in text


def shown(path: str) -> str:
    """Give a path as people and the model see it: as it is, or as a JSON string if it could be misread."""
    is_plain = is_printable(path) and path == path.strip() and not path.startswith('"')
    return path if is_plain else json.dumps(path)


def _unquoted(path: str) -> str:
    """Undo `shown`."""
    if path.startswith('"'):
        with suppress(ValueError):
            return str(json.loads(path))
    return path


# Opening what has been resolved


@contextmanager
def refusing_os_errors(path: str) -> Iterator[None]:
    """Turn the system's errors into refusals, which name no path outside the workspace."""
    try:
        yield
    except FileNotFoundError:
        raise RefusedError(f"{shown(path)} does not exist.") from None
    except OSError as error:
        raise RefusedError(f"{shown(path)} cannot be used: {error.strerror}.") from None


@contextmanager
def opened_parent(view: View, path: str, *, make: bool = False) -> Iterator[tuple[int, str]]:
    """Give a descriptor of the folder that holds a resolved path, and the name that it has there."""
    base, names = _real_place(view, path)
    parent = os.open(base, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for name in names[:-1]:
            if make:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=parent)
            above, parent = parent, open_folder(parent, name)
            os.close(above)
        yield parent, names[-1]
    finally:
        os.close(parent)


def _real_place(view: View, path: str) -> tuple[Path, list[str]]:
    """Give a folder that can be trusted, and the names that lead from it to a resolved path."""
    mount = enclosing(path, view.mounted)
    if mount is None:
        return view.root, path.split("/")
    source = view.mounted[mount]
    is_in_the_original = source.as_posix().endswith(f"/{mount}")
    if is_in_the_original:  # whose folders may be links by now
        return source.parents[mount.count("/")], path.split("/")
    return source.parent, (source.name + path.removeprefix(mount)).split("/")


def open_folder(parent: int, name: str) -> int:
    """Give a descriptor of a folder, and fail if it is a link."""
    return os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)


def read_bytes(parent: int, name: str, path: str, max_bytes: int) -> tuple[bytes, os.stat_result]:
    """Give a regular file's content, and its status from before it was read. Refuse anything else."""
    file = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=parent)
    try:
        status = os.fstat(file)
        _check_regular(status, path)
        if status.st_size > max_bytes:
            raise RefusedError(f"{shown(path)} has {status.st_size:,} bytes, and the limit is {max_bytes:,}.")
        data = os.read(file, status.st_size)
        while len(data) < status.st_size and (more := os.read(file, status.st_size - len(data))):
            data += more
        return data, status
    finally:
        os.close(file)


def read_resolved(view: View, path: str, max_bytes: int) -> tuple[bytes, os.stat_result]:
    """Do `read_bytes` for a resolved path. A pipe or a device is not even opened, which it might notice."""
    with opened_parent(view, path) as (parent, name):
        _check_regular(os.stat(name, dir_fd=parent, follow_symlinks=False), path)
        return read_bytes(parent, name, path, max_bytes)


def _check_regular(status: os.stat_result, path: str) -> None:
    """Refuse what is not a regular file."""
    if stat.S_ISREG(status.st_mode):
        return
    if stat.S_ISDIR(status.st_mode):
        raise RefusedError(f"{shown(path)} is a folder. find_files lists what is in it.")
    raise RefusedError(f"{shown(path)} is not a regular file, but a pipe, a socket, a device or a new link.")
