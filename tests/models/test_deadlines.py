"""`total_timeout` holds from the first byte sent, whatever a server drips."""

import socket
import threading
from contextlib import suppress
from types import SimpleNamespace

import pytest

from elsai.errors import ModelTransientError
from tests.models.wire import KINDS, exchange, model_at

DRIPS = {
    "interim responses": (b"", b"HTTP/1.1 102 Processing\r\n\r\n"),
    "headers": (b"HTTP/1.1 200 OK\r\n", b"x-wait: on\r\n"),
    "the body of an error": (b"HTTP/1.1 500 Oops\r\ncontent-length: 100000\r\n\r\n", b" "),
}


@pytest.fixture(params=DRIPS)
def dripping_server(request):
    opening, drop = DRIPS[request.param]
    is_over = threading.Event()

    def drip(listener):
        with suppress(OSError), listener.accept()[0] as connection:
            connection.sendall(opening)
            for _ in range(600):  # then it hangs up, which is another error than the one expected
                if not is_over.wait(0.05):
                    connection.sendall(drop)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=drip, args=[listener], daemon=True).start()
        yield SimpleNamespace(url=f"http://127.0.0.1:{listener.getsockname()[1]}")
        is_over.set()


@pytest.mark.parametrize("kind", KINDS)
def test_a_server_that_drips_cannot_hold_a_call_past_total_timeout(dripping_server, kind):
    with pytest.raises(ModelTransientError, match="total_timeout"):
        exchange(model_at(dripping_server, kind, timeout=60, total_timeout=0.3))
