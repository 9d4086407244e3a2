"""What many tests share."""

import asyncio
import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import attrs
import pytest

from elsai import Agent
from elsai.agent import AgentConfig, ModelRetryStrategy
from elsai.agent._agent import session_of
from elsai.core.checkpoint import from_checkpoint, to_checkpoint
from elsai.core.evolve import fold
from elsai.hooks import BeforeModelCallEvent
from elsai.models import ModelResponse, TextDelta
from elsai.replay import request_at, verify
from elsai.stores import MemoryStore, Store
from elsai.testing import ScriptedModel, tool_call

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
NO_WAIT = ModelRetryStrategy(initial_delay=0)
ADD = tool_call("add", a=1, b=2)


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def scripted(*replies, retry=NO_WAIT, **options):
    """An agent on a script, with `add` as its tool unless told otherwise, and that model."""
    model = ScriptedModel(replies)
    options = {"tools": [add], "config": AgentConfig(retry_strategy=retry)} | options
    return Agent(model, **options), model


def user(text):
    return {"role": "user", "content": [{"text": text}]}


def assistant(text):
    return {"role": "assistant", "content": [{"text": text}]}


def chat(rounds):
    """A history of so many numbered questions, each with its answer."""
    return [message for n in range(rounds) for message in (user(f"Question {n}"), assistant(f"Answer {n}"))]


def reply(text, stop_reason="end_turn", **options):
    return ModelResponse(assistant(text), stop_reason, **options)


def names(events):
    return [type(event).__name__.removesuffix("Event") for event in events]


def of_type(agent_or_log, kind):
    return [event for event in getattr(agent_or_log, "log", agent_or_log) if isinstance(event, kind)]


def results(agent):
    """(status, text) of each tool result in the history."""
    found = [
        block["toolResult"]
        for message in agent.messages
        for block in message["content"]
        if "toolResult" in block
    ]
    return [
        (result["status"], "".join(part.get("text", "") for part in result["content"])) for result in found
    ]


def assert_valid_request(messages):
    """Written apart from the product's own check, so that the two cannot be wrong together."""
    assert messages[0]["role"] == "user"
    asked = []
    for message in messages:
        assert message["content"]
        assert [b["toolResult"]["toolUseId"] for b in message["content"] if "toolResult" in b] == asked
        asked = [b["toolUse"]["toolUseId"] for b in message["content"] if "toolUse" in b]
    assert not asked


def assert_is_its_log(agent):
    state = fold(agent.log)
    assert state == session_of(agent).state()
    assert from_checkpoint(to_checkpoint(state)) == state


def streamed(agent, *arguments, **options):
    async def read():
        return [item async for item in agent.stream_async(*arguments, **options)]

    return asyncio.run(read())


class Stalls:
    """A model that says `text` and then nothing more, until it is given `then`."""

    def __init__(self, text="So far", on_stall=lambda: None):
        self.text = text
        self.on_stall = on_stall
        self.then = None

    async def stream(self, request):
        if self.then is not None:
            yield reply(self.then)
            return
        yield TextDelta(self.text)
        self.on_stall()
        await asyncio.Event().wait()


class OwnStore(Store):
    """A user's store, which has only the abstract methods."""

    def __init__(self, inner=None):
        self._inner = inner or MemoryStore()

    def read(self, session_id, after=0):
        return self._inner.read(session_id, after)

    def heads(self, session_ids):
        return self._inner.heads(session_ids)

    def logs(self):
        return self._inner.logs()

    def commits(self, cursor=None, limit=256):
        return self._inner.commits(cursor, limit)

    def claim(self, session_id, on_urgent, *, force=False):
        return self._inner.claim(session_id, on_urgent, force=force)

    def append(self, claim, change):
        self._inner.append(claim, change)

    def release(self, claim):
        self._inner.release(claim)

    def delete_all(self, logs):
        self._inner.delete_all(logs)

    def was_deleted(self, session_id):
        return self._inner.was_deleted(session_id)

    def put(self, order, seen, *, if_unchanged=False, room=None):
        return self._inner.put(order, seen, if_unchanged=if_unchanged, room=room)

    def settle(self, session_id, order_id, settlement):
        return self._inner.settle(session_id, order_id, settlement)

    def order(self, session_id, order_id=None):
        return self._inner.order(session_id, order_id)

    def waiting(self, session_id, lane, limit=None):
        return self._inner.waiting(session_id, lane, limit)

    def logs_awaited_by(self, kind):
        return self._inner.logs_awaited_by(kind)

    def due_logs(self, agents, limit, *, latest=False):
        return self._inner.due_logs(agents, limit, latest=latest)

    def lift_obstacles(self, agents):
        self._inner.lift_obstacles(agents)

    def records(self, kind, prefix="", *, by_due=False, limit=None):
        return self._inner.records(kind, prefix, by_due=by_due, limit=limit)

    def record_kinds(self):
        return self._inner.record_kinds()

    def write_records(self, records):
        self._inner.write_records(records)

    def blob(self, blob_hash):
        return self._inner.blob(blob_hash)

    def expenses(self, per, value, since, before):
        return self._inner.expenses(per, value, since, before)


