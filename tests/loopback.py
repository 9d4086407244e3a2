"""An HTTP server on 127.0.0.1 that sends the bytes it is told to."""

import json
import random
import socket
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Answer:
    """`then` is "end", "drop" the connection, "stall", or "ping" for ever. `seed` splits the body."""

    body: bytes
    status: int = 200
    headers: dict = field(default_factory=lambda: {"content-type": "text/event-stream"})
    then: str = "end"
    seed: int | None = None


@dataclass
class Request:
    path: str
    headers: dict
    raw: bytes

    @property
    def json(self):
        return json.loads(self.raw)


def sse(*frames, **options):
    texts = [frame if isinstance(frame, str) else json.dumps(frame, ensure_ascii=False) for frame in frames]
    return Answer("".join(f"data: {text}\n\n" for text in texts).encode(), **options)


def failure(status, body, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return Answer((body if isinstance(body, str) else json.dumps(body)).encode(), status, headers)


def chunk(finish=None, **delta):
    return {"model": "served", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def fragment(arguments="", name=None, **fields):
    return chunk(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


def chat_text(text):
    usage = {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}
    return sse(chunk(content=text), chunk("stop"), {"choices": [], "usage": usage}, "[DONE]")


def chat_call(name, **arguments):
    return sse(fragment(json.dumps(arguments), name, index=0, id="call_1"), chunk("tool_calls"), "[DONE]")


class Loopback(ThreadingHTTPServer):
    """With `rules`, a function from a request to a refusal or `None`, it refuses what a service would."""

    request_queue_size = 1024

    def __init__(self, rules=lambda request: None, *, is_listening=True):
        super().__init__(("127.0.0.1", 0), _Handler, bind_and_activate=is_listening)
        if not is_listening:  # until `server_activate`
            self.server_bind()
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.rules = rules
        self.refusals = []
        self.answers = deque()
        self.requests = []
        self.sockets = []
        self.hung_up = threading.Event()

    def will(self, *answers):
        """Each is an `Answer`, or a function from the request to one."""
        self.answers += answers

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        for connection in self.sockets:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.sockets.append(self.connection)
        with suppress(ConnectionError):
            super().handle()
        self.server.hung_up.set()

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["content-length"]))
        request = Request(self.path, {name.lower(): value for name, value in self.headers.items()}, raw)
        self.server.requests.append(request)
        if (answer := self.server.rules(request)) is not None:
            self.server.refusals.append(answer.body.decode())
        else:
            answer = self.server.answers.popleft()
        answer = answer(request) if callable(answer) else answer
        self.send_response(answer.status)
        for name, value in (answer.headers | {"transfer-encoding": "chunked"}).items():
            self.send_header(name, value)
        self.end_headers()
        for piece in _pieces(answer):
            self._send(piece)
        while answer.then == "ping":
            self._send(b": ping\n\n")
            threading.Event().wait(0.01)
        if answer.then == "end":
            self._send(b"")
            return
        if answer.then == "stall":
            self.rfile.read(1)
        self.close_connection = True

    def _send(self, piece):
        self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))

    def log_message(self, *_):
        pass


def _pieces(answer):
    body = answer.body
    count = 0 if answer.seed is None else min(len(body) // 3, 600)
    cuts = sorted(random.Random(answer.seed).sample(range(1, len(body)), count))
    return [body[start:stop] for start, stop in zip([0, *cuts], [*cuts, len(body)], strict=True) if body]
