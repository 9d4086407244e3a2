"""Putting new content in a file's place, all at once.

The content goes to a temporary file beside the old one, which is then renamed. Meanwhile a link in the root
points to that file, so that after a kill the next write can clear it, whichever folder it is in.
"""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from elsai._workspace.paths import TEMPORARY_PREFIX, RefusedError, is_temporary, opened_parent, shown
from elsai._workspace.view import View

_POINTER = TEMPORARY_PREFIX + "0" * 16


def replace_file(view: View, path: str, data: bytes, before: os.stat_result | None) -> None:
    """Write a resolved path, provided that it still has the status `before`, or is still missing."""
    temporary = TEMPORARY_PREFIX + secrets.token_hex(8)
    with (
        opened_parent(view, path, make=True) as (parent, name),
        _cleared_afterwards(view, path.removesuffix(name) + temporary),
    ):
        mode = 0o666 if before is None else 0o600
        descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=parent)
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            if before is not None:
                _copy_attributes(parent, name, descriptor)
                _copy_owner_and_mode(before, descriptor)
            os.fsync(descriptor)
        if _version(_status(parent, name)) != _version(before):
            raise RefusedError(f"{shown(path)} was changed by someone else just now. Read it again.")
        os.rename(temporary, name, src_dir_fd=parent, dst_dir_fd=parent)
        with suppress(OSError):  # the file is written, and some disks cannot sync a folder
            os.fsync(parent)


@contextmanager
def _cleared_afterwards(view: View, temporary: str) -> Iterator[None]:
    """Have a temporary file removed after the block, or else by the next write."""
    clear_last_write(view.root)
    with suppress(OSError):  # a root that takes no link is no reason to refuse
        os.symlink(temporary, view.root / _POINTER)
    try:
        yield
    finally:
        _remove(view, temporary)
        clear_last_write(view.root)


def clear_last_write(root: Path) -> None:
    """Remove what a write that was cut off has left in a workspace."""
    view = View(root=root, shown_as=str(root), is_hidden=lambda _: False)
    with suppress(OSError):
        _remove(view, os.readlink(view.root / _POINTER))
    _remove(view, _POINTER)


def _remove(view: View, path: str) -> None:
    """Remove a temporary file, and nothing else: a command may have pointed the link anywhere."""
    names = path.split("/")
    if is_temporary(names[-1]) and ".." not in names:
        with suppress(OSError), opened_parent(view, path) as (parent, name):
            os.unlink(name, dir_fd=parent)


def _copy_owner_and_mode(before: os.stat_result, file: int) -> None:
    for user, group in ((-1, before.st_gid), (before.st_uid, -1)):  # the first may be allowed alone
        with suppress(OSError):
            os.fchown(file, user, group)
    os.fchmod(file, stat.S_IMODE(before.st_mode))


def _copy_attributes(parent: int, name: str, file: int) -> None:
    """Copy the extended attributes that may be copied. Access lists are among them."""
    if not hasattr(os, "listxattr"):  # Python has them on Linux only
        return
    old = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
    with suppress(OSError):
        for attribute in os.listxattr(old):
            with suppress(OSError):
                os.setxattr(file, attribute, os.getxattr(old, attribute))
    os.close(old)


def _status(parent: int, name: str) -> os.stat_result | None:
    try:
        return os.stat(name, dir_fd=parent, follow_symlinks=False)
    except FileNotFoundError:
        return None


def _version(status: os.stat_result | None) -> tuple[int, ...] | None:
    return None if status is None else (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
