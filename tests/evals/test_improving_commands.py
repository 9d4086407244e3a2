"""`elsai cases` and `elsai optimize`."""

import json
from pathlib import Path

import pytest

from elsai import Agent
from elsai._util.yaml import parse_yaml
from elsai.errors import ModelError
from elsai.evals import Called, evaluate
from elsai.testing import ScriptedModel
from tests.evals.agents import Ruled, calls_then_repeats, last_text, ruled
from tests.evals.planted import RULES, cases
from tests.support import elsai_here

STORE = ".elsai/log.db"


def rows():
    return parse_yaml(Path("out/cases.yaml").read_text("utf-8"), as_text=True)


def rated(name, *ratings):
    """A log with a prompt for each rating, which is a score and a comment, or `None`."""
    agent = ruled(last_text, store=STORE, session_id=name)
    for number, rating in enumerate(ratings, 1):
        agent(f"Prompt {number} of {name}.")
        if rating is not None:
            agent.feedback(rating[0], comment=rating[1])
    return agent


def test_bad_ratings_become_cases_with_rubrics_and_those_with_no_comment_are_named(folder):
    rated("t-1", None, (0, "Wrong order."), (1, "Great!")).rewind(before=2)
    rated("t-2", (0, None))

    done = elsai_here("cases", "--max-score", 0, "-o", "out")

    assert (
        "Added 2 cases" in done.output
        and "still need a grader, such as `expected` or `rubric`: t-2#1." in done.output
    )
    first, second = rows()
    assert (first["name"], first["invocation"], "rubric" in second) == ("t-1#2", "2", False)
    assert first["rubric"] == "The answer avoids this complaint: Wrong order."
    assert "Prompt 3" not in Path("out", first["log"]).read_text()

    with Path("out/cases.yaml").open("a") as file:
        file.write("  expected: fixed  # mine")
    rated("t-3", (0.25, "Slow."), (0.75, "Good enough."))
    again = json.loads(
        elsai_here("cases", "--max-score", 1, "--label", "x=y", "-o", "out", "--json", code=2).stdout
    )
    assert "no such runs" in str(again)
    assert (
        "Added 4 cases to out/cases.yaml. It had 2 of them already."
        in elsai_here("cases", "-o", "out").output
    )
    assert "expected: fixed  # mine" in Path("out/cases.yaml").read_text()
    assert [row["name"] for row in rows() if "rubric" in row] == ["t-1#2", "t-3#1"]

    kept = Path("out/cases.yaml").read_text().rpartition("- name:")[0]
    Path("out/cases.yaml").write_text(kept)
    assert "Added 0 cases" in elsai_here("cases", "-o", "out").output

    Path(".elsai").rename("gone")
    model = Ruled(lambda request: '{"reason": "", "passed": true}' if request.system_prompt else "Fixed.")
    assert evaluate(Agent(model), "out/cases.yaml", [lambda _: True]).score == 1


def test_a_forks_run_is_a_case_though_its_history_has_a_sub_agent(folder):
    helper = ruled(last_text, name="helper")
    agent = ruled(calls_then_repeats("helper", prompt="Help."), tools=[helper.as_tool()], store=STORE)
    agent("One.")
    agent.fork()("Two.")
    elsai_here("cases", "--forks", "-o", "out")
    assert [each.score for each in evaluate(agent, "out/cases.yaml", [Called("helper")]).outcomes] == [1, 1]


def test_a_prompt_and_its_retry_are_one_case(folder):
    agent = Agent(ScriptedModel([ModelError("Down."), "Up."]), store=STORE, session_id="t-1")
    with pytest.raises(ModelError):
        agent("Hi.")
    agent.feedback(0, comment="It crashed.")
    agent.resume(retry=True)
    agent.feedback(0, comment="Too terse.")
    elsai_here("cases", "-o", "out")
    assert [row["rubric"] for row in rows()] == ["The answer avoids this complaint: It crashed.\nToo terse."]


@pytest.mark.parametrize(
    "comment", ["a: b\n- c # d", "\x1b[31m\x00\x85\u2028 ¿😀 \ufeff\ufffe", "'\"\\ {{ x }} ${HOME}\r\n\tend"]
)
def test_any_comment_and_any_name_stay_text(folder, comment):
    rated("../yes: 1", (0, comment))
    elsai_here("cases", "-o", "out")
    [row] = rows()
    assert (row["name"], row["rubric"].partition(": ")[2]) == ("../yes: 1#1", comment)
    assert Path("out", row["log"]).resolve().parent == Path("out/logs").resolve()


def test_redacting_covers_the_comment_the_name_and_the_log(folder):
    rated("ada@example.com", (0, "Mail ada@example.com."))
    elsai_here("cases", "-o", "plain")
    assert "new folder" in elsai_here("cases", "-o", "plain", "--redact", "Prompt", code=2).output
    for _ in range(2):
        elsai_here("cases", "-o", "out", "--redact", r"\w+@example\.com")
    assert not any("ada@" in path.read_text() for path in Path("out").rglob("*.*"))
    model = Ruled(lambda _: '{"reason": "", "passed": true}')
    assert evaluate(Agent(model), "out/cases.yaml").score == 1


@pytest.mark.parametrize("text", ["cases:\n  - prompt: Hi.\n", "[{prompt: Hi.}]", "- [unclosed"])
def test_a_file_that_cannot_be_added_to_is_left_as_it_is(folder, text):
    rated("t-1", (0, "Bad."))
    Path("out").mkdir()
    Path("out/cases.yaml").write_text(text)
    assert "cases.yaml" in elsai_here("cases", "-o", "out", code=2).output
    assert Path("out/cases.yaml").read_text() == text


def test_optimize_writes_only_a_better_prompt_and_only_to_a_new_file(folder):
    Path("shop.py").write_text("from tests.evals.planted import planted\n\nagent = planted()\n")
    lines = [
        json.dumps({"name": each.name, "prompt": each.prompt, "expected": each.expected}) for each in cases()
    ]
    Path("cases.jsonl").write_text("\n".join(lines))
    command = ["optimize", "shop.py:agent", "cases.jsonl", "-o", "prompt.txt"]

    poor = elsai_here(*command, "--max-cost", 0.3, code=1)
    assert "No better prompt was found" in poor.stdout and not Path("prompt.txt").exists()

    done = elsai_here(*command, "--max-cost", 5, "--resume", "--json")
    assert "Round 1 of at most 20" in done.stderr and "Spent: $" in done.stderr
    assert Path("prompt.txt").read_text() == json.loads(done.stdout)["system_prompt"] + "\n"
    assert RULES["days"] in Path("prompt.txt").read_text()
    assert "never changes a file" in elsai_here(*command, code=2).output
