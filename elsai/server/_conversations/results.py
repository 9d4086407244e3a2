"""What a run's result comes to, so that every protocol reads it in the same way."""

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

from elsai.runtime.sending import CANCELLED

Status: TypeAlias = Literal["queued", "running", "sleeping", "asking", "stuck", "done", "failed", "cancelled"]


def status_of(result: Mapping[str, Any]) -> Status:
    """Say how a run stands that has ended or come to rest. One that is stuck may yet go on."""
    stop_reason = result["stop_reason"]
    if stop_reason == "suspended":
        return "stuck"
    if stop_reason == "cancelled":
        return "cancelled"
    if stop_reason in ("error", "rewound") or stop_reason.startswith("limit_"):
        return "failed"
    if result["interrupts"] or any(wait.get("client") for wait in result["waits"]):
        return "asking"
    return "sleeping" if stop_reason == "sleeping" else "done"


def own_questions_in(result: Mapping[str, Any]) -> list[dict[str, Any]]:
    """List the open questions that the person may answer."""
    return [question for question in result["interrupts"] if "call_id" in question]


def takes_a_value(question: Mapping[str, Any]) -> bool:
    """Whether a workflow asks for more than yes or no."""
    return question["kind"] == "question" and question["input"].get("schema") is not None


def result_of_refusal(reason: str, *, shows_the_reason: bool) -> dict[str, Any]:
    """Give the result of an order that never began a run, since it was withdrawn or refused."""
    result: dict[str, Any] = {"stop_reason": "error", "interrupts": [], "waits": [], "output": None}
    if reason == CANCELLED.refusal:
        return result | {"stop_reason": "cancelled"}
    return result | {"error": reason} if shows_the_reason else result
