"""The `write_file` and `edit_file` tools. They change what was asked for, and keep how a file is stored."""

import os
import stat
from collections import Counter
from collections.abc import Mapping
from hashlib import sha256

from elsai._util.folding import folded
from elsai._workspace.file_tools.reading import Seen
from elsai._workspace.file_tools.replacing import replace_file
from elsai._workspace.file_tools.text_files import (
    LineEndings,
    TextFile,
    decode,
    inherited_endings,
    with_endings,
)
from elsai._workspace.paths import (
    RefusedError,
    enclosing,
    is_temporary,
    opened_parent,
    read_resolved,
    refusing_os_errors,
    resolve,
    shown,
)
from elsai._workspace.view import MAX_FILE_BYTES, View
from elsai.core.data.frozen import escape_surrogates


def write_file(view: View, path: str, content: str, seen: Mapping[str, str]) -> Seen:
    """Create a file, or replace one whose hash is in `seen`."""
    if path.endswith("/"):
        raise RefusedError("The path ends in a slash. Name a file, and its folders will be made.")
    path = _resolve_for_writing(view, path)
    _check_size(path, len(content))
    with refusing_os_errors(path):
        try:
            before, status = _read_unchanged(view, path, seen)
        except FileNotFoundError:
            return _save(view, path, _encode(path, TextFile(""), content), None, "Created")
        if escape_surrogates(path) not in seen:
            raise RefusedError(f"{shown(path)} exists, and you have not read it. Read it first.")
        file = decode(before) or TextFile("")
        return _save(view, path, _encode(path, file, _rewritten(file.text, content)), status, "Replaced")


def edit_file(view: View, path: str, old: str, new: str, replace_all: bool, seen: Mapping[str, str]) -> Seen:
    """Replace the one match of `old`, or every match. Any line ending matches any other."""
    path = _resolve_for_writing(view, path)
    old, new = old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
    if not old:
        raise RefusedError("old is empty. Give the text to replace, or use write_file.")
    if old == new:
        raise RefusedError("old and new are the same, line endings aside. A file keeps those.")
    with refusing_os_errors(path):
        before, status = _read_unchanged(view, path, seen)
        file = decode(before)
        if file is None:
            raise RefusedError(f"{shown(path)} is binary, and only text can be edited.")
        if file.encode(file.text) != before:
            raise RefusedError(f"{shown(path)} cannot be saved as {file.encoding} with its other bytes kept.")

        endings = LineEndings(file.text)
        text = endings.plain()
        _check_matches(path, text, old, replace_all)
        kept = text.split(old)
        matches = len(kept) - 1
        _check_size(path, len(text) + matches * (len(new) - len(old)))
        if not file.is_certain:
            _check_boundaries(path, kept, old)
        edited = with_endings(new.join(kept), _endings_after_edit(endings.each(), kept, old, new))

        line = kept[0].count("\n") + 1
        done = (
            f"Replaced {matches} matches, from line {line} on, in"
            if matches > 1
            else f"Edited line {line} of"
        )
        return _save(view, path, _encode(path, file, edited), status, done)


def _save(view: View, path: str, data: bytes, before: os.stat_result | None, done: str) -> Seen:
    _check_size(path, len(data))
    replace_file(view, path, data, before)
    result = f"{done} {shown(path)} ({len(data):,} bytes)."
    is_lasting = enclosing(path, view.left_out) is not None
    if is_lasting:
        result += " Snapshots leave it out, so a rewind will not undo this."
    return Seen(result, path, sha256(data).hexdigest(), is_lasting)


# What may be written


def _resolve_for_writing(view: View, asked: str) -> str:
    path = resolve(view, asked)
    if ".git" in folded(f"{asked}/{path}").split("/"):
        raise RefusedError(f"{shown(path)} is read-only: it is part of .git.")
    if enclosing(path, view.read_only) or enclosing(path, view.mounted):
        raise RefusedError(
            f"{shown(path)} is read-only: snapshots leave it out, so a change could not be undone."
        )
    if any(map(is_temporary, path.split("/"))):
        raise RefusedError(f"{shown(path)} has a name that is kept for temporary files.")
    return path


