"""The files and folders that a search covers, in the order of their names."""

import os
from collections.abc import Iterator
from operator import attrgetter
from typing import Literal

from attrs import define

from elsai._workspace.paths import (
    MAX_DEPTH,
    ROOT,
    is_hidden,
    is_temporary,
    open_folder,
    opened_parent,
)
from elsai._workspace.view import CACHES, View

_NEVER_ENTERED = CACHES | {".git"}


@define
class Found:
    """Something that a walk has come to. `parent` is a descriptor that is open until the walk moves on."""

    path: str
    kind: Literal["file", "folder", "other"]
    parent: int
    name: str
    is_ignored: bool


def walk(view: View, folder: str, unreadable: list[str], depth: int = MAX_DEPTH) -> Iterator[Found]:
    """Give all that is not hidden below a resolved folder, and enter neither links nor ignored folders.

    Folders that cannot be listed are added to `unreadable`.
    """
    prefix = "" if folder == ROOT else f"{folder}/"
    with opened_parent(view, folder) as (parent, name):
        yield from _walk(view, parent, name, prefix, unreadable, depth)


def _walk(
    view: View, parent: int, name: str, prefix: str, unreadable: list[str], depth: int
) -> Iterator[Found]:
    folder = open_folder(parent, name)
    try:
        with os.scandir(folder) as listing:
            items = sorted(listing, key=attrgetter("name"))
        for item in items:
            path = prefix + item.name
            kind = _kind(item)
            if is_temporary(item.name) or is_hidden(view, path, kind == "folder"):
                continue
            is_ignored = item.name in _NEVER_ENTERED or path in view.left_out or path in view.mounted
            yield Found(path, kind, folder, item.name, is_ignored)
            if kind == "folder" and not is_ignored and depth > 1:
                try:
                    yield from _walk(view, folder, item.name, f"{path}/", unreadable, depth - 1)
                except OSError:
                    unreadable.append(f"{path}/")
    finally:
        os.close(folder)


def _kind(item: os.DirEntry[str]) -> Literal["file", "folder", "other"]:
    if item.is_file(follow_symlinks=False):
        return "file"
    return "folder" if item.is_dir(follow_symlinks=False) else "other"
