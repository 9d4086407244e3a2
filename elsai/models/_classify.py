"""A service's error, sorted into what the loop can do about it.

The order matters: spent quota and a request larger than the rate allowance both look like throttling,
and throttling can be worded like an overflow. Codes are trusted before words.
"""

import json
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from elsai.errors import ContextOverflowError, ModelError, ModelThrottledError, ModelTransientError

_QUOTA_CODES = {
    "billing_error",
    "billing_hard_limit_reached",
    "credit_balance_exhausted",
    "enforced_spend_limit_reached",
    "exceeded_current_quota_error",
    "insufficient_quota",
    "organization_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
    "project_spend_limit_exceeded",
    "servicequotaexceededexception",
}
_THROTTLE_CODES = {
    "capacity_exceeded",
    "modelnotreadyexception",
    "rate_limit_error",
    "rate_limit_exceeded",
    "ratelimitreached",
    "resource_exhausted",
    "slow_down",
    "throttlingexception",
    "too_many_requests",
}
_OVERFLOW_CODES = {
    "context_length_exceeded",
    "exceed_context_size_error",
    "request_too_large",
    "too_many_prompt_tokens",
}
# A malformed call is the luck of one sample, so it is worth another.
_TRANSIENT_CODES = {"modelstreamerrorexception", "output_parse_failed", "overloaded_error", "tool_use_failed"}
# After HTTP 200 there is no status to go by, and a fault is passing unless it has one of these in a code.
_FATAL_CODE = re.compile(
    "invalid|auth|permission|denied|not_?found|validation|policy|filter|bad_?request|unsupported|image"
)
_QUOTA_WORDS = re.compile(
    r"credit balance is too low|insufficient balance|specified api usage limits|free-models-per-day"
    r"|\blimit: 0\b(?!\.\d)"
)
_OVERFLOW_WORDS = re.compile(
    r"(maximum|max|exceeds? the|longer than the|greater than the) context (length|window)"
    r"|exceeds? (the available )?context (size|limit)|context size has been exceeded"
    r"|input tokens exceed|exceeds the max_model_len|exceeds the maximum number of tokens"
    r"|reduce the length of the messages|too large for model|(prompt|input) is too long"
    r"|maximum prompt length|longer than the (maximum model|model's context) length"
    r"|exceeded model token limit|prompt token count of \d+ exceeds"
    r"|too many total text bytes|model is loaded with context length"
    r"|context length is only|max_tokens must be at least 1, got -|`max_new_tokens` must be <="
    r"|maximum allowed input length|range of input length should be|prompt (too long|exceeds max length)"
    r"|context window exceed"
)
_CAP_AND_WINDOW = re.compile(r"is too large: (\d+)\. this model's maximum context length is (\d+)")


def classify(body: Any, status: int | None = None, headers: Mapping[str, str] | None = None) -> ModelError:
    """`status` is `None` for an error that arrived inside a stream."""
    headers, error = headers or {}, _unwrap(body)
    codes, message = _codes(error, headers), _message(error)
    status = status or next((int(code) for code in codes if re.fullmatch("[45][0-9][0-9]", code)), None)
    details = json.dumps(error.get("details"))
    hint = _wait_hint(headers, details)
    label = " ".join(dict.fromkeys([f"HTTP {status}"] * bool(status) + [c for c in codes if not c.isdigit()]))
    text = f"{message:.2000} ({label})" if label else message[:2000]
    words, known = message.lower(), set(codes)
    if "#token-limit" in words:  # DashScope calls its limit for a minute a quota, and only this link tells
        known.discard("insufficient_quota")

    throttled = status in (429, 498) or (status == 402 and hint is not None) or bool(known & _THROTTLE_CODES)
    daily = re.search(r'"quotaId": "[^"]*PerDay', details) or (
        "throttlingexception" in known and "per day" in words
    )
    if known & _QUOTA_CODES or daily or _QUOTA_WORDS.search(words) or (status == 402 and hint is None):
        return ModelError(f"The quota or credit is spent: {text}")
    if throttled and "request too large" in words:
        return ContextOverflowError(text)
    should_retry = headers.get("x-should-retry")
    if (throttled or "service tier capacity exceeded" in words) and should_retry != "false":
        return ModelThrottledError(text, retry_after=hint)
    if known & _OVERFLOW_CODES or status == 413 or _OVERFLOW_WORDS.search(words):
        sizes = _CAP_AND_WINDOW.search(words)  # no history is short enough for a cap that fills the window
        return ModelError(text) if sizes and int(sizes[1]) >= int(sizes[2]) else ContextOverflowError(text)
    if should_retry in ("true", "false"):
        passing = should_retry == "true"
    elif status is None:
        passing = not any(map(_FATAL_CODE.search, codes))
    else:
        passing = status in (408, 409) or status >= 500
    if passing or (known & _TRANSIENT_CODES and should_retry is None):
        return ModelTransientError(text, retry_after=hint)
    return ModelError(text)


def _unwrap(body: Any) -> dict[str, Any]:
    if isinstance(body, list) and body:
        body = body[0]
    if not isinstance(body, dict):
        return {"message": " ".join(str(body or "").split())}
    error = body.get("error")
    if isinstance(error, str):
        return {**body, "message": f"{error}: {body['message']}" if body.get("message") else error}
    return error if isinstance(error, dict) and error else body


def _codes(error: dict[str, Any], headers: Mapping[str, str]) -> list[str]:
    details = error.get("details")
    found = [error.get(key) for key in ("code", "type", "status", "status_code")]
    found += [details.get("error_code")] if isinstance(details, dict) else []
    found += [headers.get("x-amzn-errortype", "").partition(":")[0]]
    return [
        str(code).lower()[:100] for code in found if isinstance(code, str | int) and code not in ("", "error")
    ]


def _message(error: dict[str, Any]) -> str:
    metadata = error.get("metadata")
    upstream = metadata.get("raw") if isinstance(metadata, dict) else None
    parts = (error.get("message") or error.get("Message") or error.get("detail"), upstream)
    texts = [part if isinstance(part, str) else json.dumps(part) for part in parts if part]
    return ": ".join(texts) or "The service gave no reason."


def _wait_hint(headers: Mapping[str, str], details: str) -> float | None:
    """The longest wait that the server asks for, since it may give several."""
    hints = [float(delay) for delay in re.findall(r'"retryDelay": "(\d+(?:\.\d+)?)s"', details)]
    with suppress(KeyError, ValueError):
        hints.append(float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        hints.append(float(headers["retry-after"]))
    with suppress(KeyError, ValueError, OverflowError):
        hints.append(parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return max((max(hint, 0) for hint in hints if math.isfinite(hint)), default=None)
