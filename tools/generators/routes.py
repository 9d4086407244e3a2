"""The reference of the server's routes, from the description that it serves."""

from starlette.testclient import TestClient

from elsai import Agent
from elsai.server import create_app
from elsai.testing import ScriptedModel
from tools.generators.machine import NOTICE

_OPENING = """# Routes

These are all the routes of a [server](../operate/serving.md) with every [protocol](../operate/protocols.md).
Its `/openapi.json` has the shapes of their bodies too, so a client can be generated from it. The routes that
are marked `x-internal` there are the console's, and may change in any release.

What gets 202 is durable. An `Idempotency-Key` on a POST to a session counts once there, and a repeat gets the
same reply. Half of a surrogate pair, which JavaScript leaves where it cuts an emoji, becomes U+FFFD.

A refusal is `{"error": "its cause"}`, or in another protocol that one's own error.

| Status | Cause |
|---|---|
| 400, 415 | bad input, or a body that is not `application/json` |
| 401, 403 | who you are |
| 404 | a session that does not exist, or that you may not see |
| 409 | a session that is busy, paused or sleeping |
| 410 | an answer to a question that has expired |
| 413, 429 | a [limit](../operate/deploying.md) |
| 422 | a key that was used for something else |
| 503 | the server is shutting down |

In a chat, by the AI SDK, AG-UI or Chat Completions, a message is known by its id or its place, also after a
restart. It may have `max_body_bytes`, and the earlier ones `max_history_bytes`. Up to 20 messages wait their
turn. A file may be PNG, JPEG, GIF, WebP, PDF, or text in UTF-8, UTF-16 or Windows-1252, and any other gets
400. In the first two, a part of another kind, such as `data-*`, reaches the model as JSON, and a message that
is typed past a client's tool call gives that call an error result.
"""


def reference() -> str:
    agent = Agent(ScriptedModel([]), name="NAME")
    app = create_app([agent], store=":memory:", token="t" * 32, protocols=["openai", "mcp", "a2a"])
    client = TestClient(app, base_url="http://127.0.0.1", headers={"Authorization": f"Bearer {'t' * 32}"})
    sections = []
    for path, operations in client.get("/openapi.json").json()["paths"].items():
        if path.startswith("/console/"):  # these are the page's own, and may change
            continue
        for method, operation in operations.items():
            text = "\n\n".join(filter(None, (operation.get("summary"), operation.get("description"))))
            sections.append(f"## {method.upper()} {path}\n\n{text}\n")
    return "\n".join([NOTICE + _OPENING, *sections])
