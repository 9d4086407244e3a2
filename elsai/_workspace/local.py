"""What this machine keeps for workspaces, outside them: private copies, hashes, and marks of calls."""

import fcntl
import os
import stat
import tempfile
from hashlib import sha256
from pathlib import Path

from elsai.errors import ConfigError


def own_folder(*names: str) -> Path:
    """Give a temporary folder that only this user can reach, and make it if need be."""
    top = Path(tempfile.gettempdir()).resolve() / f"elsai-workspaces-{os.getuid()}"
    top.mkdir(mode=0o700, exist_ok=True)
    status = top.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise ConfigError(f"{top} must be a folder that is this user's alone. Remove it, or set TMPDIR.")
    folder = top.joinpath(*names)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def name_for(*parts: object) -> str:
    """Give a file name that stands for these things."""
    return sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()[:32]


class FolderLock:
    """Keeps other threads and processes off a folder. It needs no file, and ends with its process."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._descriptor: int | None = None

    def acquire_if_free(self) -> bool:
        """Take it without waiting, and say whether that could be done."""
        descriptor = os.open(self._folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._descriptor = descriptor
        except BlockingIOError:
            pass
        finally:
            if self._descriptor != descriptor:
                os.close(descriptor)
        return self._descriptor == descriptor

    def release(self) -> None:
        """Let go, if it is held. A forked child has the descriptor too, so closing it would not do."""
        if self._descriptor is not None:
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)
            os.close(self._descriptor)
            self._descriptor = None
