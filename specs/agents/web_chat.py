"""A chat API for refunds.yaml. Any number of these processes can share one store.

Each customer sees only their own sessions, and cannot approve their own refunds: the operator does that, in
the console.

Run it with `CHAT_KEYS=key-of-ada=ada uvicorn --app-dir specs/agents web_chat:app`.
"""

import os
import secrets
from pathlib import Path

from elsai import load_agent
from elsai.server import create_app

USERS_BY_KEY = dict(pair.rsplit("=", 1) for pair in os.environ["CHAT_KEYS"].split())


def authenticate(request):
    """Say who is asking. Put your own login here."""
    given = request.headers.get("x-api-key", "").encode()
    for key, user in USERS_BY_KEY.items():
        if secrets.compare_digest(key.encode(), given):
            return {"caller": user}
    return None


agent = load_agent(Path(__file__).with_name("refunds.yaml"), store=os.environ.get("ELSAI_STORE", "chat.db"))
# With no `may_answer`, customers cannot approve their own refunds. Whoever holds ELSAI_TOKEN does.
app = create_app([agent], authenticate=authenticate, show_tools=["refund"])
