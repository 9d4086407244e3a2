"""Streamed runs through one server process, each in a new session, or all in one.

A run is one call to an async tool, and an answer in twenty pieces. The argument is a framework and a
workload. This process makes the load, and starts itself again as the server.
"""

import asyncio
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

PIECES = ["word "] * 19 + ["END"]
AT_ONCE = 50


async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def app_of_elsai(path, **options):
    from elsai import Agent
    from elsai.models import ModelResponse, TextDelta
    from elsai.server import create_app

    class Scripted:
        async def stream(self, request):
            block = {"toolUse": {"toolUseId": "1", "name": "add", "input": {"a": 1, "b": 2}}}
            if "toolResult" in request.messages[-1]["content"][0]:
                for piece in PIECES:
                    yield TextDelta(piece)
                if request.messages[0]["content"][0]["text"] == "Hold.":
                    await asyncio.Event().wait()
                block = {"text": "".join(PIECES)}
            yield ModelResponse({"role": "assistant", "content": [block]})

    return create_app([Agent(Scripted(), tools=[add], name="sums", store=path)], token="dummy", **options)


def app_of_pydantic_ai(_):
    from contextlib import asynccontextmanager
    from datetime import UTC, datetime

    from pydantic_ai import Agent
    from pydantic_ai.models import Model, StreamedResponse
    from pydantic_ai.ui.ag_ui import AGUIAdapter
    from starlette.applications import Starlette
    from starlette.routing import Route

    class Reply(StreamedResponse):
        model_name, provider_name, provider_url, timestamp = "scripted", None, None, datetime.now(UTC)
        is_first = False

        async def _get_event_iterator(self):
            parts = self._parts_manager
            if self.is_first:
                yield parts.handle_tool_call_part(vendor_part_id=0, tool_name="add", args={"a": 1, "b": 2})
            for piece in () if self.is_first else PIECES:
                for event in parts.handle_text_delta(vendor_part_id=0, content=piece):
                    yield event

    class Scripted(Model):
        model_name = system = "scripted"
        request = None

        @asynccontextmanager
        async def request_stream(self, messages, settings, parameters, run_context=None):
            reply = Reply(parameters)
            reply.is_first = len(messages) == 1
            yield reply

    agent = Agent(Scripted(), tools=[add])

    async def run(request):
        return await AGUIAdapter.dispatch_request(request, agent=agent)

    return Starlette(routes=[Route("/agents/sums/ag-ui", run, methods=["POST"])])


def app_of_agno(path):
    from agno.agent import Agent
    from agno.db.sqlite import SqliteDb
    from agno.models.base import Model
    from agno.models.response import ModelResponse
    from agno.os import AgentOS

    class Scripted(Model):
        invoke = ainvoke = invoke_stream = _parse_provider_response = _parse_provider_response_delta = None

        async def ainvoke_stream(self, messages, **_):
            if messages[-1].role != "tool":
                function = {"name": "add", "arguments": '{"a": 1, "b": 2}'}
                yield ModelResponse(tool_calls=[{"id": "1", "type": "function", "function": function}])
            for piece in PIECES if messages[-1].role == "tool" else ():
                yield ModelResponse(content=piece)

    agent = Agent(
        id="sums", model=Scripted(id="scripted"), tools=[add], db=SqliteDb(db_file=path), telemetry=False
    )
    return AgentOS(agents=[agent], telemetry=False).get_app()


def request_for(name, session, prompt, message_id="m"):
    path, kind = "ag-ui", "application/json"
    messages = [{"id": message_id, "role": "user", "content": prompt}]
    empty = {"state": {}, "tools": [], "context": [], "forwardedProps": {}}
    body = json.dumps({"threadId": session, "runId": "r", "messages": messages, **empty})
    if name == "agno":
        path, kind = "runs", "application/x-www-form-urlencoded"
        body = f"message={prompt}&stream=true&session_id={session}"
    head = f"POST /agents/sums/{path} HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer dummy\r\n"
    return f"{head}Content-Type: {kind}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


async def run_many(name, port, count):
    """Give the runs a second."""
    left = iter(range(count))
    ending = b"RunCompleted" if name == "agno" else b"RUN_FINISHED"

    async def client():
        reader, writer = await asyncio.open_connection("127.0.0.1", port, limit=2**20)
        for _ in left:
            writer.write(request_for(name, os.urandom(8).hex(), "Add."))
            response = await reader.readuntil(b"\r\n0\r\n\r\n")
            assert all(part in response for part in (b'"add"', b"END", ending)), response
        writer.close()

    began = time.perf_counter()
    await asyncio.gather(*(client() for _ in range(AT_ONCE)))
    return count / (time.perf_counter() - began)


def megabytes_of(process):
    return int(Path(f"/proc/{process.pid}/status").read_text().split("VmRSS:")[1].split()[0]) / 1024


async def throughput(name, port, process):
    await run_many(name, port, 100)
    return {"runs": await run_many(name, port, 1000)}


async def open_streams(name, port, process):
    async def hold(number):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(request_for(name, str(number), "Hold."))
        await reader.readuntil(b"END")
        return writer

    writers = await asyncio.gather(*map(hold, range(1000)))
    return {"streams_mb": megabytes_of(process), "open": len(writers)}


async def sessions(name, port, process):
    await run_many(name, port, 1000)
    early = megabytes_of(process)
    await run_many(name, port, 9000)
    return {"early_mb": early, "late_mb": megabytes_of(process)}


async def long_conversation(name, port, process):
    """Give the median milliseconds of the twenty prompts that follow 30 earlier ones, and 3,000."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port, limit=2**20)
    seconds = []
    for number in range(3020):
        began = time.perf_counter()
        writer.write(request_for(name, "long", "Add.", str(number)))
        response = await reader.readuntil(b"\r\n0\r\n\r\n")
        seconds.append(time.perf_counter() - began)
        assert b"END" in response and b"RUN_FINISHED" in response, response
    return {
        f"after_{turns}_ms": 1000 * statistics.median(seconds[turns : turns + 20]) for turns in (30, 3000)
    }


def serve(name, descriptor, **options):
    import uvicorn

    app = globals()[f"app_of_{name}"](f"{tempfile.mkdtemp()}/db", **options)
    uvicorn.Server(uvicorn.Config(app, log_level="warning", http="httptools")).run(
        [socket.socket(fileno=descriptor)]
    )


@contextmanager
def server_process(script, name):
    """Run a script as the server, and give its port and its process."""
    with socket.create_server(("127.0.0.1", 0), backlog=2048) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        command = [sys.executable, script, json.dumps([name, listener.fileno()])]
        with subprocess.Popen(command, pass_fds=[listener.fileno()], stdout=sys.stderr) as process:
            try:
                yield listener.getsockname()[1], process
            finally:
                process.kill()


def measure(name, workload):
    with server_process(__file__, name) as (port, process):
        return asyncio.run(globals()[workload](name, port, process))


if __name__ == "__main__":
    name, job = json.loads(sys.argv[1])
    serve(name, job) if isinstance(job, int) else print(json.dumps(measure(name, job)))
