"""Writes and edits change what was asked for, all at once, and nothing else."""

import os
import random
import resource
import signal
from hashlib import sha256

import pytest

from elsai._workspace.file_tools.editing import edit_file, write_file
from elsai._workspace.file_tools.reading import read_file
from elsai._workspace.file_tools.searching import find_files, grep
from elsai._workspace.paths import RefusedError, is_temporary
from elsai._workspace.view import MAX_FILE_BYTES
from tests.workspace.file_tools import NOBODY, as_an_ordinary_user, having_seen, in_a_child, view_of

RUSSIAN = "Съешь же ещё этих мягких французских булок, да выпей чаю\n".encode("cp1251")


@pytest.mark.parametrize("seed", range(4))
def test_an_edit_changes_only_the_matched_bytes(tmp_path, seed):
    rng = random.Random(seed)
    view = view_of(tmp_path)
    for _ in range(100):
        mark, encoding, letters = rng.choice(
            [
                ("", "utf-8", "é語😀\u2028\x85"),
                ("\ufeff", "utf-8", "é\ufeff\udcff"),
                ("\ufeff", "utf-16-le", "é😀\u0a0d"),
                ("\ufeff", "utf-16-be", "é語"),
                ("\ufeff", "utf-32-le", "é😀"),
                ("", "cp1252", ["café ", " für "]),
            ]
        )
        endings = rng.choice([["\n"], ["\r\n"], ["\r"], ["\n", "\r\n"], ["\n", "\r\n", "\r\r\n"]])
        alphabet = [*"ab \t\f\\", *letters, *endings, *endings]
        pieces = ["".join(rng.choices(alphabet, k=rng.randrange(15))) for _ in range(rng.randint(2, 4))]
        pieces[0] = f"x{endings[0]}{pieces[0]}"
        inner = rng.choice(["", *endings[:2]])
        before, after = (
            (mark + pieces[0] + "".join(middle + piece for piece in pieces[1:])).encode(
                encoding, "surrogateescape"
            )
            for middle in (f"<old{inner}>", f"<\\1new{inner}>")
        )
        (tmp_path / "a").write_bytes(before)
        typed = "\n" if inner else ""

        seen = edit_file(view, "a", f"<old{typed}>", f"<\\1new{typed}>", len(pieces) > 2, {})

        assert (tmp_path / "a").read_bytes() == after
        assert seen.sha256 == sha256(after).hexdigest()


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\r\nb\r\n", "a\r\nb", "c\r\nd", b"c\r\nd\r\n"),
        (b"a\nb\r\nc\n", "b", "b\nx", b"a\nb\r\nx\r\nc\n"),
        (b"a\nb\r\nc\n", "a\nb\nc", "x\na\nb\nc", b"x\na\nb\r\nc\n"),
        (b"a", "a", "a\n", b"a\n"),
        (b"caf\xe9\n", "café", "thé à 2 €", b"th\xe9 \xe0 2 \x80\n"),
        (RUSSIAN, "чаю", "же tea", RUSSIAN[:-4] + "же tea\n".encode("cp1251")),
    ],
)
def test_new_text_is_stored_like_the_text_around_it(tmp_path, before, old, new, after):
    edit_file(view_of(tmp_path, {"a": before}), "a", old, new, False, {})
    assert (tmp_path / "a").read_bytes() == after


@pytest.mark.parametrize(
    ("before", "content", "after"),
    [
        (b"a\r\n", "b\nc\n", b"b\r\nc\r\n"),
        (b"a\r\nb", "c\nd\n", b"c\r\nd"),
        (b"a\nb\r\nc\n", "b\nc\na\n", b"b\r\nc\na\n"),
        (b"\xef\xbb\xbfa\n", "\ufeffé\n", b"\xef\xbb\xbf\xc3\xa9\n"),
        ("a\r\n".encode("utf-16"), "é\n", "é\r\n".encode("utf-16")),
        (b"caf\xe9\n", "thé\n", b"th\xe9\n"),
        (b"", "a\r\nb\n", b"a\r\nb\n"),
    ],
)
def test_a_replaced_file_is_stored_as_it_was(tmp_path, before, content, after):
    view = view_of(tmp_path, {"a": before})
    write_file(view, "a", content, having_seen(view, "a"))
    assert (tmp_path / "a").read_bytes() == after


