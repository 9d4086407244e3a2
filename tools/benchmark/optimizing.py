"""What `optimize` claims. Run it from the project's folder, with the Python in .venv-test.

`chance N` makes N searches in which no prompt is better, and `planted N` N in which one is.
`local` makes one with the local model, whose calculator goes unmentioned in its prompt.
"""

import random
import sys

sys.path.insert(0, ".")

from elsai import Agent
from elsai.evals import Case, optimize
from elsai.tools.builtin import calculator
from tests.evals.planted import RULES, Lucky, cases


class Helped(Lucky):
    """As `Lucky`, but the rule that a question needs turns four failures in five into passes."""

    def answer(self, request, question):
        has_its_rule = RULES["euros" if "much" in question else "days"] in request.system_prompt
        luck = random.Random(f"{self.seed} {request.system_prompt} {question} again").random()
        return "7 euros, 7 days" if has_its_rule and luck < 0.8 else super().answer(request, question)


def simulate(model, searches):
    for count in (12, 20, 50):
        agents = (Agent(model(seed), system_prompt="Be brief.") for seed in range(searches))
        results = [optimize(agent, cases(count), max_rounds=6) for agent in agents]
        tested = sum(each.candidate is not None for each in results)
        claimed = sum(each.is_better for each in results)
        print(
            f"{count} cases: of {searches} searches, {tested} found a prompt, and {claimed} claimed a gain."
        )


def with_the_local_model():
    numbers = random.Random(0)
    pairs = [(numbers.randrange(1000, 9999), numbers.randrange(100, 999)) for _ in range(24)]
    products = [Case(f"{a} * {b}", f"What is {a} * {b}?", expected=str(a * b)) for a, b in pairs]
    with Agent("local", tools=[calculator], system_prompt="Be brief.") as agent:
        best = optimize(agent, products, max_rounds=6, max_concurrency=1, on_status=print)
    print(best)
    print(f"The candidate: {best.candidate!r}")


if sys.argv[1] == "local":
    with_the_local_model()
else:
    simulate({"chance": Lucky, "planted": Helped}[sys.argv[1]], int(sys.argv[2]))
