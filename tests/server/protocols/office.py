"""The desk and two more agents, behind every protocol. Run as a program, it takes a store and a port."""

import sys
from base64 import b64decode
from dataclasses import dataclass

from elsai import Agent
from elsai.core.data.media import base64_of
from elsai.models import ModelResponse
from elsai.server import create_app
from elsai.server._protocols.optional import MODULES
from tests.server.desk import TOKEN, Obedient, agents, authenticate


@dataclass
class Parcel:
    order: int
    city: str
    note: str | None = None


class Mirror:
    """Says each thing that it was sent, with an image as its bytes in hexadecimal."""

    async def stream(self, request):
        blocks = [block for each in request.messages if each["role"] == "user" for block in each["content"]]
        seen = [block.get("text") or _in_brief(block) for block in blocks]
        yield ModelResponse({"role": "assistant", "content": [{"text": " | ".join(seen)}]})


def _in_brief(block):
    return b64decode(base64_of(block["image"])).hex() if "image" in block else block["document"]["name"]


def make_app(store, more_agents=(), **options):
    """Only callers whose names begin with "boss" may answer."""
    typed = Agent(Obedient(), name="typed", output_type=Parcel)
    defaults = {
        "store": store,
        "token": TOKEN,
        "authenticate": authenticate,
        "may_answer": lambda labels, info, interrupt: labels["caller"].startswith("boss"),
        "protocols": list(MODULES),
        "max_caller_requests": 10**6,
    }
    return create_app([*agents(), typed, Agent(Mirror(), name="mirror"), *more_agents], **defaults | options)


if __name__ == "__main__":
    import uvicorn

    uvicorn.run(make_app(sys.argv[1]), host="127.0.0.1", port=int(sys.argv[2]), log_level="warning")
