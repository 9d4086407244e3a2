"""Commands that run an agent."""

from typing import Annotated

import typer

from elsai.cli._app import (
    Always,
    Answers,
    Approve,
    AsJson,
    Deny,
    Exit,
    File,
    IdempotencyKey,
    Labels,
    ModelName,
    Quiet,
    Reason,
    Retry,
    RetryLimits,
    Session,
    Stays,
    StoredLogName,
    Where,
    command,
    emit,
    note,
    say,
)
from elsai.errors import ConfigError


@command()
def run(
    file: File,
    prompt: Annotated[
        str | None, typer.Argument(help="Left out, or '-', it is read from standard input.")
    ] = None,
    session: Session = None,
    label: Labels = None,
    wait: Stays = False,
    model: ModelName = None,
    store: Where = None,
    quiet: Quiet = False,
    as_json: AsJson = False,
) -> Exit:
    """Run an agent on a prompt.

    On a terminal the answer streams, and it asks for approvals. A pipe gets only the final answer. When the
    run sleeps, it exits 3, and says what wakes it: no worker does if the agent has no name, or was given
    --model.

    A Python agent keeps its hooks, subscribers, labels and session id. Its module is looked for among those
    installed, and then in this folder. --model replaces only its own model, not those of its sub-agents.
    """
    from elsai.cli._input import labels_of, read_prompt
    from elsai.cli._terminal import TerminalAgent

    labels = labels_of(label)
    with TerminalAgent(
        file, store, session, model, quiet=quiet, as_json=as_json, stays=wait, labels=labels
    ) as terminal:
        return terminal.finish(terminal.begin(read_prompt(prompt)))


@command()
def resume(
    file: File,
    log: StoredLogName,
    approve: Approve = None,
    always: Always = None,
    deny: Deny = None,
    reason: Reason = "",
    answer: Answers = None,
    force: Annotated[bool, typer.Option("--force", help="Take over from a frozen process.")] = False,
    renamed: Annotated[
        bool, typer.Option("--renamed", help="Go on though the workflow has another name now.")
    ] = False,
    without_hook: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Go on though the agent no longer has this guard."),
    ] = None,
    retry: Retry = False,
    limit: RetryLimits = None,
    wait: Stays = False,
    model: ModelName = None,
    store: Where = None,
    quiet: Quiet = False,
    as_json: AsJson = False,
) -> Exit:
    """Go on after a pause, a sleep or a crash, or with --retry after a failure."""
    from elsai.agent._agent import session_of
    from elsai.cli._find import count_paused_runs
    from elsai.cli._input import answers_of, limits_of, with_values
    from elsai.cli._terminal import TerminalAgent
    from elsai.core.result import has_fallen_short

    answers = answers_of(approve, always, deny, reason)
    limits = limits_of(limit, retry=retry)
    with TerminalAgent(file, store, None, model, quiet=quiet, as_json=as_json, stays=wait) as terminal:
        if (answers or answer) and log == "last" and count_paused_runs(terminal.agent.store) > 1:
            raise ConfigError("Several logs are paused, so name the one that these answers are for.")
        terminal.open(log)
        answers = with_values(answers, answer, terminal.agent.interrupts)
        if retry and not has_fallen_short(session_of(terminal.agent).state()):
            note(
                "There is nothing to retry: the run is unfinished, or it ended without a failure or a limit."
            )
        result = terminal.resume(
            answers, force=force, renamed=renamed, retry=retry, limits=limits, without_hooks=without_hook
        )
        return terminal.finish(result)


@command()
def chat(
    file: File,
    session: Session = None,
    label: Labels = None,
    wait: Stays = False,
    model: ModelName = None,
    store: Where = None,
) -> Exit:
    """Talk to an agent. Type during a turn to steer it. Ctrl-C stops a turn, and Ctrl-D leaves.

    /undo rewinds the last prompt, with its files unless --no-files follows. /diff shows what the agent has
    changed, and /exit leaves. At an approval, 'always' allows that call for the session, and 'always tool'
    any call to that tool.
    """
    from elsai.cli._chat import converse
    from elsai.cli._input import labels_of
    from elsai.cli._terminal import TerminalAgent

    with TerminalAgent(
        file, store, session, model, chat=True, stays=wait, labels=labels_of(label)
    ) as terminal:
        return converse(terminal)


