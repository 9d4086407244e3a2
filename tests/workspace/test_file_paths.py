"""No file tool leaves the workspace, touches what is hidden, or blocks."""

import os
import threading
from contextlib import suppress

import pytest
from attrs import evolve

from elsai._workspace.file_tools.editing import edit_file, write_file
from elsai._workspace.file_tools.reading import read_file
from elsai._workspace.file_tools.searching import find_files, grep
from elsai._workspace.paths import RefusedError, resolve
from tests.workspace.file_tools import view_of

TOOLS = {
    "read": lambda view, path: read_file(view, path, None, None).result,
    "write": lambda view, path: write_file(view, path, "changed", {}).result,
    "edit": lambda view, path: edit_file(view, path, "secret", "changed", False, {}).result,
    "grep": lambda view, path: grep(view, "secret", path),
}


@pytest.fixture
def view(tmp_path):
    view_of(tmp_path / "outside", {"key": "secret"})
    view = view_of(tmp_path / "root", {"src/a.py": "a\n", ".env": "secret", "private/key": "secret"})
    links = {
        "alias": "src",
        "absolute": "/workspace/src/a.py",
        "src/up": "..",
        "dangling": "src/new.py",
        "out": "../outside",
        "far": tmp_path / "outside/key",
        "settings": ".env",
        "vault": "private",
        ".env.link": "src/a.py",
        "loop": "loop",
    }
    for name, target in links.items():
        (view.root / name).symlink_to(target)
    return view


@pytest.mark.parametrize(
    ("path", "meant"),
    [
        ("./src//a.py", "src/a.py"),
        ("/workspace/src/a.py", "src/a.py"),
        ("alias/a.py", "src/a.py"),
        ("absolute", "src/a.py"),
        ("src/up/alias/../src/b/c", "src/b/c"),
        ("dangling", "src/new.py"),
        ("", "."),
        ("/workspace", "."),
    ],
)
def test_a_path_resolves_to_what_it_means(view, path, meant):
    assert resolve(view, path) == meant


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize(
    ("path", "reason"),
    [
        *((path, "leads out") for path in ["../outside/key", "out/key", "out/new", "far", "/workspace2/a"]),
        *((path, "leads out") for path in ["/workspace/../outside/key", "src/up/../outside/key"]),
        *((path, "hidden") for path in [".env", ".ENV", "src/.env.new", "settings", ".env.link"]),
        *((path, "hidden") for path in ["private", "private/key", "vault/key", "Private/new"]),
        ("loop", "loop"),
        ("a\0b", "no path can have"),
        ("\ud800", "no path can have"),
        pytest.param("x" * 256, "255 bytes", id="long"),
        pytest.param("x/" * 200 + "y", "deep", id="deep"),
        ("src/a.py/b", "Not a directory"),
    ],
)
def test_a_path_is_refused_with_its_reason(view, tool, path, reason):
    with pytest.raises(RefusedError, match=reason):
        TOOLS[tool](view, path)


def test_searches_show_nothing_hidden_or_outside(view):
    assert grep(view, "secret", None) == "No matches."
    assert find_files(view, "key") == find_files(view, ".env*") == find_files(view, "*/key") == "No matches."
    for pattern in ["out/*", "../*", "vault/*", "private/**", "/*"]:
        with pytest.raises(RefusedError, match=r"leads out|hidden"):
            find_files(view, pattern)


@pytest.mark.parametrize("tool", TOOLS)
def test_a_pipe_is_refused_without_waiting(view, tool):
    os.mkfifo(view.root / "pipe")
    with pytest.raises(RefusedError, match="not a regular file"):
        TOOLS[tool](view, "pipe")
    assert grep(view, "^a", None) == "src/a.py:1:a"


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize(("swapped", "target"), [("box", "../outside"), ("box/key", "../../outside/key")])
def test_a_link_that_is_swapped_in_after_the_check_is_not_followed(view, tmp_path, tool, swapped, target):
    view_of(view.root, {"box/key": "harmless"})

    def swap_once_checked(path):
        if path == "box/key" and not (view.root / swapped).is_symlink():
            (view.root / swapped).rename(view.root / "moved")
            (view.root / swapped).symlink_to(target)
        return False

    with pytest.raises(RefusedError, match=r"cannot be used|not a regular file"):
        TOOLS[tool](evolve(view, is_hidden=swap_once_checked), "box/key")
    assert (tmp_path / "outside/key").read_text() == "secret"


def test_a_search_follows_no_link_that_comes_and_goes(view):
    view_of(view.root, {"box/key": "harmless"})
    done = threading.Event()

    def swap():
        while not done.is_set():
            for name in ("box", "out"):
                (view.root / name).rename(view.root / "spot")
                (view.root / "spot").rename(view.root / name)

    swapper = threading.Thread(target=swap)
    swapper.start()
    try:
        for path in [None, "spot"] * 100:
            with suppress(RefusedError):
                assert ":secret" not in grep(view, "secret", path)
    finally:
        done.set()
        swapper.join()


def test_a_copy_reads_what_is_mounted_and_cannot_write_it(tmp_path):
    origin = view_of(tmp_path / "origin", {"web/deps/x.js": "secret x\n", "web/deps/.env": "secret"}).root
    (origin / "web/deps/main").symlink_to("../app.js")
    mounted = {"web/deps": origin / "web/deps"}
    view = view_of(tmp_path / "copy", {"web/app.js": "app\n"}, mounted=mounted, left_out=set(mounted))

    assert TOOLS["read"](view, "web/deps/x.js") == "1\tsecret x"
    assert TOOLS["read"](view, "web/deps/main") == "1\tapp"
    assert grep(view, "secret", "web/deps") == "web/deps/x.js:1:secret x"
    assert find_files(view, "web/deps/*.js") == "web/deps/x.js"
    with pytest.raises(RefusedError, match="read-only"):
        TOOLS["write"](view, "web/deps/new.js")

    (origin / "web").rename(tmp_path / "elsewhere")
    (origin / "web").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(RefusedError):
        TOOLS["read"](view, "web/deps/x.js")


@pytest.mark.parametrize(
    "name", [b"caf\xe9", b"two\nlines", b"-rf", b" a b ", b'"q"', b"[id]", "é\x1b".encode()]
)
def test_an_odd_name_can_be_used_as_it_is_listed(tmp_path, name):
    view = view_of(tmp_path, {os.fsdecode(name): "secret\n"})
    listed = find_files(view, "*")

    assert listed.isprintable()
    assert grep(view, "secret", None) == grep(view, "secret", listed) == f"{listed}:1:secret"
    TOOLS["edit"](view, listed)
    assert os.listdir(bytes(tmp_path)) == [name]
    assert TOOLS["read"](view, listed) == "1\tchanged"
