"""An agent to serve in tests, whose tools wait. Its model is the desk's."""

from datetime import timedelta

from elsai import Agent, Wait, tool
from elsai.server import create_app
from elsai.tools import ToolRetryStrategy
from tests.server.desk import TOKEN, Obedient, authenticate

DAY = timedelta(days=1)


def track(order: int) -> Wait:
    """Wait for a parcel."""
    return Wait(until=DAY, signal="SECRET-signal")


def snoop(order: int) -> Wait:
    """Wait, out of a caller's sight."""
    return Wait(until=DAY / 2, signal="SECRET-other")


@tool(approval=True)
def book(order: int) -> Wait:
    """Wait, once approved."""
    return Wait(signal="booked")


@tool(approval=True, approval_timeout=DAY)
def refund(order: int) -> str:
    """Pay money back."""
    return "Paid."


@tool(approval=True, approval_timeout=1)
def hurry(order: int) -> str:
    """Ask, though not for long."""
    return "Hurried."


@tool(retry_strategy=ToolRetryStrategy(max_attempts=2, initial_delay=3600, max_delay=3600))
def stumble(order: int) -> str:
    """Fail, and be tried again much later."""
    raise RuntimeError("SECRET exception")


def make_app(store=None, clerks_tool=refund):
    clerk = Agent(Obedient(), tools=[clerks_tool], name="clerk")
    tools = [track, snoop, book, refund, hurry, stumble, clerk.as_tool()]
    return create_app(
        [Agent(Obedient(), tools=tools, name="desk", store=store)],
        token=TOKEN,
        authenticate=authenticate,
        may_answer=lambda labels, info, interrupt: labels["caller"] == "boss",
        show_tools=["track", "stumble", "clerk"],
    )