@pytest.mark.parametrize(
    ("before", "old", "new", "reason"),
    [
        (b"a\nb\na\n", "a", "c", "lines 1 and 3"),
        (b"aaa", "aa", "c", "more than once"),
        (b"a", "b", "c", "not found"),
        (b"\ta\n\tb", "  a\n  b", "c", "other spacing"),
        (b"a", "", "c", "empty"),
        (b"a\r\n", "a\r\n", "a\n", "the same"),
        (b"a\0", "a", "c", "binary"),
        ("a\n".encode("utf-16-le"), "a", "c", "binary"),
        (b"a", "a", "\udc80", "has no"),
        (b"caf\xe9\n", "caf", "語", "cp1252, which has no '語'"),
        (RUSSIAN, "чаю", "Ю", "only a guess"),
        pytest.param(b"a", "a", "é" * (MAX_FILE_BYTES // 2 + 1), "limit", id="large"),
    ],
)
def test_a_refused_edit_says_why_and_changes_nothing(tmp_path, before, old, new, reason):
    with pytest.raises(RefusedError, match=reason):
        edit_file(view_of(tmp_path, {"a": before}), "a", old, new, False, {})
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_only_a_change_of_content_makes_a_read_stale(tmp_path):
    view = view_of(tmp_path, {"a": "one\n"})
    (tmp_path / "link").symlink_to("a")
    with pytest.raises(RefusedError, match="have not read it"):
        write_file(view, "a", "two\n", {})
    read = read_file(view, "link", None, None)
    os.utime(tmp_path / "a", (0, 0))
    written = write_file(view, "link", "two\n", {read.path: read.sha256})
    assert (tmp_path / "link").is_symlink()

    (tmp_path / "a").write_text("two\nmine\n")
    with pytest.raises(RefusedError, match="has changed"):
        write_file(view, "a", "three\n", {"a": written.sha256})
    with pytest.raises(RefusedError, match="has changed"):
        edit_file(view, "a", "two", "three", False, {"a": written.sha256})
    assert (tmp_path / "a").read_text() == "two\nmine\n"


def test_a_file_that_is_saved_during_an_edit_is_not_overwritten(tmp_path):
    class SavesWhenConsulted(dict):
        def __contains__(self, path):
            (tmp_path / "a").write_text("a person's")
            return False

    with pytest.raises(RefusedError, match="just now"):
        edit_file(view_of(tmp_path, {"a": "one"}), "a", "one", "two", False, SavesWhenConsulted())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["a person's"]


@pytest.mark.parametrize(
    "path", [".git/config", "sub/.git", "sub/.GIT/hooks/x", "meta/x", "build/new/x", "locked"]
)
def test_what_is_read_only_is_not_written(tmp_path, path):
    view = view_of(tmp_path, {".git/config": "a", "build/x": "a", "locked": "a"}, read_only={"build"})
    (tmp_path / "meta").symlink_to(".git")
    (tmp_path / "locked").chmod(0o444)
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(RefusedError, match="read-only"):
        write_file(view, path, "b", {})
    with pytest.raises(RefusedError, match="read-only"):
        edit_file(view, path, "a", "b", False, {})
    assert sorted(tmp_path.rglob("*")) == before


def test_an_edit_keeps_mode_and_owner_and_spares_other_hard_links(tmp_path):
    view = view_of(tmp_path / "root", {"a": "one"})
    if os.getuid() == 0:
        os.chown(view.root / "a", NOBODY, NOBODY)
    (view.root / "a").chmod(0o4750)
    os.link(view.root / "a", tmp_path / "outside")
    before = (view.root / "a").stat()

    edit_file(view, "a", "one", "two", False, {})

    after = (view.root / "a").stat()
    assert (after.st_mode, after.st_uid, after.st_gid) == (before.st_mode, before.st_uid, before.st_gid)
    assert (tmp_path / "outside").read_text() == "one"


def test_an_ordinary_user_is_told_what_modes_forbid():
    def check(root):
        view = view_of(root, {"shut/a": "x\n", "fixed/a": "x\n", "blind": "x\n", "open/a": "x\n"})
        for name, mode in {"shut": 0, "fixed": 0o555, "blind": 0o200, ".": 0o555}.items():
            (root / name).chmod(mode)
        for path in ["shut/a", "fixed/a", "blind"]:
            with pytest.raises(RefusedError, match=f"{path} cannot be used: Permission denied"):
                edit_file(view, path, "x", "y", False, {})
        edit_file(view, "open/a", "x", "xy", False, {})
        assert grep(view, "x", None) == "fixed/a:1:x\nopen/a:1:xy\n[Too large or not readable: blind, shut/.]"

    as_an_ordinary_user(check)


@pytest.mark.parametrize("is_killed", [True, False])
def test_a_write_that_is_cut_off_leaves_the_old_file_and_in_the_end_nothing_else(tmp_path, is_killed):
    view = view_of(tmp_path, {"deep/a": "one"})

    def write_past_a_limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if is_killed else signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        with pytest.raises(RefusedError, match="too large"):
            edit_file(view, "deep/a", "one", "x" * 100_000, False, {})

    assert in_a_child(write_past_a_limit) == (-signal.SIGXFSZ if is_killed else 0)
    assert (tmp_path / "deep/a").read_text() == "one"
    assert any(map(is_temporary, os.listdir(tmp_path / "deep"))) == is_killed
    assert find_files(view, "*") == "deep/\ndeep/a"

    write_file(view, "new/b", "two", {})
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a", "b", "deep", "new"]
