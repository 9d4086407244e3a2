"""An eval of a scripted agent. Its argument is a framework, where the trials are kept, and their number.

A trial is one call to an async tool and an answer, graded by what it contains. Fifty run at once.
"""

import json
import sys
import tempfile

from workloads import Timer, megabytes

AT_ONCE = 50


async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def with_elsai(place, count):
    from elsai import Agent
    from elsai.evals import Case, Contains, evaluate, grade
    from elsai.models import ModelResponse

    class Scripted:
        async def stream(self, request):
            call = {"toolUse": {"toolUseId": "1", "name": "add", "input": {"a": 1, "b": 2}}}
            block = call if len(request.messages) == 1 else {"text": "It is 3."}
            yield ModelResponse({"role": "assistant", "content": [block]})

    agent = Agent(Scripted(), tools=[add])
    store = None if place == "memory" else f"{tempfile.mkdtemp()}/evals.db"
    with Timer() as timer:
        cases = [Case(f"case {number}", "Add.", "3") for number in range(count)]
        report = evaluate(agent, cases, store=store, max_concurrency=AT_ONCE)
    assert (report.score, len(report.store.logs())) == (1, count)
    if store is None:
        return {"wall_s": timer.wall}

    before = megabytes("VmRSS")
    with Timer() as grading:
        assert grade(store, [Contains("3")]).score == 1
    return {"wall_s": timer.wall, "grade_s": grading.wall, "grade_mb": max(megabytes("VmRSS") - before, 0)}


def with_pydantic_ai(place, count):
    from pydantic_ai import Agent, messages
    from pydantic_ai.models import Model
    from pydantic_evals import Case, Dataset
    from pydantic_evals.evaluators import Contains

    class Scripted(Model):
        model_name = system = "scripted"

        async def request(self, history, *_):
            call = messages.ToolCallPart("add", {"a": 1, "b": 2})
            return messages.ModelResponse([call if len(history) == 1 else messages.TextPart("It is 3.")])

    agent = Agent(Scripted(), tools=[add])

    async def task(prompt):
        return (await agent.run(prompt)).output

    with Timer() as timer:
        cases = [Case(name=f"case {number}", inputs="Add.") for number in range(count)]
        dataset = Dataset(name="sums", cases=cases, evaluators=[Contains("3")])
        report = dataset.evaluate_sync(task, max_concurrency=AT_ONCE, progress=False)
    assert (report.averages().assertions, len(report.cases)) == (1, count)
    return {"wall_s": timer.wall}


if __name__ == "__main__":
    name, *job = json.loads(sys.argv[1])
    print(json.dumps(globals()[f"with_{name}"](*job)))
