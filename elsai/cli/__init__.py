"""The `elsai` command. Commands import what they need as they run, so that `--help` is instant."""

import io
import sys
from importlib import import_module
from typing import Any


def load_app() -> Any:
    """Give the Typer app, with every command registered."""
    for group in ("run", "conversation", "debug", "store", "eval", "improving", "server", "worker"):
        import_module(f"elsai.cli._{group}_commands")
    return import_module("elsai.cli._app").app


def main() -> None:
    """Run the command line."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    load_app()(prog_name="elsai")
