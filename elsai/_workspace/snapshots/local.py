"""What this machine keeps for workspaces, outside them: private copies, hashes, and marks of calls."""

import fcntl
import os
import stat
import tempfile
from contextlib import suppress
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


def remove_folder(folder: Path) -> None:
    """Remove a folder of this user's with all that is in it, whatever their modes and their depth.

    `shutil.rmtree` fails on a deep one. So each folder in it is moved to the top before it is emptied.
    """
    waiting = _emptied(folder, folder)
    while waiting:
        inner = waiting.pop()
        waiting += _emptied(inner, folder)
        with suppress(OSError):
            inner.rmdir()
    with suppress(OSError):
        folder.rmdir()


def _emptied(folder: Path, top: Path) -> list[Path]:
    """Remove a folder's files, move its folders to `top`, and say where those are now."""
    moved = []
    with suppress(OSError):
        for place in list(folder.iterdir()):
            with suppress(OSError):
                if stat.S_ISDIR(place.lstat().st_mode):
                    place.chmod(stat.S_IRWXU)
                    moved.append(place.rename(top / os.urandom(8).hex()))
                else:
                    place.unlink()
    return moved
