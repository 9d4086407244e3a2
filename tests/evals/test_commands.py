"""`elsai eval`, `backtest` and `bisect`, and the files that they read and write."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from elsai.errors import ConfigError
from elsai.evals import Contains
from elsai.evals._case_files import read_cases
from tests.support import elsai_here

HOSTILE = "<script>alert(1)</script>\x1b[2J\x07"
PARTS = """
import os
from elsai.testing import ScriptedModel, tool_call

def refund(order: int) -> str:
    "Pay money back."
    open("paid", "a").write("x")
    return "Refunded."

class Model:
    model_id = "ruled"

    async def stream(self, request):
        print("A model's own print.")
        block = request.messages[-1]["content"][0]
        is_generous = "generous" in request.system_prompt or os.environ.get("SLIP")
        reply = block.get("text", "Done.")
        if is_generous and "text" in block:
            reply = tool_call("refund", order=7)
        async for item in ScriptedModel([reply]).stream(request):
            yield item

def breaks_on_three(trial):
    return str(trial.result) != "It is 3." or 1 / 0

def is_short(trial):
    return len(str(trial.result)) < 100
"""


@pytest.fixture(autouse=True)
def files(folder):
    Path("parts.py").write_text(PARTS)
    for name in ("strict", "generous"):
        agent = {
            "name": "shop",
            "model": {"use": "./parts.py:Model"},
            "system_prompt": f"Be {name}.",
            "tools": ["./parts.py:refund"],
        }
        Path(f"{name}.json").write_text(json.dumps(agent))
    cases = [{"name": f"case {n}", "prompt": f"It is {n}.", "expected": n} for n in range(11)]
    cases.append({"name": HOSTILE, "prompt": HOSTILE, "expected": "never"})
    Path("cases.jsonl").write_text("".join(json.dumps(case) + "\n" for case in cases))


def test_eval_scores_writes_its_reports_and_gates():
    flags = [
        "--trials",
        2,
        "--grader",
        "parts.py:is_short",
        "--junit",
        "out/j.xml",
        "--save-failures",
        "failed",
    ]
    done = elsai_here("eval", "strict.json", "cases.jsonl", *flags, "--min-score", 0.9)
    assert done.stdout.startswith("Score 0.92 (95% interval") and "\x1b" not in done.stdout
    command = next(line.split() for line in done.stdout.splitlines() if "elsai view" in line)
    elsai_here(*command[1:], "-o", "page.html")
    suite = ElementTree.parse("out/j.xml").getroot()[0]
    assert (suite.get("tests"), suite.get("failures"), suite.get("errors")) == ("13", "1", "0")
    [first, _] = Path("failed").iterdir()
    elsai_here("check", first)
    assert not Path(".elsai/log.db").exists()
    assert (
        "below 0.95" in elsai_here("eval", "strict.json", "cases.jsonl", "--min-score", 0.95, code=1).stderr
    )


def test_eval_fails_against_a_baseline_only_when_it_is_clearly_worse():
    saved = elsai_here("eval", "strict.json", "cases.jsonl", "--json").stdout
    Path("base.json").write_text(saved, "utf-16")  # as PowerShell's > writes it
    assert (
        "No clear change"
        in elsai_here("eval", "strict.json", "cases.jsonl", "--baseline", "base.json").stdout
    )
    done = elsai_here("eval", "generous.json", "cases.jsonl", "--baseline", "base.json", "--json", code=1)
    assert json.loads(done.stdout)["comparison"]["regressions"][0] == "case 0"
    assert (
        "not a report"
        in elsai_here("eval", "strict.json", "cases.jsonl", "--baseline", "strict.json", code=2).stderr
    )


def test_eval_fails_when_a_case_has_no_score_and_resumes():
    done = elsai_here("eval", "strict.json", "cases.jsonl", "--grader", "builtins:len", code=1)
    assert "no score for 11 trials" in done.stderr
    assert "own print" not in elsai_here("eval", "strict.json", "cases.jsonl", "--resume").stderr


def test_one_trial_with_no_score_fails_an_eval_in_every_output():
    flags = [
        "--grader",
        "parts.py:breaks_on_three",
        "--min-score",
        0.5,
        "--junit",
        "j.xml",
        "--html",
        "p.html",
    ]
    done = elsai_here("eval", "strict.json", "cases.jsonl", *flags, "--json", code=1)
    objection = "There is no score for 1 trial."
    assert json.loads(done.stdout)["objections"] == [objection] and objection in done.stderr
    assert ElementTree.parse("j.xml").find(".//testcase[@name='(the gate)']/failure").text == objection
    assert f"The eval fails. {objection}" in Path("p.html").read_text()

    done = elsai_here("eval", "strict.json", "cases.jsonl", *flags, "--allow-gaps")
    assert done.stdout.startswith("Score 0.83") and "The eval passes." in Path("p.html").read_text()


def test_nothing_is_spent_on_a_bad_row_or_a_place_that_cannot_be_written():
    Path("bad.csv").write_text("name,prompt,expected\na,Hi.,x\nb,,x\na,Hi.,x\nc,Hi.,\nd,Hi, you.,x\n")
    errors = elsai_here("eval", "strict.json", "bad.csv", code=2).stderr
    causes = [
        "row 3: It has no prompt",
        "row 4: The name 'a' is taken by row 2",
        "row 5: Nothing grades",
        "row 6: It has more",
    ]
    assert all(cause in errors for cause in causes) and "own print" not in errors
    for place in ("cases.jsonl", "."):
        assert (
            "own print"
            not in elsai_here("eval", "strict.json", "cases.jsonl", "--html", place, code=2).stderr
        )


def test_backtest_and_bisect_run_no_tool(monkeypatch):
    monkeypatch.setenv("SLIP", "1")
    elsai_here("run", "strict.json", "Hi.", "--session", "slipped")
    monkeypatch.delenv("SLIP")
    Path("paid").unlink()
    found = json.loads(
        elsai_here("bisect", "strict.json", "slipped", "--never-called", "refund", "--json").stdout
    )
    assert (found["session_id"], found["reply"]["calls"][0]["name"]) == ("slipped", "refund")
    assert (
        "Cannot tell"
        in elsai_here(
            "bisect", "strict.json", "slipped", "--called", "refund", "--junit", "b.xml", code=1
        ).stdout
    )

    elsai_here("rm", "slipped")
    elsai_here("run", "strict.json", "Hi.", "--session", "A/0", "--label", "week=1")
    elsai_here("export", "A/0", "-o", "a.jsonl")
    for number in range(1, 5):
        elsai_here("import", "a.jsonl", "--session", f"A/{number}")
    assert elsai_here("backtest", "strict.json", "--label", "week=1").stdout.startswith(
        "No clear change: 0 of 5 logs"
    )
    done = elsai_here("backtest", "generous.json", "--save-failures", "changed", "--junit", "j.xml", code=1)
    assert "an answer → refund, in 5 logs" in done.stdout
    assert ElementTree.parse("j.xml").getroot()[0].get("failures") == "5"
    again = elsai_here("backtest", "generous.json", "changed", "--control", "strict.json", "--json", code=1)
    assert (json.loads(again.stdout)["rate"], json.loads(again.stdout)["control_rate"]) == (1, 0)

    Path("logs.yaml").write_text(f"- {{log: {next(Path('changed').iterdir())}, never_called: refund}}")
    assert "1 call to refund" in elsai_here("eval", "generous.json", "logs.yaml").stdout
    assert not Path("paid").exists()


def read(name, data):
    Path(name).write_bytes(data if isinstance(data, bytes) else data.encode())
    cases = read_cases(Path(name), Contains, None, has_graders=False)
    return [(case.name, case.prompt, case.expected, len(case.graders)) for case in cases]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.csv", 'name,prompt,expected,never_called\n007,"Café, or\ntea?",1.10,a b\n'),
        (
            "a.CSV",
            "\ufeffName;Prompt ;EXPECTED;Never called;Notes\r\n;;\r\n"
            '007;"Café, or\r\ntea?";1.10;a, b;x;;\r\n',
        ),
        (
            "a.csv",
            'sep=;\nOur cases, March\n\nname;prompt;expected;never_called\n007;"Café, or\ntea?"; 1.10 ;a b',
        ),
        ("a.csv", 'name;prompt;expected;never_called\r007;"Café, or\rtea?";1.10;a b'.encode("cp1252")),
        (
            "a.txt",
            'name\tprompt\texpected\tnever_called\r\n007\t"Café, or\ntea?"\t1.10\ta b\r\n'.encode("utf-16"),
        ),
        (
            "a.yaml",
            'cases:\n- {name: 007, prompt: "Café, or\\ntea?", expected: 1.10, never_called: a b, rubric: ~}',
        ),
        (
            "a.jsonl",
            '\n{"name": "007", "prompt": "Café, or\\ntea?", "expected": 1.10, "never_called": ["a", "b"]}',
        ),
    ],
)
def test_files_as_people_save_them_load_alike(name, data):
    assert read(name, data) == [("007", "Café, or\ntea?", "1.10", 2)]


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.csv", "prompt\n東京の天気は。".encode("cp932"), "Save it as UTF-8"),
        ("a.csv", "name,text\na,b", "headings"),
        ("a.csv", "name,prompt,expectd\na,b,c", "Did you mean 'expected'"),
        ("a.csv", 'name,prompt,expected\na,b,c\nd,"e,f\ng,h,i', "row 3: It is not valid CSV"),
        ("a.csv", "name,prompt,expected\n", "has no cases"),
        ("a.xlsx", "PK", "CSV UTF-8"),
        ("a.jsonl", '{"prompt": "a", "expected": "b"}\n{"prompt"', "line 2"),
        ("a.yaml", "- {prompt: a, expected: {b: c}}", "case 1: expected is text"),
        ("a.yaml", "- {prompt: a, prompt: b}", "twice"),
        ("a.yaml", "- {log: gone.jsonl, expected: a}", "case 1"),
    ],
)
def test_a_bad_file_names_its_cause(name, data, cause):
    with pytest.raises(ConfigError, match=cause):
        read(name, data)


def test_a_baseline_that_shares_few_cases_is_refused_and_one_for_more_cases_needs_gaps_allowed():
    Path("base.json").write_text(elsai_here("eval", "strict.json", "cases.jsonl", "--json").stdout)
    lines = Path("cases.jsonl").read_text().splitlines()
    Path("renamed.jsonl").write_text(
        "\n".join([lines[0], *(line.replace("case", "test") for line in lines[1:11])])
    )
    Path("part.jsonl").write_text("\n".join(lines[:2]))
    done = elsai_here("eval", "strict.json", "renamed.jsonl", "--baseline", "base.json", code=2)
    assert "has 1 of these cases" in done.stderr
    part = ["eval", "strict.json", "part.jsonl", "--baseline", "base.json"]
    assert "nothing to compare with for 10 cases" in elsai_here(*part, code=1).stderr
    assert "No clear change" in elsai_here(*part, "--allow-gaps").stdout


def test_a_mistyped_heading_is_one_fault():
    Path("cases.csv").write_text("prompt,expectd\nOne,1\nTwo,2\n")
    with pytest.raises(ConfigError, match=r"^cases.csv, row 2, row 3: There is no key 'expectd'.*\?$"):
        read_cases(Path("cases.csv"), Contains, None, has_graders=False)


def test_a_backtest_of_too_few_logs_says_that_it_cannot_tell_and_a_needless_retry_says_so():
    elsai_here("run", "strict.json", "Hello.")
    assert elsai_here("backtest", "generous.json", code=1).stdout.startswith("Cannot tell: 1 of 1 log")
    elsai_here("backtest", "generous.json", "--allow-gaps")
    assert "nothing to retry" in elsai_here("resume", "strict.json", "last", "--retry").stderr


def test_a_json_list_under_the_name_of_json_lines_is_told_its_name():
    Path("list.jsonl").write_text(json.dumps([{"prompt": "Hi.", "expected": "Hi."}], indent=2))
    with pytest.raises(ConfigError, match=r"Name it \.json\.$"):
        read_cases(Path("list.jsonl"), Contains, None, has_graders=False)
