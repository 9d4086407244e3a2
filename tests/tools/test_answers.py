"""A typed answer is found among thinking, prose and fences, or asked for again."""

import json

import pytest

from tests.support import scripted

DRAFT = '{"text": "draft"}'
REAL = '{"text": "real"}'
TRICKY = json.dumps({"text": "Use ```json\n{}\n``` after <think> and </think>."})


def fenced(text, language="json", end="\n"):
    return f"```{language}{end}{text}{end}```"


def answer_to(reply):
    agent, _ = scripted(reply, '{"text": "asked again"}')
    return agent("Go.", output_type=dict[str, str]).output["text"]


@pytest.mark.parametrize(
    "reply",
    [
        f"<think>{fenced(DRAFT)}</think>\n{REAL}",
        f"<think>\n{fenced(DRAFT)}\n</think>\nHere:\n{fenced(REAL)}\nEnjoy.",
        f'<THINKING>An open " and an open ``` {DRAFT}</THINKING>{REAL}',
        f"Let me see. {fenced(DRAFT)}\n</think>\n\n{REAL}",
        f"[THINK]{fenced(DRAFT)}[/THINK]{REAL}",
        f"<think>a</think><think>{DRAFT}</think>{REAL}<think>{fenced(DRAFT)}</think>",
        fenced(REAL, end="\r\n"),
        fenced(REAL, end=""),
        fenced(REAL, language="", end=" "),
        fenced(REAL, language="JSON"),
        f'You asked for {{"text": str}}:\n{fenced(REAL)}\nSee:\n[1]',
        f"````json\n{REAL}\n````",
        f'A 5" nail {{as asked}} [1]:\n{fenced(REAL)}',
        f"{fenced('print(1)', 'python')}\ngives\n{fenced(REAL)}",
    ],
)
def test_the_real_answer_is_taken(reply):
    assert answer_to(reply) == "real"


@pytest.mark.parametrize(
    "reply",
    [TRICKY, fenced(TRICKY), fenced(TRICKY, end=""), f"<think>No.</think>{TRICKY}", f"So: {fenced(TRICKY)}"],
)
def test_fences_and_tags_inside_a_string_are_only_text(reply):
    assert answer_to(reply) == json.loads(TRICKY)["text"]


@pytest.mark.parametrize(
    "reply",
    [
        f"<think>{fenced(DRAFT)}</think>",
        f"<think>{fenced(DRAFT)}",
        f"{fenced(DRAFT)}\nOr rather:\n{fenced(REAL)}",
        f"{fenced(DRAFT)}\nOr rather: {REAL}",
        f"{fenced(DRAFT)}\nOr rather: {{'text': 'real'}}",
        f"{REAL}\nI first had:\n{fenced(DRAFT)}",
        f"{fenced(DRAFT)}\nOr rather:\n```json\n{REAL}",
        f"<draft>{fenced(DRAFT)}</draft>{REAL}",
    ],
)
def test_when_in_doubt_the_model_is_asked_again(reply):
    assert answer_to(reply) == "asked again"


@pytest.mark.parametrize(("kind", "reply"), [(int, "4"), (list[int], "[4]"), (str, '"four"'), (bool, "true")])
def test_a_fenced_draft_does_not_beat_a_bare_value_of_any_type(kind, reply):
    draft = {int: "3", list[int]: "[3]", str: '"three"', bool: "false"}[kind]
    agent, _ = scripted(f"{fenced(draft)}\nNo, it is {reply}.", reply)
    assert agent("Go.", output_type=kind).output == json.loads(reply)


def test_text_on_both_sides_of_thinking_is_not_run_together():
    agent, _ = scripted("1<think>No.</think>2", "2")
    assert agent("Go.", output_type=int).output == 2
