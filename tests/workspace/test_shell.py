"""What a command gives the model, and that it leaves no process, in a sandbox or without one."""

import asyncio
import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from elsai._workspace.commands.shell import Shell
from elsai.errors import ConfigError
from tests.support import ROOT, wait_until
from tests.workspace.shells import DAEMONS, daemons_have_ended, require_bubblewrap, run, tree, view_of, write


@pytest.fixture(params=[True, False], ids=["bubblewrap", "unconfined"])
def sandbox(request):
    if request.param:
        require_bubblewrap()
    return request.param


@pytest.fixture
def shell(sandbox):
    return Shell(sandbox)


@pytest.mark.parametrize(
    ("command", "text"),
    [
        ("true", "[Exit code 0]"),
        ("echo one; echo two >&2; printf three; exit 3", "one\ntwo\nthree\n[Exit code 3]"),
        ("cat; [ -t 0 ] || [ -t 1 ] || echo 'no input, Zürich'", "no input, Zürich\n[Exit code 0]"),
        (r"printf 'a\377b\0c'", "a\ufffdb\ufffdc\n[Exit code 0]"),
        ("yes | head -1", "y\n[Exit code 0]"),
        ("kill -9 $$", "[Exit code 137]"),
        ("--version 2>/dev/null", "[Exit code 127]"),
    ],
)
def test_the_model_gets_the_output_and_the_exit_code(tmp_path, shell, command, text):
    assert run(tmp_path, command, shell) == text


def test_a_command_has_only_the_variables_that_it_is_given(tmp_path, sandbox, monkeypatch):
    monkeypatch.setenv("OF_THE_PROCESS", "secret")
    shell = Shell(sandbox, env={"GIVEN": "it's $HOME\n`and` more", "LANG": "C"})
    text = run(tmp_path, 'echo "$GIVEN|$LANG|$OF_THE_PROCESS|"', shell)
    assert text == "it's $HOME\n`and` more|C||\n[Exit code 0]"


def test_long_output_keeps_its_start_and_end_in_little_memory(tmp_path):
    tracemalloc.start()
    try:
        text = run(tmp_path, "echo first; yes | head -c 50000000; echo last", Shell(False))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert text.startswith("first\ny\n")
    assert text.endswith("y\nlast\n[Exit code 0]")
    assert "[49,970,011 of 50,000,011 bytes are left out here. To see them" in text
    assert len(text) < 31_000
    assert peak < 5_000_000


def test_output_that_just_fits_is_whole(tmp_path):
    text = run(tmp_path, "printf a; printf 'é%.0s' {1..14999}; printf z", Shell(False))
    assert text == f"a{'é' * 14999}z\n[Exit code 0]"


def test_no_process_outlives_its_command(tmp_path, shell):
    assert run(tmp_path, DAEMONS, shell) == "started\n[Exit code 0]"
    assert daemons_have_ended(tmp_path)


def test_a_timeout_keeps_the_output_and_ends_every_process(tmp_path, shell):
    text = run(tmp_path, f"{DAEMONS} trap '' TERM; sleep 100", shell, timeout=1.5)
    assert text == "started\n[Timed out after 1.5 s, and was stopped. timeout may be up to 600.]"
    assert daemons_have_ended(tmp_path)


def test_a_timeout_stops_a_command_that_never_stops_printing(tmp_path, shell):
    assert "[Timed out after 0.2 s" in run(tmp_path, "yes", shell, timeout=0.2)


def test_a_cancel_waits_until_every_process_has_ended_even_on_another_threads_loop(tmp_path, shell):
    async def cancel_again_and_again():
        task = asyncio.create_task(shell.run(view_of(tmp_path), f"{DAEMONS} sleep 100", None))
        await asyncio.to_thread(wait_until, (tmp_path / "started").exists)
        assert not daemons_have_ended(tmp_path)
        while task.cancel():
            await asyncio.sleep(0)
        return task.cancelled(), daemons_have_ended(tmp_path)

    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(asyncio.run, cancel_again_and_again()).result() == (True, True)


def test_killing_the_process_ends_the_command_and_leaves_no_mount_point(tmp_path, sandbox):
    program = """
import asyncio, sys
from pathlib import Path
from elsai._workspace.commands.shell import Shell
from elsai._workspace.view import View
top = Path(sys.argv[1])
mounted = {"web/modules": top / "original/web/modules"}
view = View(root=top / "copy", shown_as="/workspace", is_hidden=lambda path: False, mounted=mounted)
asyncio.run(Shell(sys.argv[2] == "True").run(view, sys.argv[3], None))
"""
    write(tmp_path, {"original/web/modules/a.js": "", "copy/a": ""})
    root = tmp_path / "copy"
    arguments = [sys.executable, "-c", program, tmp_path, str(sandbox), f"{DAEMONS} sleep 100"]
    with subprocess.Popen(arguments, cwd=ROOT) as process:
        try:
            wait_until((root / "started").exists)
            assert not daemons_have_ended(root)
        finally:
            process.kill()
    wait_until(lambda: daemons_have_ended(root) and not (root / "web").exists())


