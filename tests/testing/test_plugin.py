"""The pytest plugin, and its `recorded_run` fixture."""

import shutil

from tests.support import ROOT

TEST = """
import os
import pytest
from elsai import Agent
from elsai.testing import ScriptedModel

@pytest.mark.parametrize("case", ["a/b"])
def test_number(recorded_run, case):
    script = [os.environ["REPLY"]] if "REPLY" in os.environ else []
    agent = Agent(ScriptedModel(script), system_prompt=os.environ.get("SYSTEM", "Count."))
    assert recorded_run(agent, os.environ.get("PROMPT", "How many?"), output_type=int).output == 7
"""


def test_a_run_is_recorded_once_and_then_verified_offline(pytester, monkeypatch):
    def run(*flags, **variables):
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            return pytester.runpytest_subprocess(*flags)

    pytester.makepyfile(test_it=TEST)
    run(REPLY="7").assert_outcomes(passed=1)
    assert len(list((pytester.path / "logs" / "test_it").glob("test_number*.jsonl"))) == 1
    run().assert_outcomes(passed=1)
    run(PROMPT="How few?").stdout.fnmatch_lines(["*expected: *How many?*", "*actual: *How few?*"])
    run(SYSTEM="Guess.").stdout.fnmatch_lines(
        ["Event 3 (BeforeModelCallEvent) differs in settings.system_prompt:", "*--elsai-record*"]
    )
    run("--elsai-record", SYSTEM="Guess.", REPLY="7").assert_outcomes(passed=1)
    run(SYSTEM="Guess.").assert_outcomes(passed=1)


def test_an_exported_log_is_never_recorded_over(pytester):
    golden = ROOT / "specs" / "logs" / "v1" / "everything.jsonl"
    shutil.copy(golden, pytester.path / "bug.jsonl")
    pytester.makepyfile(
        "from elsai import Agent\ndef test_bug(recorded_run): recorded_run(Agent(), log='bug.jsonl')"
    )
    pytester.runpytest_subprocess("--elsai-record").assert_outcomes(failed=1)
    assert (pytester.path / "bug.jsonl").read_bytes() == golden.read_bytes()
