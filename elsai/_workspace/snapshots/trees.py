"""A snapshot of a folder, and how it is kept as blobs.

A tree's entries are dealt into 256 parts by their paths, and its root lists the parts' hashes. So a change
to one file stores that file, one part and a root, whatever the shape of the folder.
"""

import os
from collections.abc import Collection, Iterable, Mapping
from hashlib import sha256
from typing import Annotated, Literal, NamedTuple, Protocol, TypeAlias, TypeVar
from zlib import crc32

import msgspec
from msgspec import Struct

from elsai._workspace.view import MAX_FILE_BYTES
from elsai.errors import LogFormatError

MAX_ENTRIES = 100_000
MAX_TOTAL_BYTES = 500_000_000

_PARTS = 256
_MAX_PATH_BYTES = 8192  # more than any system can open

_T = TypeVar("_T")


class Entry(Struct, frozen=True, array_like=True, gc=False):
    """What is at a path. `data` is a file's SHA-256, or a link's target.

    What is "ignored" or "unstored" is known only to be there. The latter would have been stored if it could,
    and its `data` changes when it does. `is_the_agents` says that a call has made one of those two.
    An ignored entry's `data`, if it has any, is a path that `aliases` has found and hidden.
    """

    kind: Literal["file", "folder", "link", "ignored", "unstored"]
    mode: int = 0
    data: bytes = b""
    size: Annotated[int, msgspec.Meta(ge=0, le=MAX_FILE_BYTES)] = 0
    is_the_agents: bool = False

    @property
    def is_left_out(self) -> bool:
        """Whether the snapshot lacks its content."""
        return self.kind in ("ignored", "unstored")


class Difference(NamedTuple):
    """What was at a path before a change, and what is after it. `None` is nothing."""

    old: Entry | None
    new: Entry | None


Entries: TypeAlias = dict[str, Entry]
Changes: TypeAlias = dict[str, Difference]


class BlobSource(Protocol):
    """A store, or an export."""

    def blobs(self, hashes: Collection[str]) -> Mapping[str, bytes]:
        """Give those of these contents that it has."""


_ROOT_DECODER = msgspec.msgpack.Decoder(dict[Annotated[int, msgspec.Meta(ge=0, lt=_PARTS)], bytes])
_PART_DECODER = msgspec.msgpack.Decoder(dict[bytes, Entry])


class Trees:
    """Reads and makes trees, each known by its root's hash. `None` is the empty one. Reading blocks."""

    def __init__(self, source: BlobSource) -> None:
        self._source = source
        self._roots: dict[str | None, dict[int, bytes]] = {None: {}}
        self._parts: dict[bytes | None, Entries] = {None: {}}

    def entries(self, tree: str | None) -> Entries:
        """Give all that a tree has."""
        entries: Entries = {}
        for part in self._read_parts(self._root(tree).values()):
            entries |= part
        return entries

    def changes(self, before: str | None, after: str | None) -> Changes:
        """Say how two trees differ. It reads only the parts that do."""
        old, new = self._root(before), self._root(after)
        numbers = [number for number in old.keys() | new.keys() if old.get(number) != new.get(number)]
        old_parts = self._read_parts(map(old.get, numbers))
        new_parts = self._read_parts(map(new.get, numbers))
        changes: Changes = {}
        for old_part, new_part in zip(old_parts, new_parts, strict=True):
            changes |= changes_between(old_part, new_part)
        return changes

    def changed(self, tree: str | None, changes: Changes) -> tuple[str, dict[str, bytes]]:
        """Give the tree that these changes lead to, and its new blobs, apart from the files' contents."""
        root = dict(self._root(tree))
        by_part: dict[int, Changes] = {}
        for path, difference in changes.items():
            by_part.setdefault(crc32(os.fsencode(path)) % _PARTS, {})[path] = difference
        blobs = {}
        old_parts = self._read_parts(map(root.get, by_part))
        for (number, its_changes), old_part in zip(by_part.items(), old_parts, strict=True):
            root.pop(number, None)
            if part := with_changes(old_part, its_changes):
                blob = msgspec.msgpack.encode({os.fsencode(path): part[path] for path in sorted(part)})
                root[number] = digest = sha256(blob).digest()
                self._parts[digest] = part
                blobs[digest.hex()] = blob
        blob = msgspec.msgpack.encode(dict(sorted(root.items())))
        new_tree = sha256(blob).hexdigest()
        self._roots[new_tree] = root
        return new_tree, blobs | {new_tree: blob}

    def blobs_of(self, trees: Collection[str]) -> set[str]:
        """Give the hashes of all the blobs that these trees need."""
        digests = {digest for tree in trees for digest in self._root(tree).values()}
        entries = (entry for part in self._read_parts(digests) for entry in part.values())
        return {*trees, *(digest.hex() for digest in digests), *contents_of(entries)}

    def _root(self, tree: str | None) -> dict[int, bytes]:
        if tree is not None and tree not in self._roots:
            self._roots[tree] = _decoded(_ROOT_DECODER, read_blobs(self._source, [tree])[tree])
        return self._roots[tree]

    def _read_parts(self, digests: Iterable[bytes | None]) -> list[Entries]:
        digests = list(digests)
        if unread := {digest.hex() for digest in digests if digest and digest not in self._parts}:
            for name, blob in read_blobs(self._source, unread).items():
                part = _decoded(_PART_DECODER, blob)
                _check_paths(part)
                self._parts[bytes.fromhex(name)] = with_paths_as_text(part)
        return [self._parts[digest] for digest in digests]


