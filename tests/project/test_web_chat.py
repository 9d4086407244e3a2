"""The web chat in specs/agents, served by real processes."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import httpx2

from tests.loopback import chat_call, chat_text, chunk, sse
from tests.servers import free_port, listens
from tests.support import ROOT, wait_until


@contextmanager
def web_process(model_server):
    port = free_port()
    command = [
        sys.executable,
        "-m",
        "uvicorn",
        "--app-dir",
        ROOT / "specs" / "agents",
        "web_chat:app",
        "--port",
        str(port),
    ]
    environment = os.environ | {"ELSAI_MODEL": "openai:mock", "OPENAI_BASE_URL": model_server.url}
    with subprocess.Popen([*command, "--host", "127.0.0.1"], env=environment) as process:
        try:
            wait_until(lambda: listens(port))
            with httpx2.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client:
                yield client
        finally:
            process.kill()


def items(client, **body):
    with client.stream("POST", "/chat/s", json=body) as response:
        yield from (json.loads(event.data) for event in httpx2.EventSource(response))


def test_a_stop_from_another_process_and_an_approval_after_a_restart(server, folder):
    server.will(
        sse(chunk(content="Well"), then="stall"), chat_call("refund", order=7, amount=40), chat_text("Paid.")
    )
    with web_process(server) as other:
        with web_process(server) as first:
            for item in items(first, prompt="Think."):
                if item == {"data": "Well"}:
                    other.post("/chat/s/stop")
            assert (item["stop_reason"], item["text"]) == ("cancelled", "Well")
            [question] = list(items(first, prompt="Refund."))[-1]["questions"]
        assert list(items(other, answers={question: True}))[-1]["text"] == "Paid."
    with closing(sqlite3.connect("refunds.db")) as books:
        assert books.execute("SELECT order_number, amount FROM refunds").fetchall() == [(7, 40)]
