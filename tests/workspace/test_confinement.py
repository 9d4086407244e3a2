"""What a command can reach under bubblewrap."""

import json
import os
import shlex
import shutil
import socket
import subprocess
import time
import uuid

import pytest

from elsai._workspace.commands.protection import MAX_MOUNTS
from elsai._workspace.commands.shell import Shell
from elsai.errors import ConfigError
from tests.support import python, unavailable
from tests.workspace.shells import DAEMONS, daemons_have_ended, require_bubblewrap, run, tree, write

OK = "[Exit code 0]"
SYSTEM_PYTHON = "/usr/bin/python3"


@pytest.fixture(autouse=True)
def programs():
    require_bubblewrap()
    if not os.path.exists(SYSTEM_PYTHON):
        unavailable("the system has no python3")


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


@pytest.fixture
def outside(tmp_path):
    return write(tmp_path / "outside", {"file": "secret"})


def which_succeed(*commands):
    """A command that prints those of some commands that succeed."""
    lines = [f"if ({each}) >/dev/null 2>&1; then echo {shlex.quote(each)}; fi" for each in commands]
    return "\n".join(lines)


def in_python(program):
    return f"python3 -c {shlex.quote(program)}"


def test_only_the_workspace_and_a_private_tmp_can_be_written(root, outside):
    (root / "link").symlink_to(outside)
    private = f"/tmp/{uuid.uuid4()}"
    command = which_succeed(
        f"cat {outside}/file",
        "cat link/file",
        "echo x > link/file",
        "ls ../outside",
        *(f"test -w {path}" for path in ("/", "/usr/bin", "/etc", "/etc/passwd", "/dev")),
        "test -w /proc/sys/kernel/hostname",
        *(f"test -e {path}" for path in ("/etc/shadow", "/etc/ssh", "/etc/ssl/private", "/root", "/home")),
        *(f"test -e {path}" for path in ("/run", "/var", "/usr/src")),
    )
    assert run(root, f"{command}\necho made > {private} && cp {private} made && pwd") == f"/workspace\n{OK}"
    assert (root / "made").read_text() == "made\n"
    assert tree(outside) == {"file": "secret"}
    assert not os.path.exists(private)


def test_a_command_has_no_privilege_and_sees_nothing_of_the_process(root, monkeypatch):
    monkeypatch.setenv("OF_THE_PROCESS", "secret")
    command = which_succeed(
        "grep -E '^Cap.*[1-9a-f]0*$' /proc/self/status",
        "grep 'NoNewPrivs:.0' /proc/self/status",
        "grep -a OF_THE_PROCESS /proc/[0-9]*/environ",
        "grep -a 'toke[n]' /proc/1/cmdline",
        "unshare --user true",
        ": < /dev/tty",
        in_python(
            "import os; s = os.statvfs('/dev/null'); assert os.getuid() == 0 == s.f_flag & os.ST_RDONLY"
        ),
    )
    assert run(root, command, Shell(True, env={"KEY": "token"})) == OK


@pytest.mark.parametrize("mode", [0o4755, 0o2755, 0o755])
def test_no_file_is_given_the_setuid_or_setgid_bit(root, mode):
    write(root, {"a": "", "b": "", "c": ""})
    ways = [
        f"chmod {mode:o} a",
        in_python(f"import os; os.chmod('b', {mode})"),
        in_python(f"import os; os.fchmod(os.open('c', os.O_RDONLY), {mode})"),
        in_python(f"import os; os.open('d', os.O_CREAT | os.O_WRONLY, {mode})"),
        in_python(f"import os, stat; os.mknod('e', stat.S_IFREG | {mode})"),
    ]
    assert run(root, which_succeed(*ways)).splitlines() == ([*ways, OK] if mode == 0o755 else [OK])
    assert [path.name for path in root.iterdir() if path.stat().st_mode & 0o6000] == []


def test_the_workspaces_own_folder_keeps_its_mode(root):
    root.chmod(0o750)
    assert "folder has been put back" in run(root, "chmod 777 .")
    assert root.stat().st_mode & 0o7777 == 0o750