def wait_until(condition, seconds=45):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return outcome


def elsai(*arguments, code=0, input=""):
    """Run the command line in a process of its own, as a test of signals or pipes must."""
    from tests.commands import run_command  # here, since many child processes import this module

    done = run_command(list(map(str, arguments)), input)
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == code, done.stdout + done.stderr
    return done


def python(program, *arguments, code=0):
    """Run a program in a process of its own, and give what it printed."""
    return run_python("-c", program, *arguments, code=code)


def run_python(*arguments, code=0, cwd=ROOT):
    """Run the interpreter with these arguments, and give what it printed."""
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=100)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout


def sql(place, statement, *values):
    """Run a statement on a SQLite path or a PostgreSQL URL, behind the store's back."""
    if str(place).startswith("postgresql:"):
        import psycopg

        connection = psycopg.connect(place)
        statement = statement.replace("?", "%s")
    else:
        connection = sqlite3.connect(place)
    with closing(connection), connection:
        cursor = connection.execute(statement, values)
        return cursor.fetchall() if cursor.description else None


def unavailable(reason):
    """Skip a test, or in CI fail it. `tools/test` is told, and fetches what the reason names."""
    if missed := os.environ.get("ELSAI_TESTS_MISSED"):
        with open(missed, "a", encoding="utf-8") as file:
            print(reason, file=file)
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def assert_requests_are_replayed(log, model, every=1):
    """The log alone gives each request that a scripted model got."""
    calls = of_type(log, BeforeModelCallEvent)
    assert len(calls) == len(model.requests)
    for call, sent in list(zip(calls, model.requests, strict=True))[::every]:
        assert request_at(log, call.seq) == attrs.evolve(sent, messages=list(sent.messages))


def assert_the_log_agrees(agent, model):
    """`request`, `verify` and the fold all agree with what the model was sent."""
    assert_requests_are_replayed(agent.log, model)
    assert_is_its_log(agent)
    outcome = verify(agent.log, agent)
    assert outcome.ok, str(outcome)


def offered(request):
    return [spec.name for spec in request.tools]


def outside_data(variable, default):
    """The place of data that is not ours to ship: what a variable names, or else a path in `../shared`."""
    return Path(os.environ.get(variable, SHARED / default))


def require_outside_data(variable, path):
    """Missing data fails a test in CI, unless the checkout has neither `../shared` nor the variable."""
    if not path.exists():
        is_expected = variable in os.environ or SHARED.is_dir()
        (unavailable if is_expected else pytest.skip)(f"There is no {path}. Set {variable} to its place.")


def tau_bench():
    """The path of τ-bench's recorded GPT-4o airline chats, as gzipped JSON Lines."""
    path = outside_data("ELSAI_TAU_BENCH", "tau-bench/gpt-4o-airline.jsonl.gz")
    require_outside_data("ELSAI_TAU_BENCH", path)
    return path


def example(page, language):
    """The first block in this language on a page of the manual."""
    [path] = (ROOT / "docs").rglob(page)
    return path.read_text("utf-8").partition(f"```{language}\n")[2].partition("```")[0]


def elsai_here(*arguments, code=0, input=""):
    """Run the command line in this process, which is much quicker than `elsai`."""
    from tests.commands import run_command_here  # here, since many child processes import this module

    done = run_command_here(list(map(str, arguments)), input)
    assert done.exit_code == code, done.output
    return done


def approve(agent, **options):
    return agent.resume({asked.id: True for asked in agent.interrupts}, **options)