def test_a_sandbox_of_ones_own_is_told_what_to_protect(tmp_path):
    class Recording:
        def argv(self, command):
            self.command = command
            return ["sh", "-c", 'cat "/dev/fd/$0"; echo "[$HOME]"; ls', b"from a file\n"]

    write(tmp_path, {"root/a/b/.env": "", "root/a/big": "", "root/store/x": "", "data/x": "", "lib/x": ""})
    sandbox = Recording()
    shell = Shell(sandbox, network=True, mounts=[tmp_path / "data"], env={"A": "b"})
    before = tree(tmp_path)
    text = run(tmp_path / "root", "make", shell, read_only={"a/big"}, mounted={"lib": tmp_path / "lib"})
    assert text == "from a file\n[]\na\nlib\nstore\n[Exit code 0]"
    command = sandbox.command
    assert (command.text, command.root, command.shown_as) == ("make", tmp_path / "root", "/workspace")
    assert command.mounts == {str(tmp_path / "data"): tmp_path / "data", "/workspace/lib": tmp_path / "lib"}
    assert (command.read_only, command.hidden) == (["a/big"], ["a/b/.env", "store/"])
    assert (command.pinned, command.network, command.env["A"]) == (["a", "a/b"], True, "b")
    assert tree(tmp_path) == before


@pytest.mark.parametrize(
    ("argv", "message"), [(["no-such-sandbox"], "needs the program 'no-such-sandbox'"), ("ls", "a list")]
)
def test_a_sandbox_that_cannot_be_run_is_an_error(tmp_path, argv, message):
    class Broken:
        def argv(self, command):
            return argv

    with pytest.raises(ConfigError, match=message):
        run(tmp_path, "true", Shell(Broken()))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sandbox": "docker"}, "sandbox must be True, False, or an object"),
        ({"sandbox": None}, "sandbox must be"),
        ({"network": "no"}, "network must be True or False"),
        ({"mounts": "/opt"}, "mounts must be a list"),
        ({"mounts": [""]}, "mounts must be a list"),
        ({"mounts": ["/"]}, "mounts cannot have '/'"),
        ({"mounts": ["/proc/1"]}, "mounts cannot have '/proc/1'"),
        ({"env": ["A=secret"]}, "env must be a mapping"),
        ({"env": {"A=secret": ""}}, "unlike 'A'"),
        ({"env": {"PORT": 80}}, "must be text, not int"),
        ({"env": {"A": "secret\0"}}, "NUL"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(ConfigError, match=message) as caught:
        Shell(**{"sandbox": True} | options)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("command", "timeout", "message"),
    [
        (" ", None, "not empty"),
        ("touch ran\0", None, "NUL"),
        pytest.param("touch ran #" + "é" * 50_000, None, "over 100,000 bytes", id="long"),
        *(("touch ran", timeout, "at most 600") for timeout in (0, -1, 601, float("nan"), True, "5")),
    ],
)
def test_a_bad_call_is_refused(tmp_path, command, timeout, message):
    with pytest.raises(ValueError, match=message):
        run(tmp_path, command, Shell(False), timeout)
    assert tree(tmp_path) == {}


def test_a_missing_mount_is_named(tmp_path):
    with pytest.raises(ConfigError, match="absent', which does not exist"):
        Shell(True, mounts=[tmp_path / "absent"]).require_usable()


def test_without_bubblewrap_nothing_runs_and_the_cures_are_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ConfigError, match=r"apt install bubblewrap.*shell=False.*sandbox=False"):
        run(tmp_path, "echo > ran", Shell(True))
    assert tree(tmp_path) == {}


def test_a_bubblewrap_that_cannot_start_is_quoted_with_the_cures(tmp_path, monkeypatch):
    require_bubblewrap()
    write(tmp_path, {"bwrap": "#!/bin/sh\necho 'bwrap: no namespaces' >&2; exit 1"})
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with pytest.raises(ConfigError, match=r"no namespaces\n.*AppArmor.*Docker.*shell=False"):
        Shell(True).require_usable()


def test_the_model_is_told_whether_there_is_a_network():
    assert Shell(True).spec.description.endswith("There is no network.")
    assert Shell(True, network=True).spec.description.endswith("The network can be used.")
    assert "network" not in Shell(False).spec.description