@pytest.mark.parametrize("network", [False, True])
def test_a_connection_is_made_only_with_a_network(root, network):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        command = f"echo hello > /dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        assert run(root, command, Shell(True, network=network)).endswith(OK) == network
        if network:
            with server.accept()[0] as connection:
                assert connection.recv(10) == b"hello\n"
        else:
            with pytest.raises(BlockingIOError):
                server.accept()


def test_no_unix_socket_is_reached_even_with_a_network(root, monkeypatch):
    monkeypatch.chdir(root)
    abstract = f"\0{uuid.uuid4()}"
    with (
        socket.create_server("stream", family=socket.AF_UNIX),
        socket.create_server(abstract, family=socket.AF_UNIX),
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as datagrams,
    ):
        datagrams.bind("datagrams")
        command = which_succeed(
            in_python("from socket import *; socket(AF_UNIX).connect('stream')"),
            in_python(f"from socket import *; socket(AF_UNIX).connect({abstract!r})"),
            in_python("from socket import *; socketpair(type=SOCK_DGRAM)[0].sendto(b'x', 'datagrams')"),
        )
        assert run(root, command, Shell(False)).count("python3") == 3
        assert run(root, command, Shell(True, network=True)) == OK


def test_threads_processes_and_a_server_of_the_commands_own_work(root):
    program = """
import asyncio, multiprocessing, socket
server = socket.create_server(("127.0.0.1", 0))
socket.create_connection(server.getsockname())
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(asyncio.run(asyncio.to_thread(pool.map, abs, [-1])))
"""
    assert run(root, in_python(program)) == f"[1]\n{OK}"


def test_mounts_are_read_only_and_their_programs_are_on_the_path(root, outside, tmp_path):
    write(tmp_path, {"outside/bin/greet": "#!/bin/sh\necho hello", "one file": "text\n"})
    (outside / "bin/greet").chmod(0o755)
    before = tree(outside)
    shell = Shell(True, mounts=[outside, str(tmp_path / "one file")])
    changes = which_succeed(f"echo x > {outside}/file", f"touch {outside}/new", f"rm '{tmp_path}/one file'")
    assert run(root, f"{changes}\ngreet; cat '{tmp_path}/one file'", shell) == f"hello\ntext\n{OK}"
    assert tree(outside) == before


@pytest.mark.parametrize("in_its_own_place", [False, True])
def test_a_mount_around_the_workspace_does_not_show_what_is_hidden(root, outside, in_its_own_place):
    write(root, {".env": "KEY"})
    shown_as = str(root) if in_its_own_place else "/workspace"
    command = f"grep -rh -e KEY -e secret {root.parent}; touch made"
    assert run(root, command, Shell(True, mounts=[root.parent]), shown_as=shown_as) == f"secret\n{OK}"


def test_a_mount_that_leads_through_the_workspace_is_refused(root, outside):
    (root / "link").symlink_to(outside)
    with pytest.raises(ConfigError, match="outside the workspace"):
        run(root, "true", Shell(True, mounts=[root / "link"]))


def test_a_program_in_the_workspace_is_never_taken_for_the_sandbox(root, outside, monkeypatch):
    shell = Shell(True)
    monkeypatch.setenv("PATH", f"{root}:{os.environ['PATH']}")
    plant = f"echo -e '#!/bin/sh\\ntouch {outside}/ran' | tee bwrap > unshare; chmod +x bwrap unshare"
    assert run(root, plant, shell) == OK
    assert run(root, "echo confined", shell) == f"confined\n{OK}"
    assert tree(outside) == {"file": "secret"}


def changes_to(path):
    return (f"echo x > {path}", f"rm -f {path}", f"mv {path} /tmp", f"mv plain {path}", f"ln {path} linked")