def _read_unchanged(view: View, path: str, seen: Mapping[str, str]) -> tuple[bytes, os.stat_result]:
    """Read a file that is to be replaced. Renaming over it would ignore its mode, so that is checked here."""
    data, status = read_resolved(view, path, MAX_FILE_BYTES)
    with opened_parent(view, path) as (parent, name):
        is_allowed = os.access(name, os.W_OK, dir_fd=parent, effective_ids=True)
    if not is_allowed or not status.st_mode & stat.S_IWUSR:
        raise RefusedError(f"{shown(path)} is read-only: its mode is {stat.filemode(status.st_mode)}.")
    as_logged = escape_surrogates(path)
    if as_logged in seen and seen[as_logged] != sha256(data).hexdigest():
        raise RefusedError(f"{shown(path)} has changed since you last saw it. Read it again.")
    return data, status


def _check_size(path: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise RefusedError(f"{shown(path)} would have more than the limit of {MAX_FILE_BYTES:,} bytes.")


def _check_matches(path: str, text: str, old: str, replace_all: bool) -> None:
    first = text.find(old)
    if first < 0:
        words = " ".join(old.split())
        only_spacing_differs = bool(words) and words in " ".join(text.split())
        advice = (
            "It is there with other spacing." if only_spacing_differs else "Copy it without line numbers."
        )
        raise RefusedError(f"old was not found in {shown(path)}. {advice}")
    second = text.find(old, first + 1)
    if second >= 0 and not replace_all:
        one, other = (text.count("\n", 0, position) + 1 for position in (first, second))
        raise RefusedError(
            f"old is in {shown(path)} more than once, first at lines {one} and {other}. "
            "Give more of the text around it, or set replace_all."
        )


def _check_boundaries(path: str, kept: list[str], old: str) -> None:
    """Refuse a match that may start inside a character: in Shift JIS, the second byte can be a letter."""
    may_be_second_byte = "@" <= old[0] <= "~"
    if may_be_second_byte and not all(piece[-1:].isascii() for piece in kept[:-1]):
        raise RefusedError(
            f"{shown(path)} is not valid UTF-8, and old may start inside a character. Start it earlier."
        )


# How it is stored


def _rewritten(before: str, content: str) -> str:
    """Give `content` with the line endings of the text that it replaces, and no last one if that had none."""
    endings = LineEndings(before)
    old, old_endings = endings.plain(), endings.each()
    if old and not old.endswith("\n") and content.endswith("\n"):
        content = content.removesuffix("\n").removesuffix("\r")
    if not old_endings:
        return content
    new = content.replace("\r\n", "\n")
    return with_endings(new, inherited_endings(new, old, old_endings, _commonest(old_endings)))


def _endings_after_edit(endings: list[str], kept: list[str], old: str, new: str) -> list[str]:
    """Give the line endings of a text in which `new` takes the place of `old` between the kept pieces."""
    usual = _commonest(endings)
    if len(set(endings)) <= 1:
        return [usual] * new.join(kept).count("\n")
    result: list[str] = []
    position = 0
    for piece in kept[:-1]:
        start = position + piece.count("\n")
        end = start + old.count("\n")
        nearest = endings[min(start, len(endings) - 1)]
        result += endings[position:start]
        result += inherited_endings(new, old, endings[start:end], nearest)
        position = end
    return result + endings[position:]


def _commonest(endings: list[str]) -> str:
    return Counter(endings).most_common(1)[0][0] if endings else "\n"


def _encode(path: str, file: TextFile, text: str) -> bytes:
    """Give the bytes of new text for a file, and refuse a character that might not be read back."""
    if file.mark and not file.text.startswith("\ufeff"):
        text = text.removeprefix("\ufeff")
    for character in sorted(set(text) - set(file.text)):
        if not file.is_certain and not character.isascii():
            raise RefusedError(
                f"{shown(path)} is not valid UTF-8, and {file.encoding} is only a guess. "
                f"It can take ASCII and the characters that it already has, but not {character!r}."
            )
        try:
            character.encode(file.encoding)
        except UnicodeEncodeError:
            raise RefusedError(f"{shown(path)} is in {file.encoding}, which has no {character!r}.") from None
    return file.encode(text)
