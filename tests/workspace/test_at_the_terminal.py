"""The shipped coding agent in `elsai chat`, and what other commands do with its files."""

import json
import subprocess

import pytest

from elsai import load_agent
from elsai.testing import ScriptedModel
from tests.loopback import chat_call, chat_text
from tests.support import ROOT, elsai_here
from tests.workspace.agents import make, shell, texts_of

CODER = ROOT / "specs" / "agents" / "coder.yaml"
FIXING = (
    chat_call("read_file", path="a.py"),
    chat_call("edit_file", path="a.py", old="Helo", new="Hello\x1b[2J"),
    chat_call("shell", command="seq 20; echo made > b.txt"),
    chat_text("Fixed."),
)


@pytest.fixture
def project(folder, server, monkeypatch):
    monkeypatch.setenv("ELSAI_MODEL", "openai:mock")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    server.will(*FIXING)
    return make(folder, {"a.py": "Helo\n"})


def chat(*lines, session="s"):
    return elsai_here("chat", CODER, "--session", session, input="".join(f"{line}\n" for line in lines))


def test_the_coder_works_in_the_current_folder_and_its_calls_are_readable(project):
    shown = chat("Fix it.").stderr
    assert (project / "b.txt").read_text() == "made\n"
    for part in (
        "→ read_file a.py\n",
        "-Helo\n",
        "+Hello\\x1b[2J\n",
        "$ seq 20;",
        "(earlier lines: 13)",
        "[Exit code 0]",
    ):
        assert part in shown
    assert "\x1b" not in shown
    assert "Files changed by calls: a.py, b.txt." in elsai_here("show", "s").stdout


def test_diff_shows_only_what_the_agent_has_changed_and_undo_takes_it_back(project, server):
    chat("Fix it.")
    (project / "mine.txt").write_text("by hand\n")
    server.will(chat_text("Hello."))
    diff = chat("Hi.", "/diff").stdout
    assert "+++ b/a.py" in diff and "+made" in diff and "mine.txt" not in diff

    told = chat("/undo", "/undo 2", "/undo", "/diff", "/undo").stderr
    for part in ("Taken back: Fix it.", "not sent", "put back: a.py, b.txt.", "changed no file", "no prompt"):
        assert part in told
    assert {path.name: path.read_text() for path in project.glob("*.*") if path.is_file()} == {
        "a.py": "Helo\n",
        "mine.txt": "by hand\n",
    }


def test_after_a_persons_edit_only_the_conversation_can_be_undone(project):
    chat("Fix it.")
    (project / "a.py").write_text("mine\n")
    refused, _, done = chat("/undo", "/undo --no-files").stderr.partition("Taken back")
    assert '"a.py"' in refused and "--no-files" in refused and "Not undone" in done
    assert ((project / "a.py").read_text(), (project / "b.txt").exists()) == ("mine\n", True)


@pytest.mark.parametrize("options", [[], ["--no-files"]])
def test_the_rewind_command_takes_files_back_unless_it_is_told_not_to(project, options):
    chat("Fix it.")
    assert ("Files put back" in elsai_here("rewind", "s", *options).stderr) == (not options)
    assert (project / "b.txt").exists() == bool(options)


def test_git_does_not_see_the_default_store(project):
    subprocess.run(["git", "init", "-q"], check=True)
    chat("Fix it.")
    assert subprocess.check_output(["git", "status", "--short"], text=True) == "?? a.py\n?? b.txt\n"


def test_the_current_folder_is_refused_beside_another(folder):
    (folder / "a.json").write_text(
        json.dumps({"tools": [{"workspace": {"current_folder": True, "path": "x"}}]})
    )
    assert "Give only one" in elsai_here("validate", "a.json", code=2).stderr


def test_validate_warns_of_a_folder_or_a_mount_that_is_missing_unless_it_may_be(folder):
    workspace = {"template": "starter", "mounts": ["tools"], "mounts_if_present": ["optional"]}
    (folder / "a.json").write_text(json.dumps({"tools": [{"workspace": workspace}]}))
    warned = elsai_here("validate", "a.json").stderr
    assert "starter is not a folder" in warned and "tools', which does not exist" in warned
    make(folder, {"starter/a": "", "tools/a": ""})
    assert elsai_here("validate", "a.json").stderr == ""


def test_commands_can_read_an_optional_mount_that_is_present(folder):
    workspace = {"mounts_if_present": ["absent", "tools"]}
    (make(folder, {"tools/a": "here"}) / "a.json").write_text(
        json.dumps({"tools": [{"workspace": workspace}]})
    )
    model = ScriptedModel([shell(f"cat {folder}/tools/a"), "Done."])
    agent = load_agent(folder / "a.json", model=model)
    agent("Go.")
    assert texts_of(agent.log) == ["here\n[Exit code 0]"]
