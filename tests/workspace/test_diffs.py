"""The diff between two snapshots."""

from elsai._workspace.snapshots.diffs import diffs_between
from elsai.hooks import FilesChangedEvent
from elsai.tools import Workspace
from tests.support import of_type
from tests.workspace.agents import Coder, make


def diffs_after(change, folder, files):
    coder = Coder(Workspace(make(folder, files), shell=False))
    coder.does()
    change()
    coder.does()
    first, last = of_type(coder.agent, FilesChangedEvent)
    return {diff.path: diff for diff in diffs_between(coder.agent.store, first.tree, last.tree)}


def test_each_kind_of_change_is_told(tmp_path):
    def change():
        make(tmp_path, {"text": "a\nB", "crlf": "a\r\n", "binary": b"\0b", "in/new": "\x1b[2J\n", "a\nb": ""})
        (tmp_path / "gone").unlink()
        (tmp_path / "run").chmod(0o700)
        (tmp_path / "link").symlink_to("text")
        (tmp_path / "empty").mkdir(0o700)

    before = {"text": "a\nb\n", "crlf": "a\n", "binary": b"\0a", "gone": "x\n", "run": "", "same": "x"}
    diffs = diffs_after(change, tmp_path, before)
    assert list(diffs) == ['"a\\nb"', "binary", "crlf", "empty", "gone", "in/new", "link", "run", "text"]
    assert diffs["text"].text() == (
        "changed: text\n--- a/text\n+++ b/text\n@@ -1,2 +1,2 @@\n a\n-b\n+B\n\\ No newline at end of file"
    )
    assert diffs["gone"].text() == "removed: gone\n--- a/gone\n+++ /dev/null\n@@ -1,1 +0,0 @@\n-x"
    assert diffs["crlf"].lines[1:] == ["-a", "+a\\r"]
    assert diffs["in/new"].lines[1:] == ["+\\x1b[2J"]
    assert diffs["binary"].notes[-1] == "its bytes differ"
    assert diffs["run"].notes[-1] == "is a file of 0 bytes, mode 700"
    assert diffs["link"].notes == ["is a link to text"]
    assert diffs["empty"].notes == ["is a folder, mode 700"]


def test_a_file_that_is_too_hard_to_match_still_gets_a_true_diff(tmp_path):
    old = [f"{number}\n" for number in range(20_000)]
    new = [line if number % 2 else f"new {line}" for number, line in enumerate(old)]
    diffs = diffs_after(lambda: make(tmp_path, {"a": "".join(new)}), tmp_path, {"a": "".join(old)})
    assert [f"{line[1:]}\n" for line in diffs["a"].lines if line[0] in " -"] == old
    assert [f"{line[1:]}\n" for line in diffs["a"].lines if line[0] in " +"] == new
