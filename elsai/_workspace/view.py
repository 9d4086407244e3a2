"""What the tools may see of a folder, and change in it.

Paths are relative to the workspace, with "/" between their parts, as in "src/app.py".
"""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from attrs import frozen

MAX_FILE_BYTES = 10_000_000
"""Snapshots leave out a file that is larger."""

CACHES = frozenset({"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"})
"""Folders that their tools make again. Snapshots pass over them, and yet they may be changed."""


@frozen(kw_only=True)
class View:
    """A workspace as one call has it. What is said of a folder holds for all that is in it.

    - `root`: where the files are.
    - `shown_as`: the absolute path that the model and its commands know the root by.
    - `is_hidden`: whether a path can be neither read nor written. A folder's is given with a "/" at its end.
    - `left_out`: what snapshots do not have. Searches pass over it, unless they are pointed at it.
    - `read_only`: those of them that must not be changed, moved or removed.
    - `mounted`: for a copy, where those that it lacks really are. They are read-only too.
    - `linked_elsewhere`: files with a hard link outside. Only a tool that replaces a file may change one.
    """

    root: Path
    shown_as: str
    is_hidden: Callable[[str], bool]
    left_out: Collection[str] = frozenset()
    read_only: Collection[str] = frozenset()
    linked_elsewhere: Collection[str] = frozenset()
    mounted: Mapping[str, Path] = {}
