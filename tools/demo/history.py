"""Give the store at this path four weeks of made-up conversations with the agent in support.py.

They are real runs, on a clock that is set back. The last of them waits for an answer.
"""

import logging
import random
import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import time_machine
from support import ByRule, make_agent

from elsai import Worker
from elsai.errors import ModelError

DAYS = 28
CUSTOMERS = {"ada": "Acme, Inc.", "bo": "Acme, Inc.", "cleo": "Acme, Inc.", "dev": "Globex", "eli": "Initech"}
USUAL_PROMPTS = (
    "Where is order {}?",
    "Has order {} left the warehouse yet?",
    "I placed order {} last week and have heard nothing. What is going on?",
    "What was in order {}?",
)
REFUND = "Please refund order {}, 35 euros. It arrived broken."
FAILURE = "Translate the invoice for order {} into German."


def converse(agent, caller, order, prompt):
    session = agent.session(f"ticket-{order}", labels={"caller": caller, "tenant": CUSTOMERS[caller]})
    with suppress(ModelError):
        return session, session(prompt.format(order))
    return session, None


def live_a_day(agent, clock, chance, orders):
    for _ in range(chance.randint(2, 7)):
        clock.shift(timedelta(minutes=chance.randint(20, 110)))
        prompt = chance.choices([*USUAL_PROMPTS, REFUND, FAILURE], [4, 3, 3, 2, 2, 1.5])[0]
        session, result = converse(agent, chance.choice(list(CUSTOMERS)), next(orders), prompt)
        if result is not None and result.interrupts:
            clock.shift(timedelta(minutes=4))
            session.resume({result.interrupts[0].id: True})
        if chance.random() < 0.4:
            session.feedback(0 if result is None else chance.choice([1, 1, 1, 0.5]))


def fill(path):
    now = datetime.now(UTC)
    chance = random.Random(7)
    orders = iter(range(1001, 2000))
    with time_machine.travel(now - timedelta(days=DAYS)) as clock:

        async def pause(seconds):
            clock.shift(timedelta(seconds=seconds))

        with make_agent(ByRule(pause), path) as agent:
            for days_ago in range(DAYS, 0, -1):
                clock.move_to(now - timedelta(days=days_ago))
                Worker([agent]).run(once=True)
                live_a_day(agent, clock, chance, orders)
            clock.move_to(now - timedelta(minutes=50))
            Worker([agent]).run(once=True)
            for caller, prompt in (
                ("ada", "Remember that I want parcels left with my neighbour at number 12."),
                ("dev", "Remember that I am away until March."),
                ("cleo", "Chase the carrier about order {}, please."),
                ("eli", FAILURE),
                ("bo", USUAL_PROMPTS[0]),
                ("ada", "Refund order {}, 40 euros. The lamp flickers."),
            ):
                clock.shift(timedelta(minutes=7))
                converse(agent, caller, next(orders), prompt)


if __name__ == "__main__":
    logging.disable(logging.ERROR)  # the failures are meant
    fill(sys.argv[1])
