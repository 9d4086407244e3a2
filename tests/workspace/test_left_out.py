"""What snapshots leave out though no pattern names it: a secret's other names, and what cannot be kept."""

import os
import tempfile

import pytest

from elsai.testing import tool_call
from elsai.tools import Workspace
from tests.workspace.agents import Coder, contents_in, edit, make, read, shell, write
from tests.workspace.shells import require_bubblewrap


@pytest.fixture
def repo(tmp_path):
    require_bubblewrap()
    return make(tmp_path / "repo", {"a.txt": "one\n", ".gitignore": "build/\n"})


@pytest.mark.parametrize("option", ["path", "template"])
@pytest.mark.parametrize(
    ("real", "link", "target", "other_name"),
    [
        (".env", "conf/copy", None, "conf/copy"),
        ("secrets/deep/key", "copy", None, "copy"),
        ("conf/live", ".env", "conf/live", "conf/live"),
        ("build/live", ".env", "build/live", "build/live"),
        ("vault/key", "secrets", "vault", "vault/key"),
    ],
)
def test_a_secret_is_neither_read_nor_stored_by_another_name(repo, option, real, link, target, other_name):
    make(repo, {real: "SECRET", "conf/plain": "plain"})
    os.link(repo / "a.txt", repo / "twin.txt")
    if target is None:
        os.link(repo / real, repo / link)
    else:
        (repo / link).symlink_to(target)
    coder = Coder(Workspace(**{option: repo}, hidden=["secrets/"]))
    calls = [shell(f"cat {other_name}"), read(other_name), tool_call("grep", pattern="SEC")]
    for each in (coder, coder.fork(), coder):
        results = each.does(*calls, write(other_name, "x"), read("twin.txt"))
        assert "SECRET" not in str(results)
        assert ("is hidden" in results[1], "is hidden" in results[3], results[4]) == (True, True, "1\tone")
        assert set(each.agent.files()) == {"a.txt", "twin.txt", ".gitignore", "conf/plain"}
    assert (repo / real).read_text() == "SECRET"


def test_a_hard_link_stays_hidden_when_the_secret_is_saved_anew(repo):
    make(repo, {".env": "SECRET"})
    os.link(repo / ".env", repo / "copy")
    coder = Coder(Workspace(repo))
    coder.does()
    (repo / ".env").unlink()
    assert "is hidden" in coder.does(read("copy"))[0]


@pytest.mark.parametrize("link", ["ln src/a .env", "ln -s src/a .env", "ln -s src secrets"])
def test_a_link_of_the_agents_keeps_no_file_from_a_rewind(repo, link):
    make(repo, {"src/a": "one\n"})
    coder = Coder(Workspace(repo, hidden=["secrets/"]))
    assert coder.does(shell(f"echo two > src/a && {link}"), shell("true")) == ["[Exit code 0]"] * 2
    coder.agent.rewind()
    assert (repo / "src/a").read_text() == "one\n"


def test_a_setuid_file_cannot_be_changed(repo):
    (repo / "a.txt").chmod(0o4755)
    results = Coder(Workspace(repo)).does(edit("a.txt", "one", "two"), shell("echo two > a.txt"))
    assert ["read-only" in result.lower() for result in results] == [True, True]
    assert (repo / "a.txt").stat().st_mode & 0o7777 == 0o4755


def test_files_that_grow_past_the_limit_are_left_out_and_still_rewind(tmp_path):
    require_bubblewrap()
    repo = make(tmp_path / "repo", {str(number): "small" for number in range(52)})
    before = contents_in(repo)
    coder = Coder(Workspace(repo))
    [result] = coder.does(shell("truncate -s 9990000 *"))
    assert "No snapshot has" in result
    assert len(coder.agent.files()) == 50
    coder.agent.rewind()
    assert contents_in(repo) == before


def test_folders_that_are_nested_very_deeply_are_rewound_and_cleared_away(repo, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(make(tmp_path / "temporary", {})))
    nest = shell(f"mkdir -p {'d/' * 1100}")
    coder = Coder(Workspace(repo))
    assert coder.does(nest) == ["[Exit code 0]"]
    coder.agent.rewind()
    assert not (repo / "d").exists()
    assert Coder(Workspace()).does(nest) == ["[Exit code 0]"]
    assert [list(copies.iterdir()) for copies in tmp_path.glob("temporary/*/copies")] == [[]]


def test_a_path_that_is_too_long_to_open_is_left_out_and_stops_no_rewind(repo):
    name = "d" * 200
    coder = Coder(Workspace(repo))
    [result] = coder.does(shell(f"rm a.txt; for _ in $(seq 25); do mkdir {name} && cd {name}; done"))
    assert "No snapshot has" in result
    coder.agent.rewind()
    assert (repo / "a.txt").read_text() == "one\n"


def test_no_command_writes_through_a_hard_link_to_a_file_outside(tmp_path):
    require_bubblewrap()
    outside = make(tmp_path / "outside", {"settings": "theirs"}) / "settings"
    folder = make(tmp_path / "linked", {"one": "1"})
    os.link(outside, folder / "settings")
    os.link(folder / "one", folder / "two")
    coder = Coder(Workspace(folder))
    for _ in range(2):  # the second scan reads no file
        coder.does(shell("echo mine > settings; printf 2 > two"))
    coder.does(edit("settings", "theirs", "edited"))
    assert outside.read_text() == "theirs"
    assert contents_in(folder) == {"one": b"2", "two": b"2", "settings": b"edited"}
