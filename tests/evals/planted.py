"""An agent with a better prompt to find, and one with none. Run, it optimizes until its model kills it."""

import json
import os
import random
import re
import signal
import sys
from pathlib import Path

from elsai import Agent
from elsai.agent import AgentConfig, Price
from elsai.core.data.model import ModelResponse
from elsai.evals import Case, optimize

CONFIG = AgentConfig(prices={"planted": Price(input=0, output=1.25)})
TOKENS = 8000  # so a cent a call
RULES = {"euros": "Give amounts in euros.", "days": "Give times in days."}


class Planted:
    """As the agent, it names a unit only if its prompt has that rule. As the reflection, it adds one rule."""

    model_id = "planted"
    max_tokens = 8192

    def __init__(self, on_call=lambda request: None):
        self.on_call = on_call

    async def stream(self, request):
        self.on_call(request)
        text = request.messages[-1]["content"][0]["text"]
        reply = self.reflect(json.loads(text)) if is_a_reflection(request) else self.answer(request, text)
        usage = {"inputTokens": 1, "outputTokens": TOKENS}
        yield ModelResponse({"role": "assistant", "content": [{"text": reply}]}, "end_turn", usage)

    def answer(self, request, question):
        unit = "euros" if "much" in question else "days"
        return f"7 {unit}" if RULES[unit] in (request.system_prompt or "") else "7"

    def reflect(self, shown):
        reason = next(trial["reason"] for trial in shown["trials"] if trial["score"] < 1)
        return f"Here it is:\n```\n{shown['system_prompt']} {RULES[re.search('euros|days', reason)[0]]}\n```"


class Lucky(Planted):
    """Passes by chance, whatever its prompt. Some questions are harder than others."""

    def __init__(self, seed):
        super().__init__()
        self.seed = seed

    def answer(self, request, question):
        chance = random.Random(f"{self.seed} {question}").uniform(0.2, 0.8)
        luck = random.Random(f"{self.seed} {question} {request.system_prompt}").random()
        return "7 euros, 7 days" if luck < chance else "7"


def is_a_reflection(request):
    return (request.system_prompt or "").startswith("You improve")


def cases(count=20):
    return [
        Case(f"cost {number}", f"How much is order {number}?", "7 euros")
        if number % 2
        else Case(f"time {number}", f"How long will order {number} take?", "7 days")
        for number in range(count)
    ]


def planted(on_call=lambda request: None, **options):
    return Agent(Planted(on_call), **{"system_prompt": "Be brief.", "config": CONFIG} | options)


def bill_and_perhaps_die(request):
    """The ledger is the provider's own count. The file `kill-at` has the calls at which to die."""
    with open("ledger", "a") as ledger:
        ledger.write("x")
    if str(os.path.getsize("ledger")) in Path("kill-at").read_text().split():
        os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    agent = planted(bill_and_perhaps_die)
    best = optimize(agent, cases(), store="evals.db", resume=True, max_cost=float(sys.argv[1]))
    print(json.dumps(best.to_dict()))
