"""A conversation at the terminal."""

import sys
from contextlib import suppress
from typing import Any

from elsai._util.text import brief
from elsai.agent import Agent
from elsai.cli._app import Exit, note
from elsai.cli._terminal import TerminalAgent
from elsai.cli._undoing import go_back, show_agents_changes
from elsai.core.data.messages import text_of
from elsai.core.data.model import ANSWERED
from elsai.core.events import BeforeInvocationEvent, Phase
from elsai.core.result import AgentResult
from elsai.errors import ConcurrencyError, ConfigError, LogFormatError

_RECALLED_MESSAGES = 6
_HELP = "Type during a turn to steer it. Ctrl-C stops a turn; Ctrl-D or /exit leaves; /help says more."
_COMMANDS = """\
/undo             takes back the last prompt and all that followed, with the changes to files
/undo --no-files  does so, and leaves the files as they are
/diff             shows what the agent has changed in its files
/exit             leaves"""


def converse(terminal: TerminalAgent) -> Exit:
    """Read prompts and run them, until the person leaves or the log is left paused."""
    _enable_line_editing()
    agent = terminal.agent
    note(f"{'Continuing' if agent.messages else 'New'} log {agent.session_id}. {_HELP}")
    _recall(agent.messages)
    if agent.phase is not Phase.DONE:
        _finish_turn(terminal, terminal.resume({}))

    while agent.phase is Phase.DONE:
        prompt = terminal.typing.held.popleft() if terminal.typing.held else _read_line()
        if prompt in ("/exit", "/quit"):
            if agent.messages:
                note(f"To pick this up again:\n  {terminal.command_line('chat', as_option=True)}")
            return Exit.DONE
        try:
            if prompt == "/help":
                note(_COMMANDS)
            elif prompt == "/diff":
                show_agents_changes(agent)
            elif prompt in ("/undo", "/undo --no-files"):
                _undo(agent, files=prompt == "/undo")
            elif prompt.startswith(("/undo ", "/diff ")):
                note(f"That was not sent. The commands are:\n{_COMMANDS}")
            elif prompt:
                _finish_turn(terminal, terminal.begin(prompt))
        except (ConcurrencyError, ConfigError, LogFormatError) as error:
            note(f"Error: {error}")
    return Exit.PAUSED


def _undo(agent: Agent[Any], *, files: bool) -> None:
    rewound = go_back(agent, None, files=files)
    openings = (event for event in agent.log if isinstance(event, BeforeInvocationEvent))
    opening = next(each for each in openings if each.invocation == rewound.before)
    note(f"Taken back: {brief(' '.join(map(text_of, opening.messages[-1:])), 200)}")
    rewound.report()


def _finish_turn(terminal: TerminalAgent, result: AgentResult[Any]) -> None:
    """Report a turn, and have the agent answer what was sent just too late for it."""
    terminal.finish(result)
    while result.stop_reason in ANSWERED and terminal.agent.queued:
        result = terminal.begin(None)
        terminal.finish(result)
    if terminal.agent.queued:
        note("(What you typed meanwhile is kept, and goes ahead of your next prompt.)")


def _enable_line_editing() -> None:
    with suppress(ImportError):
        import readline  # importing it is what gives input() line editing

        if sys.stdin.isatty():
            readline.parse_and_bind("set enable-bracketed-paste on")  # pasted lines are one message


def _recall(messages: list[dict[str, Any]]) -> None:
    """Show the last things that were said."""
    spoken = [message for message in messages if text_of(message)]
    for message in spoken[-_RECALLED_MESSAGES:]:
        marker = "> " if message["role"] == "user" else ""
        note(marker + brief(text_of(message), 300))


def _read_line() -> str:
    """Read a prompt. Ctrl-C gives an empty one, and Ctrl-D "/exit"."""
    try:
        return input("> " if sys.stdin.isatty() else "").strip()
    except KeyboardInterrupt:
        note("")
        return ""
    except EOFError:
        note("")
        return "/exit"
