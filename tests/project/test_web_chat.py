"""The web chat in specs/agents, served by real processes."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import httpx2

from tests.loopback import chat_call, chat_text, chunk, sse
from tests.server.serving import events_in
from tests.servers import free_port, listens
from tests.support import ROOT, wait_until

ADA = {"x-api-key": "key-of-ada"}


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
    environment |= {"CHAT_KEYS": "key-of-ada=ada key-of-bob=bob", "ELSAI_TOKEN": "dummy"}
    with subprocess.Popen([*command, "--host", "127.0.0.1"], env=environment) as process:
        try:
            wait_until(lambda: listens(port))
            with httpx2.Client(
                base_url=f"http://127.0.0.1:{port}/agents/refunds/sessions", timeout=60, trust_env=False
            ) as client:
                yield client
        finally:
            process.kill()


def run(client, session, headers, **body):
    return client.post(f"/{session}/runs?wait=true", json=body, headers=headers)


def test_a_stop_from_another_process_and_an_approval_after_a_restart(server, folder):
    server.will(
        sse(chunk(content="Well"), then="stall"), chat_call("refund", order=7, amount=40), chat_text("Paid.")
    )
    with web_process(server) as other:
        with web_process(server) as first:
            first.post("/s/runs", json={"prompt": "Think."}, headers=ADA)
            with first.stream("GET", "/s/stream", headers=ADA) as response:
                for _, item in events_in(response):
                    if item == {"data": "Well"}:
                        other.post("/s/cancel", headers=ADA)
            assert (item["result"]["stop_reason"], item["result"]["text"]) == ("cancelled", "Well")
            [question] = run(first, "s", ADA, prompt="Refund.").json()["interrupts"]
        yes = {question["id"]: True}
        assert run(other, "s", {}, answers=yes).status_code == 401
        assert run(other, "s", ADA, answers=yes).status_code == 403
        assert other.get("/s", headers={"x-api-key": "key-of-bob"}).status_code == 404
        operator = {"authorization": "Bearer dummy"}
        assert run(other, "refunds%2Fada%2Fs", operator, answers=yes).json()["text"] == "Paid."
    with closing(sqlite3.connect("refunds.db")) as books:
        assert books.execute("SELECT order_number, amount FROM refunds").fetchall() == [(7, 40)]
