"""Commands that run workers, and hand them work."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from elsai.cli._app import (
    DEFAULT_STORE,
    Always,
    Answers,
    Approve,
    AsJson,
    Deny,
    Exit,
    Labels,
    Reason,
    Retry,
    RetryLimits,
    Session,
    StoredLogName,
    Where,
    command,
    emit,
    note,
    say,
)
from elsai.errors import ConfigError

if TYPE_CHECKING:
    from elsai.core.interrupt import Interrupt
    from elsai.stores import Store

Temporal = Annotated[
    str | None,
    typer.Option(
        metavar="ADDRESS", envvar="TEMPORAL_ADDRESS", help="Temporal's host:port, for a fleet. '' is none."
    ),
]


@command()
def worker(
    files: Annotated[list[str], typer.Argument(help="Agent files, file.py:name or module:name.")],
    once: Annotated[bool, typer.Option("--once", help="Do all that is due now, and exit.")] = False,
    concurrency: Annotated[int, typer.Option(help="Runs at once. On Temporal, for each agent.")] = 100,
    temporal: Temporal = None,
    heartbeat_timeout: Annotated[
        float, typer.Option(help="On Temporal, the seconds of silence that cost it its runs.")
    ] = 30,
    store: Where = None,
) -> None:
    """Run what is submitted to these agents. SIGTERM or Ctrl-C leaves their runs to other workers.

    It also fires their schedules. An agent with no name goes by its file's. TEMPORAL_ADDRESS stands for
    --temporal, which does not go with --once.
    """
    from contextlib import ExitStack

    from elsai.cli._named_agents import load_named_agent, note_schedules
    from elsai.worker import Worker

    with ExitStack() as stack:
        agents = [stack.enter_context(load_named_agent(file, store, DEFAULT_STORE)) for file in files]
        serving = Worker(
            agents, temporal=temporal or None, concurrency=concurrency, heartbeat_timeout=heartbeat_timeout
        )
        names = ", ".join(str(agent.name) for agent in agents)
        stores = ", ".join(dict.fromkeys(str(agent.store) for agent in agents))
        note(
            f"Serving {names}{f' on Temporal at {temporal}' if temporal else ''}, with the logs in {stores}."
        )
        for agent in agents:
            note_schedules(agent, agent.store)
        serving.run(once=once)


@command()
def submit(
    name: Annotated[str, typer.Argument(help="The agent's name.")],
    prompt: Annotated[
        str | None, typer.Argument(help="Left out, or '-', it is read from standard input.")
    ] = None,
    session: Session = None,
    label: Labels = None,
    due: Annotated[
        str | None, typer.Option(metavar="WHEN", help="Not before then: 90s, 15m, 3d, or a date and time.")
    ] = None,
    wait: Annotated[
        bool, typer.Option("--wait", help="Wait for the result, also while the run sleeps.")
    ] = False,
    idempotency_key: Annotated[
        str | None,
        typer.Option(
            "--idempotency-key",
            "--command-id",
            metavar="KEY",
            help="It counts once in the log, so it is safe to send again.",
        ),
    ] = None,
    approve: Approve = None,
    always: Always = None,
    deny: Deny = None,
    reason: Reason = "",
    answer: Answers = None,
    retry: Retry = False,
    limit: RetryLimits = None,
    temporal: Temporal = None,
    store: Where = None,
    as_json: AsJson = False,
) -> Exit:
    """Hand the workers a prompt, answers for a paused log, or a retry.

    If the agent has a store of its own, pass that as --store. Without --session, the log is named after
    its key. A time is local unless it has a zone. TEMPORAL_ADDRESS stands for --temporal.
    """
    import asyncio
    import shlex

    from elsai import runtime
    from elsai.agent import _submission
    from elsai.cli import _input
    from elsai.cli._find import session_in, store_at
    from elsai.cli._render import report_result
    from elsai.cli._staying import goes_on_by_itself, result_after_sleeps
    from elsai.runtime.sending import given_or_new_key
    from elsai.scheduling.roster import checked_name
    from elsai.stores._types import check_session_id

    file = Path(name.partition(":")[0])
    if file.suffix and os.path.isfile(file):
        raise ConfigError(
            f"Submit to the agent's name, and not to its file {file}. That is for `elsai worker`."
        )
    is_answering = bool(approve or deny or answer)
    if is_answering and (session is None or prompt is not None):
        raise ConfigError("Answers go with --session, and without a prompt.")
    if retry and (session is None or prompt is not None or is_answering):
        raise ConfigError("--retry goes with --session, and without a prompt or answers.")
    if label and (is_answering or retry):
        raise ConfigError("--label goes with a prompt.")

    logs = store_at(store)
    bell = None
    if temporal:
        from elsai.temporal._bell import Bell

        bell = Bell(temporal, logs)
    key = given_or_new_key(idempotency_key)
    session_id = key if session is None else check_session_id(session)
    if session == "last":
        session_id = session_in(logs, session)
    log = runtime.Session(logs, session_id, seed=runtime.Seed((), _input.labels_of(label)))
    answers = _input.answers_of(approve, always, deny, reason)
    if answer:
        answers = _input.with_values(answers, answer, _questions_in(logs, session_id))
    request = _submission.Request(
        None if is_answering or retry else _input.read_prompt(prompt),
        answers or None,
        retry,
        limits=_input.limits_of(limit, retry=retry),
        key=key,
        due=_input.due_of(due),
    )
    sent = _submission.submit(log, request, runtime.Terms(agent=checked_name(name)))
    if bell is not None:
        asyncio.run(bell.ring(name, session_id))

    if not wait:
        if as_json:
            emit({"session_id": session_id, "command_id": key})
        else:
            say(session_id)
        return Exit.DONE
    note(f"Waiting for a worker that serves {name} to run log {session_id}.")
    result = result_after_sleeps(sent.result)
    code = report_result(result, session_id, as_json=as_json)
    if result.interrupts:
        words = ["elsai", "submit", name, *(["--temporal", temporal] if temporal else [])]
        words += ["--session", session_id, "--wait", *_input.options_to_answer(result.interrupts)]
        note(f"To answer (or use --deny), with the same store:\n  {shlex.join(words)}")
    if goes_on_by_itself(result):
        note(f"A worker that serves {name} wakes it.")
    return code


@command()
def withdraw(
    log: StoredLogName,
    key: Annotated[str, typer.Argument(help="Its idempotency key. `elsai show` lists them.")],
    store: Where = None,
    as_json: AsJson = False,
) -> Exit:
    """Take back a prompt, answers or a retry that no worker has begun."""
    from elsai import runtime
    from elsai.cli._find import session_in, store_at

    logs = store_at(store)
    session = runtime.Session(logs, session_in(logs, log, to_change=True))
    was_in_time = runtime.Sender(session.live, session.seed).withdraw(key)
    if as_json:
        emit({"session_id": session.session_id, "withdrawn": was_in_time})
    elif was_in_time:
        say(f"Withdrawn from log {session.session_id}.")
    else:
        note(f"Nothing that can be withdrawn waits for log {session.session_id} under that key.")
    return Exit.DONE if was_in_time else Exit.FAILED


def _questions_in(store: "Store", session_id: str) -> "Sequence[Interrupt]":
    from elsai.agent import Agent

    with Agent(store=store, session_id=session_id) as agent:
        return agent.interrupts
