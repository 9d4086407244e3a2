"""The `elsai` command. Commands import what they need as they run, so that `--help` is instant."""

import io
import sys

__all__ = ["main"]


def main() -> None:
    from elsai.cli import _debug, _logs, _running  # noqa: F401 (each adds its commands)
    from elsai.cli._app import app

    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    app(prog_name="elsai")
