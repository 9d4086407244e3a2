"""What the tests of durable subscribers share."""

from base64 import b64encode

from elsai import Agent
from elsai.stores._backlogs import backlog_in, kind_for
from elsai.subscribers import DurableSubscriber
from elsai.testing import ScriptedModel, tool_call
from tests.loopback import Answer, Loopback
from tests.support import add

SECRET = "whsec_" + b64encode(b"a dummy key of thirty-two bytes!").decode()
OLD_SECRET = "whsec_" + b64encode(b"a dummy key of 24 bytes!").decode()
TAKEN = Answer(b"Thanks.", 202)


class Receiver:
    """Takes events, unless it `is_down`. `tries` has the key of every try."""

    def __init__(self):
        self.events = []
        self.contexts = []
        self.tries = []
        self.is_down = False

    def __call__(self, event, context):
        self.tries.append(context.idempotency_key)
        if self.is_down:
            raise ConnectionError("The CRM is down.")
        self.events.append(event)
        self.contexts.append(context)

    def of(self, session_id):
        return [event for event in self.events if event.session_id == session_id]


def webhook_receiver(*, is_listening=True):
    """A server that takes every request. Until it listens, it keeps its port and refuses connections."""
    server = Loopback(is_listening=is_listening)
    server.will(*[TAKEN] * 500)
    return server


def adds_once(request):
    return "Done." if "toolResult" in request.messages[-1]["content"][0] else tool_call("add", a=1, b=2)


def adder(receiver, store=None, *, event_type=None, when=None, **options):
    """An agent that calls `add` once for each prompt. With no receiver, it has no subscriber."""
    subscribers = [DurableSubscriber("crm", receiver, event_type=event_type, when=when)] if receiver else []
    options = {"name": "adder", "tools": [add], "subscribers": subscribers} | options
    return Agent(ScriptedModel([adds_once] * 200), store=store, **options)


def backlogs(store, agent="adder", name="crm"):
    return [backlog_in(record) for record in store.records(kind_for(agent, name))]
