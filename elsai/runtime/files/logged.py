"""The files that a log has, for those who read it or copy it. This blocks."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from elsai._workspace.snapshots.trees import BlobSource, Trees, read_blobs
from elsai.core.events import Event, file_changes_in, trees_in
from elsai.errors import ConfigError
from elsai.runtime.files.names import DEFAULT_NAME
from elsai.stores import Store


class LoggedFiles(Mapping[str, bytes]):
    """The contents of a tree's files by their paths, each read when it is asked for."""

    def __init__(self, source: BlobSource, tree: str | None) -> None:
        self._source = source
        entries = sorted(Trees(source).entries(tree).items())
        self._hashes = {path: entry.data.hex() for path, entry in entries if entry.kind == "file"}

    def __getitem__(self, path: str) -> bytes:
        name = self._hashes[path]
        return read_blobs(self._source, [name])[name]

    def __contains__(self, path: object) -> bool:
        return path in self._hashes

    def __iter__(self) -> Iterator[str]:
        return iter(self._hashes)

    def __len__(self) -> int:
        return len(self._hashes)

    def __repr__(self) -> str:
        return f"<{len(self):,} files>"


def tree_at(events: Sequence[Event], at: int | None, workspace: str | None) -> str | None:
    """Give a workspace's tree after so many events. Before its first snapshot, it is as that one has it."""
    if at is not None and (type(at) is not int or not 0 <= at <= len(events)):
        raise ConfigError(f"at is an event's seq, from 0 to {len(events)}, and not {at!r:.60}.")
    changes = file_changes_in(events)
    names = list(dict.fromkeys(event.workspace for event in changes))
    if workspace is None and len(names) < 2:
        workspace = names[0] if names else None
    elif (workspace := workspace or DEFAULT_NAME) not in names:
        has = f"It has {', '.join(map(repr, names))}." if names else "It has none."
        raise ConfigError(f"The log has no workspace named {workspace!r}. {has}")
    tree = None
    for event in changes:
        if event.workspace == workspace and (tree is None or at is None or event.seq <= at):
            tree = event.tree
    return tree


def has_its_files(events: Iterable[Event], source: BlobSource) -> bool:
    """Whether a log has come with its snapshots. A redacted one has not, nor one that a subscriber wrote."""
    return all(source.blobs([tree]) for tree in trees_in(events))


def blobs_needed_by(events: Sequence[Event], source: BlobSource) -> set[str]:
    """Give the hashes of a log's blobs. One that has come without them is still of use, and needs none."""
    return Trees(source).blobs_of(trees_in(events)) if has_its_files(events, source) else set()


def blobs_to_copy(needed: Collection[str], source: BlobSource, store: Store) -> dict[str, bytes | None]:
    """Give these blobs as in a `Change`, with the content of those that the store lacks."""
    return {**dict.fromkeys(needed), **read_blobs(source, store.missing_blobs(needed))}