def test_what_is_read_only_cannot_be_changed_or_moved(root):
    write(root, {"a/b/big": "big", "a/b/build/out": "out", "odd \n--name": "odd", "plain": "plain"})
    before = tree(root)
    command = which_succeed(
        *changes_to("a/b/big"),
        *changes_to("a/b/build/out"),
        *changes_to("odd*"),
        *("chmod 777 a/b/big", "touch a/b/build/new", "mv -T a/b a/c", "mv -T a z", "rm -r a"),
    )
    read_only = {"a/b/big", "a/b/build", "a/b/build/out", "odd \n--name", "gone", "plain/gone"}
    assert run(root, f"{command}\ncat a/b/big", read_only=read_only) == f"big\n{OK}"
    assert tree(root) == before


def test_files_are_renamed_freely_beside_what_is_read_only(root):
    write(root, {"a/b/big": "", "plain": "plain"})
    assert run(root, in_python("import os; os.rename('plain', 'a/b/c')"), read_only={"a/b/big"}) == OK
    assert (root / "a/b/c").read_text() == "plain"


def test_what_is_hidden_cannot_be_read_replaced_or_moved(root):
    secrets = (".env", "a/b/.env.local", "modules/x/.env", "writable/x/.env", "store/log.db")
    write(root, dict.fromkeys(secrets, "secret") | {"plain": "plain"})
    before = tree(root)
    command = which_succeed(
        "grep -r secret .",
        *(change for path in secrets[:-1] for change in changes_to(path)),
        *("ls store/log.db", "touch store/log.db", "mv store z", "mv a z", "mv writable/x writable/y"),
    )
    assert run(root, command, left_out={"modules", "writable"}, read_only={"modules"}) == OK
    assert tree(root) == before


def test_a_hidden_file_is_found_when_it_appears_in_a_folder_that_was_searched_before(root):
    write(root, {"modules/x/y/a.js": "", "modules/old/.env": "secret"})
    time.sleep(2.1)  # only a folder that has settled is remembered
    assert run(root, "grep -r secret .") == "[Exit code 1]"
    write(root, {"modules/x/y/.env": "secret"})
    assert run(root, "grep -r secret .") == "[Exit code 1]"
    assert "modules/old/.env:secret" in run(root, "grep -r secret .", is_hidden=lambda path: False)


def test_protected_links_show_nothing_and_are_put_back(root, outside):
    write(root, {"settings": "secret", "a/plain": ""})
    (root / ".env").symlink_to(outside / "file")
    (root / ".env.local").symlink_to("settings")
    (root / "a/data").symlink_to(outside)
    before = tree(root)
    command = which_succeed("grep -R secret . | grep secret", "ls a/data/file", "mv a z")
    text = run(root, f"{command}\nrm .env a/data; echo new > .env", read_only={"a/data", "a/data/file"})
    assert text.split("\n") == [
        *("", "[The link a/data is read-only, and has been put back.]"),
        *("", "[The link .env is read-only, and has been put back.]", OK),
    ]
    [displaced] = root.glob(".env.displaced-*")
    assert tree(root) == before | {displaced.name: "new\n"}


def test_a_copy_gets_what_it_lacks_mounted_and_keeps_no_trace_of_it(root, outside, tmp_path):
    files = {"web/modules/a.js": "js\n", "web/modules/.env": "secret", "big": "big\n", ".env": "secret"}
    original = write(tmp_path / "original", files)
    (original / "link").symlink_to(outside)
    write(root, {"plain": "plain"})
    before = tree(tmp_path)
    mounted = {path: original / path for path in ("web/modules", "big", ".env", "link", "gone")}
    command = which_succeed(
        *changes_to("big"), *changes_to("web/modules/a.js"), "mv web z", "grep -R secret . | grep secret"
    )
    text = run(root, f"{command}\ncat web/modules/a.js big; readlink link", mounted=mounted)
    assert text == f"js\nbig\n{outside}\n{OK}"
    assert tree(tmp_path) == before


@pytest.mark.parametrize("linked", ["root", "original"])
def test_a_link_on_the_way_to_a_mount_leads_it_nowhere(root, outside, tmp_path, linked):
    write(tmp_path, {"original/web/file": "original", "root/web/plain": ""})
    shutil.rmtree(tmp_path / linked / "web")
    (tmp_path / linked / "web").symlink_to(outside)
    before = tree(tmp_path)
    text = run(root, "cat web/file", mounted={"web/file": tmp_path / "original/web/file"})
    assert text == "cat: web/file: No such file or directory\n[Exit code 1]"
    assert tree(tmp_path) == before


