"""Reading what a command has made unreadable, as by `chmod 000`. Root can do that anyway."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def is_shut(status: os.stat_result) -> bool:
    """Whether this user owns a file or a folder, and yet its mode keeps them from reading it."""
    needed = needed_to_read(is_a_folder=stat.S_ISDIR(status.st_mode))
    return status.st_mode & needed != needed and os.geteuid() == status.st_uid != 0


@contextmanager
def opened_up(place: Path, status: os.stat_result) -> Iterator[None]:
    """Let its owner read it within this block, if it is shut."""
    if not is_shut(status):
        yield
        return
    mode = stat.S_IMODE(status.st_mode)
    place.chmod(mode | needed_to_read(is_a_folder=stat.S_ISDIR(status.st_mode)))
    try:
        yield
    finally:
        place.chmod(mode)


def needed_to_read(*, is_a_folder: bool) -> int:
    """Give the bits of a mode that let its owner read."""
    return stat.S_IRUSR | stat.S_IXUSR if is_a_folder else stat.S_IRUSR
