"""Runs a second in each protocol, beside AG-UI on the same server. A run is that of serving.py.

This process makes the load, and starts itself again as the server.
"""

import asyncio
import json
import os
import statistics
import sys
import time

import serving

PAIRS = 11
RUNS = 300  # in one sample


def post(path, body, **headers):
    content = json.dumps(body)
    headers = {
        "Host": "127.0.0.1",
        "Authorization": "Bearer dummy",
        "Content-Type": "application/json",
    } | headers
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    return f"POST {path} HTTP/1.1\r\n{lines}Content-Length: {len(content)}\r\n\r\n{content}".encode()


def ag_ui(name, prompt):
    return serving.request_for("elsai", name, prompt)


def ai_sdk(name, prompt):
    message = {"id": "m", "role": "user", "parts": [{"type": "text", "text": prompt}]}
    return post("/agents/sums/ai-sdk", {"id": name, "messages": [message]})


def openai(_, prompt, **headers):
    body = {"model": "sums", "messages": [{"role": "user", "content": prompt}], "stream": True}
    return post("/v1/chat/completions", body, **headers)


def openai_in_a_session(name, prompt):
    return openai(name, prompt, X_Session_Id=name)


def mcp(_, prompt):
    version = "2026-07-28"
    meta = {
        "io.modelcontextprotocol/protocolVersion": version,
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    params = {"name": "sums", "arguments": {"prompt": prompt}, "_meta": meta}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    return post("/mcp", body, MCP_Protocol_Version=version, Mcp_Method="tools/call", Mcp_Name="sums")


def a2a(name, prompt):
    message = {"messageId": name, "role": "ROLE_USER", "parts": [{"text": prompt}]}
    body = {"jsonrpc": "2.0", "id": 1, "method": "SendStreamingMessage", "params": {"message": message}}
    return post("/agents/sums/a2a", body, A2A_Version="1.0")


# What makes a request, and what only a reply that has succeeded holds.
AG_UI = (ag_ui, b"RUN_FINISHED")
PROTOCOLS = {
    "The AI SDK": (ai_sdk, b'"finishReason":"stop"'),
    "Chat Completions": (openai, b'"finish_reason":"stop"'),
    "Chat Completions, in a session": (openai_in_a_session, b'"finish_reason":"stop"'),
    "MCP": (mcp, b'"isError":false'),
    "A2A": (a2a, b"TASK_STATE_COMPLETED"),
}


async def runs_a_second(port, protocol):
    request_for, ending = protocol
    left = iter(range(RUNS))

    async def client():
        reader, writer = await asyncio.open_connection("127.0.0.1", port, limit=2**20)
        for _ in left:
            name = os.urandom(8).hex()
            writer.write(request_for(name, f"Add {name}."))  # or one request would follow another's run
            head = await reader.readuntil(b"\r\n\r\n")
            assert b"text/event-stream" in head, head + await reader.read(1000)
            response = await reader.readuntil(b"\r\n0\r\n\r\n")
            assert b"END" in response and ending in response, response
        writer.close()

    began = time.perf_counter()
    await asyncio.gather(*(client() for _ in range(serving.AT_ONCE)))
    return RUNS / (time.perf_counter() - began)


async def paired(port, protocol):
    """The two take turns at going first, since the store grows."""
    await runs_a_second(port, protocol)
    own, beside = [], []
    for number in range(PAIRS):
        samples = [(own, protocol), (beside, AG_UI)]
        for taken, each in samples if number % 2 else reversed(samples):
            taken.append(await runs_a_second(port, each))
    ratios = [one / other for one, other in zip(own, beside, strict=True)]
    return {
        "runs": statistics.median(own),
        "ag_ui": statistics.median(beside),
        "ratio": statistics.median(ratios),
    }


def measure():
    with serving.server_process(__file__, "elsai") as (port, _):
        return {title: asyncio.run(paired(port, protocol)) for title, protocol in PROTOCOLS.items()}


if __name__ == "__main__":
    match json.loads(sys.argv[1]):
        case [name, descriptor]:
            serving.serve(name, descriptor, protocols=["openai", "mcp", "a2a"])
        case []:
            print(json.dumps(measure()))
