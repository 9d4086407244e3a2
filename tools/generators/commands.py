"""The reference of the command line, from what `--help` says."""

import inspect
from collections.abc import Iterator
from typing import Any

import typer

from elsai.cli import load_app
from tools.generators.machine import NOTICE

_OPENING = """# Commands

These are all the commands, as `elsai COMMAND --help` has them. [What they share](cli.md) has its own page.
"""


def reference() -> str:
    group: Any = typer.main.get_command(load_app())
    sections = [part for name, command in group.commands.items() for part in _command(name, command)]
    return "\n".join([NOTICE + _OPENING, *sections])


def _command(name: str, command: Any) -> Iterator[str]:
    yield f"## elsai {name}\n\n{inspect.cleandoc(command.help)}\n"
    shown = [each for each in command.params if not getattr(each, "hidden", False)]
    rows = [f"| `{_spelling(each)}` | {_cell(each.help or '')} |" for each in shown]
    if rows:
        yield "\n".join(["| Argument | |", "|---|---|", *rows, ""])


def _spelling(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return parameter.name.upper()
    flags = ", ".join([*parameter.opts, *parameter.secondary_opts])
    return flags if parameter.is_flag else _cell(f"{flags} {parameter.metavar or parameter.name.upper()}")


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", r"\|")
