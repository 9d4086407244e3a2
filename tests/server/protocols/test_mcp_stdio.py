"""`elsai mcp`, on standard input and output."""

import asyncio
import json
import os
import subprocess
from contextlib import contextmanager

import pytest

from elsai.stores import SQLiteStore
from tests.server.desk import STORY, ledger
from tests.server.protocols.mcp_support import ERAS, Person, ask, over_stdio, stdio_command, words_of
from tests.support import ROOT, wait_until


@pytest.mark.parametrize("era", ERAS)
def test_the_official_client_gets_answers_progress_and_forms_but_no_exception(folder, era):
    person = Person({"approve": True}, {"euros": 40, "by": "card"}, {"answer": 3})
    reports = []

    async def report(progress, total, message):
        reports.append(message)

    async def converse():
        async with over_stdio(era, "--label", "tenant=acme", elicitation_callback=person) as client:
            assert (client.protocol_version == "2026-07-28") == (era == "stateless")
            assert words_of(await ask(client, "call search", "s", progress_callback=report)) == "Done."
            assert words_of(await ask(client, "call refund", "s")) == "Done."
            assert words_of(await ask(client, "Hi.", agent="haggler")) == "40 by card in 3: []"
            typed = await ask(client, '{"count": 2}', agent="parts_list")
            assert typed.structured_content["output"]["count"] == 2
            failed = await ask(client, "fail")
            assert failed.is_error and "SECRET" not in failed.model_dump_json()
            assert words_of(await ask(client, "", "desk/local/s")) == "There is no such session."

    asyncio.run(converse())
    assert reports == ["session_id: s", "Calling search", "Searching: 1 of 2"]
    assert [line[0] for line in ledger()] == ["refund-7"]
    with SQLiteStore("log.db") as store:
        assert store.info("desk/local/s").labels == {"tenant": "acme"}


class Pipes:
    def __init__(self, process):
        self.process = process

    def write(self, line):
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def send(self, **message):
        self.write(json.dumps({"jsonrpc": "2.0", **message}).encode())

    def call(self, request_id, prompt, session_id="s"):
        arguments = {"prompt": prompt, "session_id": session_id}
        self.send(id=request_id, method="tools/call", params={"name": "desk", "arguments": arguments})

    def read(self):
        return json.loads(self.process.stdout.readline())

    def read_words(self):
        return self.read()["result"]["content"][0]["text"]


@contextmanager
def started(*flags):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        open("stderr", "ab") as errors,
        subprocess.Popen(stdio_command(*flags), env=environment, stderr=errors, **pipes) as process,
    ):
        try:
            yield Pipes(process)
        finally:
            process.kill()


def test_nothing_but_the_protocol_reaches_standard_output_and_no_bad_line_ends_it(folder):
    with started() as server:
        for line, code in ((b"\xff{", -32700), (b"[]", -32600), (b" " * 9 * 2**20 + b"{}", -32600)):
            server.write(line)
            assert server.read()["error"]["code"] == code
        server.write(b"\r")
        server.call(1, "call shout")
        assert server.read_words() == "Done."
        server.process.stdin.close()
        assert server.process.stdout.read() == b""
        assert server.process.wait() == 0
    assert (folder / "stderr").read_text().count("NOISE") == 3


def test_a_run_outlives_its_call_and_its_process_and_stays_its_callers(folder):
    with started("--label", "caller=ada") as server:
        server.call(1, "story")
        wait_until(ledger)
        server.send(method="notifications/cancelled", params={"requestId": 1})
        server.call(2, "")
        server.call(3, "Hi.", "other")
        assert server.read()["id"] == 3
        server.process.terminate()
        [last] = map(json.loads, server.process.stdout)
        assert last["id"] == 2 and 'session_id "s"' in last["result"]["content"][0]["text"]
        assert server.process.wait() == 0

    (folder / "go").touch()
    with started("--label", "caller=ada") as ada, started("--label", "caller=bob") as bob:
        ada.call(1, "")
        bob.call(1, "")
        assert ada.read_words() == STORY
        assert bob.read_words() == "There is no such session."
