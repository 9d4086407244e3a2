"""`elsai files`."""

from collections.abc import Iterable
from pathlib import Path

from elsai._workspace.paths import shown
from elsai._workspace.snapshots.diffs import FileDiff, diffs_between
from elsai._workspace.snapshots.restoring import fill
from elsai._workspace.snapshots.trees import BlobSource, Entries, Entry, Trees, contents_of, read_blobs
from elsai.cli._app import emit, note, say
from elsai.cli._find import Found
from elsai.core.child_names import parent_of
from elsai.core.data.frozen import escape_surrogates
from elsai.core.events import trees_in
from elsai.errors import ConfigError
from elsai.replay._read import blobs_in
from elsai.runtime.files.logged import tree_at


def show_files(
    found: Found, at: int | None, workspace: str | None, output: Path | None, *, diff: bool, as_json: bool
) -> None:
    """List a workspace's files as of an event, compare them with its first, or write them to a folder."""
    if not trees_in(found.events):
        parent = parent_of(found.events)
        hint = "" if parent is None else f" A sub-agent's are in the top-level log, and {parent!r} called it."
        raise ConfigError(f"Log {found.events[0].session_id!r} has no workspace, and so no files.{hint}")
    source = blobs_in(found.source)
    tree = tree_at(found.events, at, workspace)
    if diff:
        _print_diffs(diffs_between(source, tree_at(found.events, 0, workspace), tree), as_json=as_json)
    elif output is None:
        _print_entries(Trees(source).entries(tree), as_json=as_json)
    else:
        _extract(Trees(source).entries(tree), source, output, as_json=as_json)


def _print_diffs(diffs: Iterable[FileDiff], *, as_json: bool) -> None:
    if as_json:
        emit([diff._asdict() for diff in diffs])
        return
    has_changed = False
    for diff in diffs:
        say(diff.text())
        has_changed = True
    if not has_changed:
        note("Nothing has changed.")


def _print_entries(entries: Entries, *, as_json: bool) -> None:
    in_order = sorted(entries.items())
    if as_json:
        emit([_data_of(path, entry) for path, entry in in_order])
        return
    parents = {path.rpartition("/")[0] for path in entries}
    for path, entry in in_order:
        if path not in parents:
            say(_line_for(path, entry))
    if not entries:
        note("The workspace is empty.")


def _line_for(path: str, entry: Entry) -> str:
    name = shown(path)
    if entry.kind == "link":
        return f"    {'link':>10}  {name} -> {shown(_target_of(entry))}"
    if entry.is_left_out:
        return f"    {'left out':>10}  {name}"
    size = "folder" if entry.kind == "folder" else f"{entry.size:,}"
    return f"{entry.mode & 0o777:03o} {size:>10}  {name}"


def _data_of(path: str, entry: Entry) -> dict[str, object]:
    data: dict[str, object] = {"path": escape_surrogates(path), "kind": entry.kind}
    if entry.kind in ("file", "folder"):
        data["mode"] = f"{entry.mode & 0o777:03o}"
    if entry.kind == "file":
        data |= {"size": entry.size, "sha256": entry.data.hex()}
    if entry.kind == "link":
        data["target"] = escape_surrogates(_target_of(entry))
    return data


def _target_of(link: Entry) -> str:
    return link.data.decode(errors="surrogateescape")


def _extract(entries: Entries, source: BlobSource, folder: Path, *, as_json: bool) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ConfigError(f"{folder} is not an empty folder, and nothing is overwritten. Name a new one.")
    for name in contents_of(entries.values()):  # so that damage leaves no part of the files behind
        read_blobs(source, [name])
    folder.mkdir(0o700, parents=True, exist_ok=True)
    fill(folder.resolve(), entries, source)

    count = sum(entry.kind == "file" for entry in entries.values())
    left_out = [escape_surrogates(path) for path, entry in sorted(entries.items()) if entry.is_left_out]
    if as_json:
        emit({"folder": str(folder), "files": count, "left_out": left_out})
    else:
        say(f"Files written to {folder}: {count:,}.")
    if left_out:
        note(f"Left out of snapshots, and so not written: {len(left_out):,}. Without -o they are listed.")
