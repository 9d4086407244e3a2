"""The `read_file` tool."""

import re
from hashlib import sha256
from typing import Any, NamedTuple

from elsai._workspace.file_tools.clipping import MAX_RESULT_CHARS, clipped
from elsai._workspace.file_tools.text_files import LineEndings, TextFile, decode, readable
from elsai._workspace.paths import RefusedError, read_resolved, refusing_os_errors, resolve, shown
from elsai._workspace.view import View

MAX_READ_BYTES = 50_000_000
MAX_IMAGE_BYTES = 3_750_000  # 5 MB as base64, past which some providers refuse the whole request
_DEFAULT_LINES = 2000
_MAX_LINE_CHARS = 2000

_IMAGE_STARTS = {
    "png": re.compile(rb"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"),
    "jpeg": re.compile(rb"\xff\xd8\xff"),
    "gif": re.compile(rb"GIF8[79]a"),
    "webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
}


class Seen(NamedTuple):
    """A tool's result, the resolved path of its file, and the hash of all that the file now holds.

    A write is `lasting` if snapshots leave its file out.
    """

    result: str | list[dict[str, Any]]
    path: str
    sha256: str
    lasting: bool = False


def read_file(view: View, path: str, offset: int | None, limit: int | None) -> Seen:
    """Give an image, or up to `limit` numbered lines from line `offset` on."""
    if offset is not None and offset < 0:
        raise RefusedError("offset is a line's number, counted from 1.")
    if limit is not None and limit < 1:
        raise RefusedError("limit must be 1 or more.")
    path = resolve(view, path)
    with refusing_os_errors(path):
        data, _ = read_resolved(view, path, MAX_READ_BYTES)
    file = decode(data)
    result = _image(path, data) if file is None else _page(path, file, offset or 1, limit or _DEFAULT_LINES)
    return Seen(result, path, sha256(data).hexdigest())


def _image(path: str, data: bytes) -> list[dict[str, Any]]:
    kind = next((kind for kind, start in _IMAGE_STARTS.items() if start.match(data)), None)
    if kind is None:
        raise RefusedError(
            f"{shown(path)} is binary ({len(data):,} bytes): neither text nor a PNG, JPEG, GIF or WebP image."
        )
    if len(data) > MAX_IMAGE_BYTES:
        raise RefusedError(
            f"{shown(path)} has {len(data):,} bytes, and the limit for an image is {MAX_IMAGE_BYTES:,}."
        )
    return [{"image": {"format": kind, "source": {"bytes": data}}}]


def _page(path: str, file: TextFile, first: int, limit: int) -> str:
    text = LineEndings(file.text).plain()
    if not text:
        return "[The file is empty.]"
    total = text.count("\n") + (not text.endswith("\n"))
    if first > total:
        raise RefusedError(f"{shown(path)} ends at line {total}.")

    rows: list[str] = []
    size = 0
    start = _start_of_line(text, first)
    for number in range(first, min(first + limit, total + 1)):
        end = text.find("\n", start)
        line = text[start:] if end < 0 else text[start:end]
        row = f"{number}\t{_fitted(line, number, is_alone=limit == 1)}"
        size += len(row) + 1
        if rows and size > MAX_RESULT_CHARS:
            break
        rows.append(readable(row))
        start = end + 1

    last = first + len(rows) - 1
    if last < total:
        rows.append(f"[Lines {first} to {last} of {total}. Go on with offset={last + 1}.]")
    elif not text.endswith("\n"):
        rows.append("[No newline at the end.]")
    is_unicode = file.is_certain and file.encoding.startswith("utf")
    if not is_unicode:
        rows.append(f"[The file is not valid UTF-8. It is shown as {file.encoding}, which is a guess.]")
    return "\n".join(rows)


def _start_of_line(text: str, number: int) -> int:
    """Find where a line starts. Whole blocks are counted at once, since a file may have millions."""
    block = 65_536
    position = 0
    to_pass = number - 1
    while (in_block := text.count("\n", position, position + block)) < to_pass:
        to_pass -= in_block
        position += block
    for _ in range(to_pass):
        position = text.index("\n", position) + 1
    return position


def _fitted(line: str, number: int, *, is_alone: bool) -> str:
    if is_alone:
        return clipped(line, MAX_RESULT_CHARS, "grep shows the text around a match.")
    return clipped(line, _MAX_LINE_CHARS, f"For more of this line, use offset={number} and limit=1.")