def changes_between(before: Entries, after: Entries) -> Changes:
    """Say how two sets of entries differ."""
    if before == after:  # which is the usual case, and far quicker to find out
        return {}
    changes = {
        path: Difference(old, after.get(path)) for path, old in before.items() if after.get(path) != old
    }
    return changes | {path: Difference(None, after[path]) for path in after.keys() - before.keys()}


def with_changes(entries: Entries, changes: Changes) -> Entries:
    """Give entries as changes leave them."""
    changed = dict(entries)
    for path, (_, new) in changes.items():
        if new is None:
            changed.pop(path, None)
        else:
            changed[path] = new
    return changed


def with_paths_as_text(by_path: dict[bytes, _T]) -> dict[str, _T]:
    """Decode paths that have no NUL. All at once is several times as quick as one by one."""
    paths = os.fsdecode(b"\0".join(by_path)).split("\0") if by_path else []
    return dict(zip(paths, by_path.values(), strict=True))


def contents_of(entries: Iterable[Entry | None]) -> set[str]:
    """Give the hashes of the files among these entries."""
    return {entry.data.hex() for entry in entries if entry is not None and entry.kind == "file"}


def require_within_limits(entries: Entries) -> None:
    """Refuse to write out more than a scan keeps. A small import can name one blob any number of times."""
    kept = [entry for entry in entries.values() if not entry.is_left_out]
    if len(kept) > MAX_ENTRIES or sum(entry.size for entry in kept) > MAX_TOTAL_BYTES:
        raise LogFormatError(
            f"A snapshot of the workspace has over {MAX_ENTRIES:,} files and folders, or over "
            f"{MAX_TOTAL_BYTES // 10**6} MB, which is more than a workspace may have."
        )


def mark_of_the_unstored(status: os.stat_result) -> bytes:
    """Give the `data` of a file that cannot be stored."""
    return b"%d %d" % (status.st_size, status.st_mtime_ns)


def read_blobs(source: BlobSource, hashes: Collection[str]) -> Mapping[str, bytes]:
    """Give all of these contents, or raise `LogFormatError`."""
    found = source.blobs(hashes)
    if missing := set(hashes) - found.keys():
        raise LogFormatError(
            f"The workspace's files are not with this log: the blob {min(missing)} is missing. "
            "An export has none if it is redacted or a subscriber wrote it, and else it is cut off."
        )
    return found


def _decoded(decoder: "msgspec.msgpack.Decoder[_T]", blob: bytes) -> _T:
    try:
        return decoder.decode(blob)
    except msgspec.DecodeError as error:
        raise LogFormatError(f"A snapshot of the workspace is damaged: {error}.") from None


def _check_paths(paths: Collection[bytes]) -> None:
    """An imported tree must not lead out of the folder that it is written to."""
    if paths and not _is_a_path(b"/".join(paths)):  # which it is only if each is
        stored = next(path for path in paths if not _is_a_path(path))
        raise LogFormatError(f"A snapshot of the workspace has the path {stored!r:.200}, which is none.")


def _is_a_path(stored: bytes) -> bool:
    return b"\0" not in stored and {b"", b".", b".."}.isdisjoint(stored.split(b"/"))
