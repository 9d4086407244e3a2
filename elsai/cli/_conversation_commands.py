"""Commands for what people do in a conversation: go back, rate an answer, and find what awaits theirs."""

from typing import TYPE_CHECKING, Annotated

import typer

from elsai.cli._app import AsJson, Limit, StoredLogName, Where, command, emit, note, say
from elsai.cli._filters import with_filters
from elsai.errors import ConfigError

if TYPE_CHECKING:
    from elsai.stores._query.filter import LogFilter


@command()
def rewind(
    log: StoredLogName,
    before: Annotated[
        int | None, typer.Option(metavar="N", help="The first invocation to go. [default: the last prompt's]")
    ] = None,
    files: Annotated[bool, typer.Option(help="Take a workspace's files back too.")] = True,
    store: Where = None,
    as_json: AsJson = False,
) -> None:
    """Take a conversation back to before an invocation. Only its files and notes go back with it."""
    from elsai.agent._agent import Agent
    from elsai.agent.conversation_manager import NullConversationManager
    from elsai.cli._find import session_in, store_at
    from elsai.cli._undoing import go_back

    logs = store_at(store)
    session_id = session_in(logs, log, to_change=True)
    agent = Agent(store=logs, session_id=session_id, conversation_manager=NullConversationManager())
    rewound = go_back(agent, before, files=files)
    if as_json:
        emit({"session_id": session_id, "before": rewound.before, "not_undone": rewound.not_undone})
        return
    say(f"Log {session_id} is back to before invocation {rewound.before}.")
    rewound.report()


@command(takes_numbers=True)
def feedback(
    log: StoredLogName,
    score: Annotated[str, typer.Argument(help="From 0 to 1, or 'none' to take a score back.")],
    comment: Annotated[str | None, typer.Option(metavar="TEXT", help="Why.")] = None,
    invocation: Annotated[
        int | None, typer.Option("--invocation", "-i", metavar="N", help="[default: the last that stands]")
    ] = None,
    name: Annotated[str, typer.Option(help="Whose score it is, or what for. The latest counts.")] = "user",
    store: Where = None,
    as_json: AsJson = False,
) -> None:
    """Score an invocation."""
    from elsai import runtime
    from elsai.cli._find import session_in, store_at
    from elsai.core.data.rewound_spans import last_that_stands
    from elsai.replay._describe import feedback_text
    from elsai.runtime.sending import Feedback

    value = _score_of(score)
    logs = store_at(store)
    session = runtime.Session(logs, session_in(logs, log, to_change=True))
    about = invocation
    if about is None:  # it is settled here, so that the command can say which it was
        state = session.state()
        about = last_that_stands(state.discarded, state.invocation) or None
    session.log.remark(lambda sender: sender.feedback(Feedback(value, comment, about, name)))
    assert about is not None, "feedback on a log with no invocation is refused"
    if as_json:
        emit({"session_id": session.session_id, "invocation": about, "name": name, "score": value})
    else:
        say(f"In log {session.session_id}, {feedback_text(about, name, value, None)}.")


def _score_of(text: str) -> float | None:
    try:
        return None if text.lower() == "none" else float(text)
    except ValueError:
        raise ConfigError(f"A score is a number from 0 to 1, or 'none', not {text!r:.60}.") from None


@command()
@with_filters
def inbox(
    wanted: "LogFilter",
    limit: Limit = None,
    store: Where = None,
    as_json: AsJson = False,
) -> None:
    """List the questions that wait for a person, from the log that has waited longest."""
    from itertools import islice

    from elsai.cli._find import store_at
    from elsai.cli._inbox import open_questions

    opened = store_at(store)
    questions = list(islice(open_questions(opened, wanted), limit))
    if as_json:
        emit([each.data() for each in questions])
    elif questions:
        now = opened.now()
        say("\n\n".join(each.text(now) for each in questions))
        note("\nGive those commands the same store. To refuse, use --deny.")
    else:
        note(f"No question {'waits' if wanted.is_for_everything else 'that matches waits'} in {opened}.")
