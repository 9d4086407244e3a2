"""The reference of the server's routes, from the description that it serves."""

from starlette.testclient import TestClient

from elsai import Agent
from elsai.server import create_app
from elsai.testing import ScriptedModel
from tools.generators.machine import NOTICE

_OPENING = """# Routes

These are all the routes of a [server](../operate/serving.md) with every [protocol](../operate/protocols.md).
Its `/openapi.json` has the shapes of their bodies too.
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
