"""A Chat Completions server on 127.0.0.1 that prints its port.

The model "mock" gives one delta, and only to a request with the whole 200-message history. The model
"paced" gives twenty, 50 ms apart.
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
TAIL = (
    chunk({}, "stop", usage={"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2})
    + frame("[DONE]")
    + b"0\r\n\r\n"
)


async def answer(reader, writer):
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            length = re.search(rb"(?i)content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"))[1]
            body = json.loads(await reader.readexactly(int(length)))
            if body["model"] == "paced":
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
