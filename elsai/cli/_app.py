"""What every command shares: its common options, and how errors become exit codes."""

import functools
import json
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, redirect_stdout
from enum import IntEnum
from typing import Annotated, Any

import typer

from elsai._util.text import printable
from elsai.errors import ConfigError, ElsaiError, LogFormatError, UnfinishedError

DEFAULT_STORE = ".elsai/log.db"

_BAD_INPUT = (ConfigError, LogFormatError, UnfinishedError, FileNotFoundError, IsADirectoryError)

app = typer.Typer(
    help="Run LLM agents, and inspect, replay and verify their logs.",
    epilog="Exit codes: 0 done, 1 failed or diverged, 2 bad input, 3 waiting, 4 limit, 130 cancelled.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

File = Annotated[str, typer.Argument(help="An agent file, or a Python agent as file.py:name or module:name.")]
LogName = Annotated[str, typer.Argument(help="A session id, a unique prefix, 'last', or an exported file.")]
StoredLogName = Annotated[str, typer.Argument(help="A session id, a unique prefix, or 'last'.")]
Where = Annotated[
    str | None,
    typer.Option(
        "--store",
        envvar="ELSAI_STORE",
        help=f"A SQLite file or postgresql:// URL. [default: {DEFAULT_STORE}]",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Limit = Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the first N.")]
Session = Annotated[
    str | None, typer.Option("--session", help="The session id to begin or go on with, or 'last'.")
]
NewSession = Annotated[str | None, typer.Option("--session", help="The session id of the new log.")]
ModelName = Annotated[str | None, typer.Option("--model", help="Use this model, such as openai:ID or local.")]
Approve = Annotated[list[str] | None, typer.Option(metavar="ID", help="Let this call run.")]
Always = Annotated[
    str | None,
    typer.Option(metavar="input|tool", help="Let --approve hold for the session, for that input or any."),
]
Deny = Annotated[list[str] | None, typer.Option(metavar="ID", help="Refuse this call.")]
Answers = Annotated[
    list[str] | None,
    typer.Option("--answer", metavar="ID=VALUE", help="Answer with a value, as text or JSON."),
]
Reason = Annotated[str, typer.Option(help="What the model is told about a denial.")]
Retry = Annotated[
    bool, typer.Option("--retry", help="Go on from a run that failed, was cancelled or hit a limit.")
]
RetryLimits = Annotated[
    list[str] | None,
    typer.Option("--limit", metavar="NAME=VALUE", help="A limit for the retry, or NAME=none."),
]
Labels = Annotated[
    list[str] | None,
    typer.Option("--label", metavar="KEY=VALUE", help="A label for the log, which never changes."),
]
IdempotencyKey = Annotated[
    str | None, typer.Option(metavar="KEY", help="It counts once in the log, so it is safe to send again.")
]
Stays = Annotated[
    bool, typer.Option("--wait", help="Stay while the run sleeps, and go on when it is due. Ctrl-C leaves.")
]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Do not show the steps.")]


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        say(f"elsai {version('elsai')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    pass


class Exit(IntEnum):
    """The exit codes."""

    DONE = 0
    FAILED = 1
    BAD_INPUT = 2
    PAUSED = 3
    LIMIT = 4
    CANCELLED = 130


def command(
    name: str | None = None, *, takes_numbers: bool = False
) -> Callable[[Callable[..., Exit | None]], Callable[..., None]]:
    """Register a function as a command. What it returns, or the error that it raises, is the exit code.

    If it `takes_numbers`, what is none of its options is an argument, such as -1.
    """

    def register(function: Callable[..., Exit | None]) -> Callable[..., None]:
        @functools.wraps(function)
        def run(**options: Any) -> None:
            try:
                code = function(**options) or Exit.DONE
                sys.stdout.flush()
            except KeyboardInterrupt:
                code = Exit.CANCELLED
            except BrokenPipeError:
                raise
            except (ElsaiError, OSError) as error:
                code = _report_error(error, as_json=options.get("as_json", False))
            raise typer.Exit(code)

        return app.command(name, context_settings={"ignore_unknown_options": takes_numbers})(run)

    return register


def _report_error(error: Exception, *, as_json: bool) -> Exit:
    if as_json:
        emit({"error": error_data(error)})
    if isinstance(error, OSError) and error.filename:
        note(f"Error: {error.filename}: {error.strerror}.")
    else:
        note(f"Error: {error}")
    return Exit.BAD_INPUT if isinstance(error, _BAD_INPUT) else Exit.FAILED


def error_data(error: Exception) -> dict[str, str]:
    """Give an error as `--json` shows it."""
    return {"type": type(error).__name__, "message": str(error)}


def prints_to_stderr() -> AbstractContextManager[object]:
    """While an agent's own code runs, send what it prints to standard error, and not into the answer."""
    return redirect_stdout(sys.stderr)


def say(text: str) -> None:
    """Write a line of the answer, on standard output."""
    sys.stdout.write(printable(text) + "\n")


def note(text: str) -> None:
    """Write a line for the person, on standard error."""
    sys.stdout.flush()
    sys.stderr.write(printable(text) + "\n")


def emit(document: object) -> None:
    """Write the answer as one JSON document."""
    sys.stdout.write(json.dumps(document, indent=2 if sys.stdout.isatty() else None) + "\n")
