"""What the tests of rewinds share."""

from elsai import ToolContext, tool
from elsai.agent._agent import session_of
from elsai.core import orders
from elsai.runtime import Sender, Terms
from elsai.testing import tool_call
from tests.support import user


class Till:
    """A tool that must not run twice."""

    def __init__(self, **options):
        self.refunds = []

        def refund(euros: int, context: ToolContext) -> str:
            self.refunds.append(euros)
            context.state.set("refunded", sum(self.refunds))
            return f"Refund {len(self.refunds)}."

        self.tool = tool(refund, **options)


def refund(euros):
    return tool_call("refund", euros=euros)


def refunds_forty(request):
    return "Done." if "toolResult" in request.messages[-1]["content"][0] else refund(40)


def texts(agent):
    return [block["text"] for message in agent.messages for block in message["content"] if "text" in block]


def regenerate(agent, key=None, text="again"):
    """Submit a rewind and a prompt as one, as a chat client does."""
    session = session_of(agent)
    prompt = orders.Prompt(messages=[user(text)])
    return Sender(session.live, session.seed).rewind(None, Terms(key, agent.name), prompt)
