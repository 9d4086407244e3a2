"""A run's result in words, for a client that can show only text.

A result already holds only what its person may see, so nothing here decides that.
"""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from elsai.core.data.frozen import to_json
from elsai.server._conversations.results import own_questions_in, status_of

_LIMITS = {
    "limit_turns": "it has reached its limit of turns",
    "limit_total_tokens": "it has reached its limit of tokens",
    "limit_output_tokens": "it has reached its limit of output tokens",
    "limit_cost": "it has reached its limit of cost",
    "limit_seconds": "it has reached its limit of time",
    "limit_handoffs": "it has reached its limit of handoffs",
    "limit_budget": "its budget is spent",
}
_WITHOUT_TEXT = {
    "content_filtered": "The model's provider has withheld the reply.",
    "max_tokens": "The reply was cut off at the model's limit of tokens, before it had any text.",
}
_ANSWERS = {"yes": True, "no": False}


def notice_in(result: Mapping[str, Any], how_to_answer: str = "") -> str | None:
    """Say why a run has no answer, or none yet: a question, a wait, a cancel, a limit or a failure.

    `how_to_answer` follows the questions that the person may answer. A run that has answered gives `None`.
    """
    match status_of(result):
        case "failed" | "stuck":
            return failure_in(result)
        case "cancelled":
            return "The run was cancelled."
        case "asking" if result["interrupts"]:
            return _questions_in_words(result, how_to_answer)
        case "asking":
            return "The run waits for the result of a tool that runs in another client."
        case "sleeping" if result["wake_at"] is None:
            return "The run is waiting, and will go on by itself."
        case "sleeping":
            return f"The run is waiting, and will go on by {_time_in_words(result['wake_at'])}."
    if result["output"] is None and not result["text"].strip():
        return _WITHOUT_TEXT.get(result["stop_reason"], "The run has ended with nothing to say.")
    return None


def failure_in(result: Mapping[str, Any]) -> str | None:
    """Say what a client is to show as an error, if the run stopped short of an answer."""
    stop_reason = result["stop_reason"]
    if status_of(result) in ("failed", "stuck"):
        return str(result.get("error", f"The run stopped: {_LIMITS.get(stop_reason, stop_reason)}."))
    return None


def question_in_words(question: Mapping[str, Any]) -> str:
    """Say a question that the person may answer. Its input is code, so that Markdown hides none of it."""
    if question["kind"] == "question":
        words = question["reason"]
    else:
        arguments = to_json(question["input"]).replace("`", "\\u0060")
        call = f"{question['name']} with `{arguments}`"
        asking = f"The call is {call}." if question["kind"] == "crash" else f"Approve {call}?"
        words = f"{question['reason']} {asking}".strip()
    expires = question["expires"]
    return str(words) if expires is None else f"{words} The question expires at {_time_in_words(expires)}."


def answer_in(text: str) -> bool | None:
    """Read a message that is only yes or no, in any case. Any other is no answer."""
    return _ANSWERS.get(text.strip().lower())


def _questions_in_words(result: Mapping[str, Any], how_to_answer: str) -> str:
    own = own_questions_in(result)
    paragraphs = list(map(question_in_words, own))
    if own and how_to_answer:
        paragraphs.append(how_to_answer)
    if len(own) < len(result["interrupts"]):
        paragraphs.append("The run waits for somebody else's answer.")
    return "\n\n".join(paragraphs)


def _time_in_words(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
