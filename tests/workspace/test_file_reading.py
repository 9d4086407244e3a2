"""Reading gives a bounded page of any text file, or an image."""

import re
from hashlib import sha256

import pytest

from elsai._workspace.file_tools.clipping import clipped
from elsai._workspace.file_tools.reading import MAX_READ_BYTES, read_file
from elsai._workspace.file_tools.searching import grep
from elsai._workspace.paths import RefusedError
from tests.workspace.file_tools import view_of

PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(20)
RUSSIAN = "Съешь же ещё этих мягких французских булок, да выпей чаю"
JAPANESE = "これは日本語のテキストです。ファイルを読み込んで表示します。"


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("encoding", "line"),
    [
        *((encoding, "café €") for encoding in ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"]),
        ("cp1252", "Größe"),
        ("cp1252", "© 2020 José"),
        ("cp1252", "it\u2019s “so”"),
        ("cp1251", RUSSIAN),
        ("cp932", JAPANESE),
        ("utf-8", "a\fb\u2028c"),
    ],
)
def test_text_reads_and_greps_the_same_however_it_is_stored(tmp_path, encoding, line, ending):
    data = f"one{ending}{line}{ending}".encode(encoding)
    view = view_of(tmp_path, {"a": data})
    seen = read_file(view, "a", None, None)

    assert seen.result.split("\n")[:2] == ["1\tone", f"2\t{line}"]
    assert (seen.path, seen.sha256) == ("a", sha256(data).hexdigest())
    assert grep(view, f"^{line}$", None) == f"a:2:{line}"


def test_a_stray_byte_does_not_garble_utf8(tmp_path):
    view = view_of(tmp_path, {"a": "né à\n".encode() + b"\xff\n"})
    assert read_file(view, "a", None, None).result.startswith("1\tné à\n2\t\ufffd\n[The file is not valid")


def test_following_the_notes_gives_every_line_once(tmp_path):
    lines = [f"line {n} " + "x" * (n % 90) for n in range(5000)]
    view = view_of(tmp_path, {"a": "\n".join(lines)})
    rows, offset = [], 1
    while True:
        page = read_file(view, "a", offset, None).result
        assert len(page) < 30_200
        *more, note = page.split("\n")
        rows += more
        if note == "[No newline at the end.]":
            break
        offset = int(re.search(r"offset=(\d+)", note)[1])
    assert rows == [f"{n}\t{line}" for n, line in enumerate(lines, 1)]


def test_a_long_line_keeps_its_ends_and_says_how_to_see_more(tmp_path):
    view = view_of(tmp_path, {"a": "start" + "x" * 500_000 + "needle" + "x" * 500_000 + "end\n"})
    page, alone = (read_file(view, "a", 1, limit).result for limit in (None, 1))

    assert page.startswith("1\tstart") and page.endswith("end") and "limit=1" in page
    assert len(page) < 2100 < len(alone) < 30_100
    assert re.fullmatch("a:1:…x{100}needlex{194}…", grep(view, "needle", "a"))


def test_an_image_is_known_by_its_content_and_an_empty_file_says_so(tmp_path):
    view = view_of(tmp_path, {"a.jpg": PNG, "b.png": ""})
    assert read_file(view, "a.jpg", None, None).result == [
        {"image": {"format": "png", "source": {"bytes": PNG}}}
    ]
    assert read_file(view, "b.png", None, None).result == "[The file is empty.]"


@pytest.mark.parametrize(
    ("path", "offset", "reason"),
    [
        ("d/bin", 1, "d/bin is binary"),
        ("big.png", 1, "limit for an image"),
        ("huge", 1, "huge has 50,000,001 bytes"),
        ("d", 1, "d is a folder"),
        ("gone", 1, "gone does not exist"),
        ("a", 2, "a ends at line 1"),
        ("a", -1, "counted from 1"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(tmp_path, path, offset, reason):
    view = view_of(tmp_path, {"d/bin": b"a\0b", "big.png": PNG + bytes(4_000_000), "a": "a\n"})
    with open(tmp_path / "huge", "wb") as huge:
        huge.truncate(MAX_READ_BYTES + 1)
    with pytest.raises(RefusedError, match=reason):
        read_file(view, path, offset, None)


@pytest.mark.parametrize("max_chars", [0, 41, 100, 999])
def test_clipping_keeps_both_ends_and_counts_what_is_missing(max_chars):
    text = "a" * 500 + "z" * 500
    start, note, end = clipped(text, max_chars, "Ask.").split("\n")

    assert note == f"[{1000 - len(start + end):,} characters are left out. Ask.]"
    assert text.startswith(start) and text.endswith(end) and len(start) - len(end) in (0, 1)
    assert max_chars - 3 <= len(start + note + end) + 2 <= max(max_chars, 40)
    assert clipped(text, 1000, "Ask.") == text
