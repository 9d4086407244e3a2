"""A Chat Completions server on 127.0.0.1 that prints its port.

The model "mock" gives one delta, and only to a request with the whole 200-message history. The model
"paced" gives twenty, 50 ms apart. Under /turns/N, any model calls a tool N times, if it is sent every result.
"""

import asyncio
import json
import re
from contextlib import suppress


def frame(data):
    event = f"data: {data}\n\n".encode()
    return b"%x\r\n%b\r\n" % (len(event), event)


def chunk(delta, finish=None, **more):
    choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
    return frame(
        json.dumps(
            {
                "id": "1",
                "object": "chat.completion.chunk",
                "created": 1,
                "model": "m",
                "choices": choices,
                **more,
            }
        )
    )


HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n" + chunk(
    {"role": "assistant"}
)
DELTA = chunk({"content": "tok "})
USAGE = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
END = frame("[DONE]") + b"0\r\n\r\n"
TAIL = chunk({}, "stop", usage=USAGE) + END


def next_turn(body, turns):
    """Give the response that asks for the next call, or ends the conversation. It streams if asked to."""
    results = [message["content"] for message in body["messages"] if message["role"] == "tool"]
    texts = [result if isinstance(result, str) else result[0]["text"] for result in results]
    assert texts == [str(n + 2).ljust(1024, ".") for n in range(len(texts))], "the history lacks results"
    step = len(texts) + 1
    message, finish = {"role": "assistant", "content": "done"}, "stop"
    if step <= turns:
        function = {"name": "add", "arguments": json.dumps({"a": step, "b": 1})}
        call = {"index": 0, "id": f"call_{step}", "type": "function", "function": function}
        message, finish = {"role": "assistant", "content": None, "tool_calls": [call]}, "tool_calls"
    if body.get("stream"):
        return HEAD + chunk(message) + chunk({}, finish, usage=USAGE) + END
    choices = [{"index": 0, "message": message, "finish_reason": finish}]
    whole = {"id": "1", "object": "chat.completion", "created": 1, "model": "m", "choices": choices}
    content = json.dumps(whole | {"usage": USAGE}).encode()
    return b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b" % (
        len(content),
        content,
    )


async def answer(reader, writer):
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            length = re.search(rb"(?i)content-length: (\d+)", head)[1]
            body = json.loads(await reader.readexactly(int(length)))
            if turns := re.search(rb"/turns/(\d+)", head):
                writer.write(next_turn(body, int(turns[1])))
            elif body["model"] == "paced":
                writer.write(HEAD)
                for _ in range(20):
                    await asyncio.sleep(0.05)
                    writer.write(DELTA)
                writer.write(TAIL)
            elif len(body["messages"]) > 200:
                writer.write(HEAD + DELTA + TAIL)
            else:
                break
    writer.close()


async def main():
    server = await asyncio.start_server(answer, "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


asyncio.run(main())
