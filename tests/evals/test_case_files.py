"""Files of cases with other people's columns."""

import csv
import gzip
import json
from pathlib import Path

import pytest

from elsai import Agent
from elsai.errors import ConfigError
from elsai.evals import Contains, evaluate
from elsai.evals._case_files import read_cases
from elsai.testing import ScriptedModel

pytestmark = pytest.mark.usefixtures("folder")

CHOICE = {"question": "Which is even?", "subject": "math", "choices": ["3", "4", "5"], "answer": 1}


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def read(name, text):
    Path(name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    return read_cases(Path(name), Contains, None, has_graders=True)


def test_other_columns_become_labels_as_they_were_typed(caplog):
    [case] = read("a.csv", ",prompt_id,prompt,expected,label,Best Source,labels\n0,0130,Hi.,1.10,NO,Atlas,x")
    assert (case.prompt, case.expected) == ("Hi.", "1.10")
    assert case.labels == {"prompt_id": "0130", "label": "NO", "Best Source": "Atlas", "labels": "x"}
    assert not caplog.text


def test_yaml_values_stay_as_they_were_typed():
    [case] = read("a.yaml", "- {prompt: 12:30, expected: 0130, labels: {country: NO}, version: 1.10}")
    assert (case.prompt, case.expected, case.labels) == (
        "12:30",
        "0130",
        {"country": "NO", "version": "1.10"},
    )


def test_a_column_that_does_not_fit_in_every_row_is_named_and_left_out(caplog):
    first = {"prompt": "a", "key": 1, "hard": True, "test": "x", "kwargs": [{}], "a=b": "c", "eval.run": "d"}
    cases = read("a.jsonl.gz", lines(first, {"prompt": "b", "test": "x" * 1025, "key": float("nan")}))
    assert [case.labels for case in cases] == [{"key": "1", "hard": "true"}, {}]
    assert "left out: a=b, eval.run, kwargs, test." in caplog.text


def test_a_wide_table_leaves_room_for_the_labels_of_the_agent_and_the_eval(caplog):
    Path("a.jsonl").write_text(lines({"prompt": "Hi.", "expected": "Hi"} | {f"c{n}": n for n in range(99)}))
    assert evaluate(Agent(ScriptedModel(["Hi."]), labels={"c0": "ours", "team": "x"}), "a.jsonl").score == 1
    assert "left out: c32, " in caplog.text


def test_a_cell_may_be_long_and_the_csv_modules_limit_stays():
    limit = csv.field_size_limit()
    [case] = read("a.csv", f'prompt,expected\n"{"word," * 40_000}",a')
    assert len(case.prompt) == 200_000 and csv.field_size_limit() == limit


def test_prompts_that_begin_alike_get_names_of_their_own():
    cases = read(
        "a.jsonl", lines({"prompt": "Hi."}, {"prompt": "Hi."}, {"prompt": "a"}, {"name": "a", "prompt": "b"})
    )
    assert [case.name for case in cases] == ["Hi.", "Hi. #2", "a #2", "a"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", lines({"question": "Six sevens?", "answer": "6*7=<<6*7=42>>42\n#### 42"})),
        ("a.csv", "Question,Answer\nSix sevens?,42"),
        ("a.json", json.dumps({"canary": "x", "examples": [{"input": "Six sevens?", "target": "42"}]})),
        ("a.json", json.dumps({"prompt": {"0": "Six sevens?"}, "expected": {"0": 42}})),
        ("a.json", lines({"problem": "Six sevens?", "answer": 42}, {"problem": "One?", "answer": 1})),
    ],
)
def test_a_datasets_question_and_answer_are_the_prompt_and_what_is_expected(name, text):
    case = read(name, text)[0]
    assert (case.prompt, case.expected, case.labels) == ("Six sevens?", "42", {})


def test_beside_a_prompt_an_answer_is_only_a_label():
    [case] = read("a.csv", "prompt,question,answer\nHi.,q7,yes")
    assert (case.prompt, case.expected, case.labels) == ("Hi.", None, {"question": "q7", "answer": "yes"})


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.jsonl", lines(CHOICE)), ("a.csv", "Question,A,B,C,D,Answer,subject\nWhich is even?,3,4,5,,B,math")],
)
def test_a_multiple_choice_question_shows_its_choices_and_passes_only_on_the_right_one(name, text):
    [case] = read(name, text)
    assert case.prompt.startswith("Which is even?\n\nA. 3\nB. 4\nC. 5\n\n") and case.labels == {
        "subject": "math"
    }
    replies = ["Not A. [[B]]", "It is four.\n**[[B]]**", "Not (B). [[A]]"]
    assert [evaluate(Agent(ScriptedModel([reply])), name).score for reply in replies] == [1, 1, 0]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([{"prompt": "a", "expected": "b"}, {"prompt": "b", "expectd": "c"}], "line 2: .*mean 'expected'"),
        ([{"prompt": "a", "called": "b", "never_caled": "c"}], "mean 'never_called'"),
        ([{"prompt": "a", "label": {"b": "c"}}], "mean 'labels'"),
        ([{"promt": "a"}], "mean 'prompt'"),
        ([{"instruction": "a", "input": "b"}], "Both 'input' and 'instruction'"),
        ([CHOICE | {"answer": 3}], "index from 0"),
        ([CHOICE | {"choices": "['3' '4']"}], "must be a list"),
    ],
)
def test_what_is_mistyped_or_ambiguous_is_refused(rows, cause):
    with pytest.raises(ConfigError, match=cause):
        read("a.jsonl", lines(*rows))


def test_a_prompt_that_could_not_be_a_name_still_gets_one():
    [case] = read("a.jsonl", lines({"prompt": "a\0b\ud83d"}))
    assert case.name == "a?b\\ud83d"
