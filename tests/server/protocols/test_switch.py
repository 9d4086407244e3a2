"""Turning protocols on."""

import subprocess
import sys

import pytest
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient

from elsai.errors import ConfigError
from elsai.server._protocols.optional import MODULES
from tests.server.desk import OPERATOR, make_app
from tests.support import ROOT


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"protocols": ["OpenAI"]}, "no protocol 'OpenAI'"),
        ({"protocols": "openai"}, "protocols"),
        ({"session_header": "X Chat"}, "a header's name"),
    ],
)
def test_a_mistake_in_the_switch_is_named(options, error):
    with pytest.raises(ConfigError, match=error):
        make_app(**options)


def test_a_protocol_that_is_off_is_not_imported():
    program = "import sys; from tests.server.desk import make_app; make_app(); print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).split()
    assert "elsai.server._protocols.optional" in imported
    assert not {*MODULES.values(), "mcp"} & set(imported)


@pytest.mark.parametrize("prefix", ["", "/elsai"])
def test_an_unknown_path_under_v1_gets_openais_error(folder, prefix):
    app = make_app(protocols=list(MODULES))
    with TestClient(
        Starlette(routes=[Mount(prefix, app)], lifespan=app.lifespan), "http://localhost"
    ) as client:
        unknown = client.post(f"{prefix}/v1/embeddings")
        others = [client.get(f"{prefix}{path}").json()["error"] for path in ("/v10", "/agents/desk/what")]
    message = f"There is no such route. {prefix}/openapi.json lists them."
    error = {"message": message, "type": "invalid_request_error", "param": None, "code": None}
    assert (unknown.status_code, unknown.json()) == (404, {"error": error})
    assert others == [message, message]


def test_a_page_of_another_origin_may_read_the_session_of_a_chat_completion(folder):
    origin = "http://127.0.0.1:3000"
    app = make_app(protocols=["openai"], allowed_origins=[origin])
    body = {"model": "desk", "messages": [{"role": "user", "content": "Hi."}]}
    with TestClient(app, "http://localhost", headers={**OPERATOR, "origin": origin}) as client:
        headers = client.post("/v1/chat/completions", json=body).headers
    assert headers["x-session-id"] and "X-Session-Id" in headers["access-control-expose-headers"]
