"""Keeping tools and commands off a SQLite store that lies in their workspace."""

import glob
from contextlib import suppress
from pathlib import Path

from elsai.errors import ConfigError
from elsai.stores import Store

_OWN_FOLDER = ".elsai"


def patterns_of_the_stores(root: Path | None, *stores: Store) -> list[str]:
    """Match what elsai keeps, such as a SQLite file and those beside it. No pattern can uncover these."""
    patterns = [f"{_OWN_FOLDER}/"]
    for store in stores:
        if root is not None and (path := _path_in(root, store)) is not None:
            pattern = f"/{glob.escape(str(path))}"
            patterns += [pattern, f"{pattern}-*"]
    return list(dict.fromkeys(patterns))


def require_no_link_to(store: Store, root: Path) -> None:
    """Refuse a store whose path has a link in the workspace, which a command could point at its own file."""
    if not isinstance(store.identity, str) or not (file := Path(store.identity)).is_absolute():
        return
    for step in (file, *file.parents):
        if step.is_symlink() and step.parent.resolve().is_relative_to(root):
            raise ConfigError(
                f"The store is reached through the link {step}, which the workspace's commands could "
                f"replace. Give the store as {file.resolve()}."
            )


def take_the_journals_name(root: Path, store: Store) -> None:
    """Leave an empty file where SQLite looks for a rollback journal, which it would write into the database.

    A sandbox can guard only a path that exists, and to SQLite an empty journal is none. The files of the
    write-ahead log are there for as long as a run is.
    """
    path = _path_in(root, store)
    if path is not None and _OWN_FOLDER not in path.parent.parts:
        with suppress(FileExistsError):
            (root / f"{path}-journal").touch(exist_ok=False)


def _path_in(root: Path, store: Store) -> Path | None:
    if not isinstance(store.identity, str):
        return None
    file = Path(store.identity).resolve()
    return file.relative_to(root) if file.is_relative_to(root) and file.is_file() else None
