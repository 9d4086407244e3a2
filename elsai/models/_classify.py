"""A service's error, sorted into what the loop can do about it.

The order matters: spent quota and a request larger than the rate allowance both look like throttling,
and throttling can be worded like an overflow. Codes are trusted before words.
"""

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from attrs import frozen

from elsai._util.retry_after import retry_after_in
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
# After HTTP 200 there is no status to go by, and a fault is transient unless it has one of these in a code.
_FATAL_CODE = (
    "invalid|auth|permission|denied|not_?found|validation|policy|filter|bad_?request|unsupported|image"
)
_QUOTA_WORDS = (
    r"credit balance is too low|insufficient balance|specified api usage limits|free-models-per-day"
    r"|\blimit: 0\b(?!\.\d)"
)
_OVERFLOW_WORDS = (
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
_NO_MEDIA_WORDS = (
    r"image input is not supported|support image input|required for image input|not a multimodal model"
    r"|(failed to|cannot|unable to) (load|decode|identify) (the )?image|image: unknown format"
)
_ABOUT_THE_CALLER = r"api[ _]key|authenticat|permission|denied"
_DAILY_QUOTA = r'"quotaId": "[^"]*PerDay'
_CAP_AND_WINDOW = r"is too large: (\d+)\. this model's maximum context length is (\d+)"


class RefusalError(ModelError):
    """The service finds fault with what is in the request. Users get it as a plain `ModelError`."""


@frozen
class _ServiceError:
    """What a service said about an error, gathered from wherever it put each part."""

    status: int | None
    codes: list[str]
    message: str
    details: str  # as JSON text
    retry_after: float | None
    should_retry: str | None  # the x-should-retry header

    @property
    def text(self) -> str:
        """The message, with the status and the codes after it."""
        labels = [f"HTTP {self.status}"] if self.status else []
        labels += [code for code in self.codes if not code.isdigit()]
        label = " ".join(dict.fromkeys(labels))
        message = self.message[:2000]
        return f"{message} ({label})" if label else message

    @property
    def words(self) -> str:
        """The message in lower case, to be searched."""
        return self.message.lower()


def classify(body: Any, status: int | None = None, headers: Mapping[str, str] | None = None) -> ModelError:
    """Give the exception for a service's error. `status` is `None` for one that arrived inside a stream."""
    error = _read_error(body, status, headers or {})
    if _is_spent_quota(error):
        return ModelError(f"The quota or credit is spent: {error.text}")

    throttled = _is_throttled(error)
    if throttled and "request too large" in error.words:
        return ContextOverflowError(error.text)
    out_of_capacity = "service tier capacity exceeded" in error.words
    if (throttled or out_of_capacity) and error.should_retry != "false":
        return ModelThrottledError(error.text, retry_after=error.retry_after)

    if _is_overflow(error):
        return ModelError(error.text) if _cap_fills_window(error) else ContextOverflowError(error.text)
    if error.status in (404, 500) and re.search(
        _NO_MEDIA_WORDS, error.words
    ):  # from OpenRouter, and llama.cpp
        return RefusalError(error.text)
    if _is_transient(error):
        return ModelTransientError(error.text, retry_after=error.retry_after)
    return RefusalError(error.text) if _is_about_the_request(error) else ModelError(error.text)


def _is_about_the_request(error: _ServiceError) -> bool:
    """Whether another request might be taken, as it would not after a bad key or an unknown model."""
    if error.status == 403:
        return "flagged" in error.words  # by OpenRouter's moderation
    if error.status == 404:
        return "item with id" in error.words
    return error.status in (None, 400, 415, 422) and not re.search(_ABOUT_THE_CALLER, error.text.lower())


def _is_spent_quota(error: _ServiceError) -> bool:
    """Whether credit or a long-term allowance is used up, so that a short wait would not help."""
    quota_codes = _QUOTA_CODES.intersection(error.codes)
    if "#token-limit" in error.words:
        # DashScope calls its limit for a minute a quota, and only this link tells.
        quota_codes.discard("insufficient_quota")
    if quota_codes or re.search(_QUOTA_WORDS, error.words) or re.search(_DAILY_QUOTA, error.details):
        return True
    throttled_for_the_day = "throttlingexception" in error.codes and "per day" in error.words
    needs_payment = error.status == 402 and error.retry_after is None
    return throttled_for_the_day or needs_payment


def _is_throttled(error: _ServiceError) -> bool:
    if error.status in (429, 498) or _THROTTLE_CODES.intersection(error.codes):
        return True
    return error.status == 402 and error.retry_after is not None


def _is_overflow(error: _ServiceError) -> bool:
    if error.status == 413 or _OVERFLOW_CODES.intersection(error.codes):
        return True
    return re.search(_OVERFLOW_WORDS, error.words) is not None


def _cap_fills_window(error: _ServiceError) -> bool:
    """Whether `max_tokens` alone fills the context window, so that no history is short enough."""
    sizes = re.search(_CAP_AND_WINDOW, error.words)
    if sizes is None:
        return False
    cap, window = sizes.groups()
    return int(cap) >= int(window)


def _is_transient(error: _ServiceError) -> bool:
    """Whether another try may succeed. The server's own advice comes first."""
    if error.should_retry in ("true", "false"):
        return error.should_retry == "true"
    if error.should_retry is None and _TRANSIENT_CODES.intersection(error.codes):
        return True
    if error.status is None:
        return not any(re.search(_FATAL_CODE, code) for code in error.codes)
    return error.status in (408, 409) or error.status >= 500


def _read_error(body: Any, status: int | None, headers: Mapping[str, str]) -> _ServiceError:
    error = _unwrap(body)
    codes = _codes(error, headers)
    details = json.dumps(error.get("details"))
    return _ServiceError(
        status=status or _status_among(codes),
        codes=codes,
        message=_message(error),
        details=details,
        retry_after=_retry_after(headers, details),
        should_retry=headers.get("x-should-retry"),
    )


def _unwrap(body: Any) -> dict[str, Any]:
    """Find the error's own fields in a body, which may be text, or wrap them in a list or an "error" key."""
    if isinstance(body, list) and body:
        body = body[0]
    if not isinstance(body, dict):
        return {"message": " ".join(str(body or "").split())}
    error = body.get("error")
    if isinstance(error, str):
        message = f"{error}: {body['message']}" if body.get("message") else error
        return {**body, "message": message}
    return error if isinstance(error, dict) and error else body


def _codes(error: dict[str, Any], headers: Mapping[str, str]) -> list[str]:
    """List an error's codes in lower case, from every place where a service puts one."""
    candidates = [error.get(key) for key in ("code", "type", "status", "status_code")]
    details = error.get("details")
    if isinstance(details, dict):
        candidates.append(details.get("error_code"))
    candidates.append(headers.get("x-amzn-errortype", "").partition(":")[0])
    codes = [code for code in candidates if isinstance(code, str | int) and code not in ("", "error")]
    return [str(code).lower()[:100] for code in codes]


def _status_among(codes: list[str]) -> int | None:
    """Give the first code that is an HTTP error status. An error inside a stream may carry one that way."""
    for code in codes:
        if re.fullmatch("[45][0-9][0-9]", code):
            return int(code)
    return None


def _message(error: dict[str, Any]) -> str:
    """Give an error's message, and after it that of the provider behind a gateway."""
    own = error.get("message") or error.get("Message") or error.get("detail")
    metadata = error.get("metadata")
    upstream = metadata.get("raw") if isinstance(metadata, dict) else None
    parts = [part for part in (own, upstream) if part]
    texts = [part if isinstance(part, str) else json.dumps(part) for part in parts]
    return ": ".join(texts) or "The service gave no reason."


def _retry_after(headers: Mapping[str, str], details: str) -> float | None:
    """Give the longest wait that the server asks for, in seconds, since it may give several."""
    hints = [float(delay) for delay in re.findall(r'"retryDelay": "(\d+(?:\.\d+)?)s"', details)]
    with suppress(KeyError, ValueError):
        hints.append(float(headers["retry-after-ms"]) / 1000)
    if (seconds := retry_after_in(headers)) is not None:
        hints.append(seconds)
    waits = [max(hint, 0) for hint in hints if math.isfinite(hint)]
    return max(waits, default=None)
