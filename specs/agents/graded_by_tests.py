"""Evaluate a coding agent by running tests in the files that each trial has left.

A model wrote that code, so the tests run in a workspace's shell too, with no network. They are mounted
read-only, and the agent never sees them. Code that is written to cheat can still fake their output, so read a
few trials that pass, with `elsai files LOG --diff --store .elsai/evals.db`. It needs bubblewrap.
"""

import re
import shlex
from pathlib import Path
from tempfile import TemporaryDirectory

from elsai import Agent
from elsai.evals import Case, Score, Trial, evaluate
from elsai.hooks import AfterToolCallEvent
from elsai.testing import ScriptedModel, tool_call
from elsai.tools import Workspace

TASK = Path(__file__).resolve().parent / "slug"
CHECKS = TASK / "checks"
RUN_THE_TESTS = f"python3 -m unittest discover -s {shlex.quote(str(CHECKS))} -p 'check_*.py'"
ALL_PASSED = re.compile(r"Ran [1-9]\d* tests? in \S+\s+OK\s+\[Exit code 0\]\Z")

coder = Agent(
    system_prompt="You fix code in your workspace.",
    tools=[Workspace(template=TASK / "starter")],
)
cases = [Case("slug", "Make slug() in slug.py do what its docstring says.")]


async def run_confined(command: str, folder: str) -> str:
    """Give the output of a command, which a workspace's shell runs in a private copy of a folder."""
    script = ScriptedModel([tool_call("shell", command=command), "Done."])
    runner = Agent(script, tools=[Workspace(template=folder, mounts=[CHECKS])])
    await runner.invoke_async("Run it.")
    [call] = [event for event in runner.log if isinstance(event, AfterToolCallEvent)]
    return str(call.result["content"][0]["text"])


async def passes_the_tests(trial: Trial) -> Score:
    """Only plain files are copied, so no link that the model has made is followed."""
    with TemporaryDirectory() as folder:
        for path, content in (await trial.files_async()).items():
            Path(folder, path).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, path).write_bytes(content)
        output = await run_confined(RUN_THE_TESTS, folder)
    return Score(1) if ALL_PASSED.search(output) else Score(0, output[-500:])


if __name__ == "__main__":
    print(evaluate(coder, cases, [passes_the_tests], trials=2, store=".elsai/evals.db"))
