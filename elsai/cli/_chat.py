"""A conversation at the terminal."""

import sys
from contextlib import suppress

from elsai._text import brief
from elsai.cli._app import Exit, note
from elsai.cli._drive import Driver
from elsai.core.events import Phase
from elsai.core.messages import text_of
from elsai.errors import ConcurrencyError, ConfigError

_RECALLED = 6
_HELP = "Ctrl-C stops a turn; Ctrl-D or /exit leaves."


def converse(driver: Driver) -> Exit:
    with suppress(ImportError):
        import readline  # importing it gives input() line editing

        if sys.stdin.isatty():
            readline.parse_and_bind("set enable-bracketed-paste on")  # pasted lines are one message

    agent = driver.agent
    note(f"{'Continuing' if agent.messages else 'New'} log {agent.session_id}. {_HELP}")
    for message in [message for message in agent.messages if text_of(message)][-_RECALLED:]:
        note(f"{'> ' * (message['role'] == 'user')}{brief(text_of(message), 300)}")
    if agent.phase is not Phase.DONE:
        driver.finish(driver.resume({}))
    while agent.phase is Phase.DONE:
        try:
            prompt = input("> " if sys.stdin.isatty() else "").strip()
        except KeyboardInterrupt:
            note("")
            continue
        except EOFError:
            prompt = "/exit"
            note("")
        if prompt in ("/exit", "/quit"):
            if agent.messages:
                note(f"To pick this up again:\n  {driver.command('chat', as_option=True)}")
            return Exit.DONE
        try:
            if prompt == "/help":
                note(_HELP)
            elif prompt:
                driver.finish(driver.begin(prompt))
        except (ConcurrencyError, ConfigError) as error:
            note(f"Error: {error}")
    return Exit.PAUSED