@command()
def validate(file: File, store: Where = None, as_json: AsJson = False) -> None:
    """Check an agent. No model or server is contacted.

    It warns of a `${VAR}` that stays as it is, and of a workspace that this machine cannot run.
    """
    from elsai.agent._agent import session_of
    from elsai.cli._named_agents import NamedAgent
    from elsai.runtime import require_prices
    from elsai.tools._tool import Tool

    named = NamedAgent(file)
    agent = named.load(store=store or None)
    definition = session_of(agent).definition
    kits = (kit for each in definition.known_agents() for kit in each.kits)
    obstacles = dict.fromkeys(obstacle for kit in kits for obstacle in kit.obstacles())
    warnings = [*named.check(agent), *obstacles]
    for warning in warnings:
        note(f"Warning: {warning}")
    if definition.model.chosen is not None:
        require_prices(definition, {}, is_limited="cost" in definition.limits)
    entries = definition.known_tools()
    tools = list(dict.fromkeys(entry.name for entry in entries if isinstance(entry, Tool)))
    servers = len([entry for entry in entries if not isinstance(entry, Tool)])
    team = [str(member.name) for member in definition.team()[1:]]
    if as_json:
        emit(
            {
                "valid": True,
                "name": agent.name,
                "tools": tools,
                "mcp_servers": servers,
                **({"team": team} if team else {}),
                "warnings": warnings,
            }
        )
    else:
        more = f" MCP servers: {servers}." if servers else ""
        more += f" Its team: {', '.join(team)}." if team else ""
        listed = f"Tools: {', '.join(tools) or 'none'}."
        if definition.workflow is not None:
            listed = f"Its steps run {', '.join(tools) or 'what its code chooses'}."
        say(f"{file} is valid. {listed}{more}")


@command()
def send(
    log: StoredLogName,
    text: Annotated[
        str | None, typer.Argument(help="Left out, or '-', it is read from standard input.")
    ] = None,
    idempotency_key: IdempotencyKey = None,
    store: Where = None,
    as_json: AsJson = False,
) -> None:
    """Add a message to a conversation, before its next model call."""
    from elsai.cli._find import session_in, store_at
    from elsai.cli._input import read_prompt
    from elsai.core.data.prompts import freeze_sent
    from elsai.runtime import Session as LogSession

    message = freeze_sent(read_prompt(text))
    logs = store_at(store)
    session = LogSession(logs, session_in(logs, log, to_change=True))
    is_running = session.send(message, key=idempotency_key)
    if as_json:
        emit({"session_id": session.session_id, "running": is_running})
    elif is_running:
        say(f"Sent to log {session.session_id}.")
    else:
        say(f"Log {session.session_id} is not running, so the message waits for its next run.")


@command()
def signal(
    log: StoredLogName,
    name: Annotated[str, typer.Argument(help="The signal's name.")],
    value: Annotated[
        str | None, typer.Argument(help="JSON. Left out, it is null, and '-' reads standard input.")
    ] = None,
    text: Annotated[bool, typer.Option("--text", help="Take the value as text, and not as JSON.")] = False,
    idempotency_key: IdempotencyKey = None,
    store: Where = None,
    as_json: AsJson = False,
) -> None:
    """Give a value to the run that waits for this signal, or that will."""
    from elsai import runtime
    from elsai._util.text import brief
    from elsai.cli._find import session_in, store_at
    from elsai.cli._input import read_value
    from elsai.core.data.frozen import to_json
    from elsai.replay._waking import who_wakes

    given = read_value(value, is_text=text)
    logs = store_at(store)
    session = runtime.Session(logs, session_in(logs, log, to_change=True))
    runtime.Sender(session.live, session.seed).signal(name, given, idempotency_key)
    if as_json:
        emit({"session_id": session.session_id, "signal": name})
        return
    say(f"Sent to log {session.session_id}.")
    state = session.live.latest_state()
    awaited = dict.fromkeys(wait.signal for wait in state.batch.waits() if wait.signal is not None)
    if awaited and name not in awaited:
        names = brief(", ".join(map(to_json, awaited)), 400)
        note(f"It is held, since nothing waits for {to_json(name)} yet. The run waits for {names}.")
    elif waker := who_wakes(logs.head(session.session_id), state):
        note(waker)


@command()
def cancel(log: StoredLogName, store: Where = None, as_json: AsJson = False) -> None:
    """End a running, paused, sleeping or abandoned invocation, and drop the prompts that are due."""
    from elsai.agent import Agent
    from elsai.agent.conversation_manager import NullConversationManager
    from elsai.cli._find import session_in, store_at
    from elsai.stores._types import UNFINISHED_STATUSES

    logs = store_at(store)
    session_id = session_in(logs, log, to_change=True)
    before = logs.head(session_id)
    queued = logs.waiting(session_id, "queued")
    Agent(store=logs, session_id=session_id, conversation_manager=NullConversationManager()).cancel()
    now_queued = {order.id for order in logs.waiting(session_id, "queued")}
    dropped = len([order for order in queued if order.id not in now_queued])
    if before.listed_status == "running":
        outcome = "requested"
        words = "was asked to stop"
    elif before.status in UNFINISHED_STATUSES or dropped:
        outcome = "cancelled"
        words = "is cancelled"
    else:
        outcome = "finished"
        words = "had already finished"
    if as_json:
        emit({"session_id": session_id, "outcome": outcome})
    else:
        say(f"Log {session_id} {words}." + (f" Prompts dropped: {dropped:,}." if dropped else ""))