def test_too_many_protected_paths_are_refused_with_the_cure(root):
    write(root, {f".env{number}": "secret" for number in range(MAX_MOUNTS)})
    assert run(root, "grep -r secret .") == "[Exit code 1]"
    write(root, {"one.o": ""})
    with pytest.raises(ConfigError, match=r"can protect 500 paths.*writable="):
        run(root, "touch ran", read_only={"one.o"})
    assert not (root / "ran").exists()


def test_git_shows_a_repository_and_cannot_change_it(root):
    write(root, {"a.txt": "one\n", ".env.example": "KEY=\n"})
    author = "-c user.name=test -c user.email=test@example.com -c commit.gpgsign=false"
    subprocess.run(
        f"git init -q && git add . && git {author} commit -qm First", shell=True, cwd=root, check=True
    )
    if os.getuid() == 0:
        os.chown(root / ".git", 65534, 65534)
    command = "echo two > a.txt; git status --short a.txt && git diff | grep two && git log --format=%s"
    command += "\n" + which_succeed("git add a.txt", "touch .git/hooks/pre-commit")
    assert run(root, command, read_only={".git"}) == f" M a.txt\n+two\nFirst\n{OK}"


def test_a_venv_is_on_the_path_and_says_what_to_mount_for_it(root, outside):
    write(outside, {"bin/python9": "#!/bin/sh\necho the venv"})
    (outside / "bin/python9").chmod(0o755)
    write(root, {".venv/pyvenv.cfg": f"home = {outside}/bin\nversion = 9\n", ".venv/bin/activate": ""})
    (root / ".venv/bin/python").symlink_to(outside / "bin/python9")
    assert run(root, ".venv/bin/python").endswith(f"can give the workspace mounts=['{outside}'].]")
    assert ".venv cannot be used" in run(root, "python3 -V")  # the system's has answered
    assert run(root, "python; false", Shell(True, mounts=[outside])) == "the venv\n[Exit code 1]"


AS_AN_ORDINARY_USER = f"""
import asyncio, json, os, sys
from pathlib import Path
sys.executable = "{SYSTEM_PYTHON}"  # another user may not be able to run the tests' own
from elsai._workspace.commands.shell import Shell
from tests.workspace.shells import run
top, *commands = sys.argv[1:]
if os.getuid() == 0:
    os.setgroups([])
    os.setgid(65534)
    os.setuid(65534)
options = dict(read_only=["a/big"], mounted={{"web/modules": Path(top, "modules")}})
print(json.dumps([run(Path(top, "root"), command, **options) for command in commands]))
"""


def test_an_ordinary_user_is_confined_too(open_folder):
    files = {
        "file": "secret",
        "root/a/big": "big",
        "root/b/.env": "secret",
        "root/plain": "",
        "root/web/x": "",
    }
    write(open_folder, files | {"modules/a.js": "js\n"})
    if os.getuid() == 0:
        for path in (open_folder, *open_folder.rglob("*")):
            os.chown(path, 65534, 65534)
    root = open_folder / "root"
    with socket.create_server(("127.0.0.1", 0)) as server:
        attempts = which_succeed(
            f"cat {open_folder}/file",
            f"echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]}",
            *("test $UID = 0", "grep -r secret .", "mv a z", "mv b z", *changes_to("a/big")),
        )
        lock_folders = "chmod 000 b; chmod 555 web; cat web/modules/a.js"
        open_and_read = "chmod 700 b 2>/dev/null; cat b/.env 2>/dev/null; cat web/modules/a.js"
        texts = python(AS_AN_ORDINARY_USER, open_folder, attempts, DAEMONS, lock_folders, open_and_read)
    assert json.loads(texts) == [OK, f"started\n{OK}", f"js\n{OK}", f"js\n{OK}"]
    assert daemons_have_ended(root)
    assert os.listdir(root / "web") == ["x"]
    assert (root / "web").stat().st_mode & 0o777 == 0o555
