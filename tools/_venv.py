"""A virtual environment for one of these scripts."""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

if sys.version_info < (3, 11):  # noqa: UP036 (this runs on whatever Python the user has)
    sys.exit(f"elsai needs Python 3.11 or later, and this is {sys.version.split()[0]}.")


def prepare(name: str, *requirements: str) -> Path:
    """The folder of its programs. It is installed again only when what it should hold has changed."""
    home = ROOT / name
    programs, stamp = home / ("Scripts" if os.name == "nt" else "bin"), home / "installed"
    inputs = [(ROOT / file).read_bytes() for file in ("pyproject.toml", "tools/requirements.txt")]
    wanted = hashlib.sha256(repr([requirements, sys.version, ROOT, inputs]).encode()).hexdigest()
    if not (stamp.exists() and stamp.read_text() == wanted):
        print(f"Installing into {name} ...", file=sys.stderr)
        venv.create(home, with_pip=True, clear=True)
        run(
            programs / "python",
            "-m",
            "pip",
            "install",
            "--quiet",
            "--disable-pip-version-check",
            *requirements,
        )
        stamp.write_text(wanted)
    return programs


def run(*command: object) -> None:
    """In the project's folder. If it fails, so does this script."""
    try:
        code = subprocess.run([str(part) for part in command], cwd=ROOT).returncode
    except KeyboardInterrupt:
        code = 130
    if code:
        sys.exit(code)
