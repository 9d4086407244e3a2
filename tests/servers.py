"""PostgreSQL and Temporal, started on 127.0.0.1 for as long as a test or a soak needs them."""

import os
import shutil
import socket
import subprocess
import tempfile
from glob import glob
from pathlib import Path

from tests.support import ROOT, wait_until

PASSWORD = "dummy-hunter2"


def find(program):
    folders = [
        os.environ.get("PATH", ""),
        str(ROOT / ".venv-servers" / "bin"),
        *glob("/usr/lib/postgresql/*/bin"),
    ]
    return shutil.which(program, path=os.pathsep.join(folders))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Postgres:
    @staticmethod
    def missing():
        if not find("initdb"):
            return "There is no PostgreSQL. Install it, or install micromamba and run tools/test."
        return None

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="elsai-postgres-"))
        self.port = free_port()
        self.databases = 0
        self._user = "nobody" if os.getuid() == 0 else None  # the server refuses to run as root
        self._bin = Path(find("initdb")).resolve().parent
        (self.folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self.folder, self._user)
        self._run(
            "initdb",
            "--no-sync",
            "-U",
            "elsai",
            "-A",
            "scram-sha-256",
            "--pwfile",
            "password",
            "-E",
            "UTF8",
            "--locale=C",
        )
        self.start()
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self.folder)

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -c unix_socket_directories=''"
        self._run("pg_ctl", "start", "-w", "-l", "server.log", "-o", options)

    def crash(self):
        self._run("pg_ctl", "stop", "-w", "-m", "immediate")

    def url(self, name="postgres"):
        return f"postgresql://elsai:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def new_database(self):
        import psycopg

        self.databases += 1
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE test_{self.databases}")
        return self.url(f"test_{self.databases}")

    def _run(self, program, *arguments):
        command = [self._bin / program, *arguments, "-D", self.folder / "data"]
        done = subprocess.run(command, cwd=self.folder, user=self._user, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


class Temporal:
    @staticmethod
    def missing():
        if not find("temporal"):
            return "There is no Temporal. Install its CLI, or install micromamba and run tools/test."
        return None

    def __enter__(self):
        port = free_port()
        self.address = f"127.0.0.1:{port}"
        command = [
            find("temporal"),
            "server",
            "start-dev",
            "--ip",
            "127.0.0.1",
            "--port",
            str(port),
            "--headless",
        ]
        environment = os.environ | {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}
        self._process = subprocess.Popen(
            command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        ask = [
            find("temporal"),
            "operator",
            "namespace",
            "describe",
            "-n",
            "default",
            "--address",
            self.address,
        ]
        try:
            wait_until(lambda: subprocess.run(ask, capture_output=True, env=environment).returncode == 0)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
