"""Each service's errors, as their documentation and public reports word them."""

import json

import pytest

from elsai.errors import ContextOverflowError, ModelError, ModelThrottledError, ModelTransientError
from tests.loopback import Answer, chunk, failure, sse
from tests.models.wire import exchange, frames, model_at, responses_stream

FATAL = ModelError
OVERFLOW = ContextOverflowError
THROTTLED = ModelThrottledError
PASSING = ModelTransientError


def error(message="No.", **fields):
    return {"error": {"message": message, **fields}}


def gemini(message, *details):
    return [
        error(message, code=429, status="RESOURCE_EXHAUSTED", details=[*details, {"retryDelay": "45.8s"}])
    ]


OVERFLOWS = [
    "This model's maximum context length is 8192 tokens.",
    "Input tokens exceed the configured limit of 272000 tokens.",
    "Your input exceeds the context window of this model.",
    "The prompt exceeds the max_model_len of 4096.",
    "'max_tokens' is too large: 900. This model's maximum context length is 1024 tokens, and 500 are used.",
    "the input is longer than the context length",
    "the input length exceeds the context length",
    "prompt exceeded max context length by 5 tokens",
    "Please reduce the length of the messages or completion.",
    "Prompt contains 40000 tokens, too large for model with 32768",
    "prompt is too long: 200001 tokens > 200000 maximum",
    "input length and `max_tokens` exceed context limit",
    "This model's maximum prompt length is 131072 but the request contains 200000 tokens.",
    "Input Tokens Exceeded",
    "Input is too long for requested model.",
    "too many total text bytes: 9000001 > 9000000",
    "You passed 9000 input tokens. However, the model's context length is only 8192 tokens.",
    "max_tokens must be at least 1, got -186.",
    "`inputs` tokens + `max_new_tokens` must be <= 4097.",
    "Input length 9000 exceeds the maximum allowed input length of 8192 tokens.",
    "Prompt too long",
    "Prompt exceeds max length",
    "invalid params, context window exceeds limit",
    "Range of input length should be [1, 30720]",
    "Context Window exceeded for given call",
    "The input token count exceeds the maximum number of tokens allowed",
]
QUOTAS = [
    "insufficient_quota",
    "exceeded_current_quota_error",
    "credit_balance_exhausted",
    "billing_hard_limit_reached",
    "organization_spend_limit_exceeded",
    "project_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
]


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        *((failure(400, error(text)), OVERFLOW) for text in OVERFLOWS),
        (failure(400, error(code="context_length_exceeded")), OVERFLOW),
        (failure(500, error(type="exceed_context_size_error", code=500)), OVERFLOW),
        (failure(500, error("Context size has been exceeded.", type="server_error")), OVERFLOW),
        (failure(400, error("Provider returned error", code=400, metadata={"raw": OVERFLOWS[0]})), OVERFLOW),
        (failure(400, {"object": "error", "message": {"detail": OVERFLOWS[9]}}), OVERFLOW),
        (failure(400, [error(OVERFLOWS[-1], status="INVALID_ARGUMENT")]), OVERFLOW),
        (failure(413, error(type="request_too_large")), OVERFLOW),
        (
            failure(429, error("Request too large for gpt on tokens per min", code="rate_limit_exceeded")),
            OVERFLOW,
        ),
        (failure(413, error("Request too large for model", code="rate_limit_exceeded")), OVERFLOW),
        (
            failure(
                400,
                error("'max_tokens' is too large: 9000. This model's maximum context length is 4096 tokens"),
            ),
            FATAL,
        ),
        (failure(400, error("String too long", code="string_above_max_length")), FATAL),
        *((failure(429, error(**{field: code})), FATAL) for code in QUOTAS for field in ("code", "type")),
        (failure(402, error(type="billing_error")), FATAL),
        (failure(429, error("Insufficient balance or no resource package.", code="1113")), FATAL),
        (failure(429, error("Rate limit exceeded: free-models-per-day.")), FATAL),
        (failure(429, error("See error-code#token-limit", code="insufficient_quota")), THROTTLED),
        (failure(400, error("max_tokens must be at least 1, got 0.")), FATAL),
        (failure(400, error(code="output_parse_failed")), PASSING),
        (sse(chunk("tool_calls", reasoning="Hmm."), "[DONE]"), PASSING),
        (sse({"choices": [{"finish_reason": "stop", "native_finish_reason": "MALFORMED_CALL"}]}), PASSING),
        (failure(402, error("Insufficient Balance")), FATAL),
        (failure(400, error("Your credit balance is too low")), FATAL),
        (failure(400, error("You have reached your specified API usage limits")), FATAL),
        (
            failure(
                429, error(type="rate_limit_error", details={"error_code": "enforced_spend_limit_reached"})
            ),
            FATAL,
        ),
        (failure(400, {"message": "No."}, x_amzn_errortype="ServiceQuotaExceededException:http://a"), FATAL),
        (failure(429, {"message": "Too many tokens per day"}, x_amzn_errortype="ThrottlingException"), FATAL),
        (failure(429, gemini("Quota", {"violations": [{"quotaId": "RequestsPerDayPerProject"}]})), FATAL),
        (failure(429, gemini("Quota exceeded for metric, limit: 0")), FATAL),
        (
            failure(
                429, gemini("You exceeded your current quota", {"violations": [{"quotaId": "PerMinute"}]})
            ),
            THROTTLED,
        ),
        (failure(429, {"error": "INSUFFICIENT QUOTA", "message": "Per minute."}), THROTTLED),
        (failure(429, {"message": "Too many tokens"}, x_amzn_errortype="ThrottlingException"), THROTTLED),
        (failure(429, error("Please reduce the length of the messages, or wait", code="429")), THROTTLED),
        (failure(402, error(), retry_after="3"), THROTTLED),
        (failure(498, error(code="capacity_exceeded")), THROTTLED),
        (failure(400, {"message": "Service tier capacity exceeded for this model."}), THROTTLED),
        *((failure(status, "<html>Oops</html>"), PASSING) for status in (408, 409, 500, 502, 503, 504, 529)),
        (failure(424, {"message": "No."}, x_amzn_errortype="ModelStreamErrorException"), PASSING),
        (failure(400, error(), x_should_retry="true"), PASSING),
        (failure(503, error(), x_should_retry="false"), FATAL),
        *((failure(status, {"detail": "No."}), FATAL) for status in (400, 401, 403, 404, 422)),
        (failure(200, "<html>A home page</html>"), FATAL),
        (failure(200, error(OVERFLOWS[0])), OVERFLOW),
        (sse(), PASSING),
        (sse("[DONE]"), PASSING),
        (sse(chunk(content="Hi"), error(code=400, type="BadRequestError"), "[DONE]"), FATAL),
        (sse(chunk("stop", content="Hi"), chunk() | error(code=502), "[DONE]"), PASSING),
        (
            Answer(
                b"event: error\ndata: " + json.dumps(error(code="tool_use_failed", status_code=400)).encode()
            ),
            PASSING,
        ),
        (
            Answer(
                sse(chunk(content="Hi")).body
                + b"error: "
                + json.dumps(error(OVERFLOWS[0])).encode()
                + b"\n\n"
            ),
            OVERFLOW,
        ),
        (Answer(sse(chunk(content="Hi")).body + b'error: {"code": 400}\n\n' + sse("[DONE]").body), FATAL),
        (sse(chunk(content="Hi"), {"x_groq": {"error": "over_capacity"}}, "[DONE]"), PASSING),
        (sse(chunk(content="Hi"), chunk()), PASSING),
        (sse(chunk(content="Hi"), then="drop"), PASSING),
        (Answer(sse(chunk("stop", content="Hi")).body[:-9]), PASSING),
        (sse({"choices": 5}), PASSING),
        *(
            (sse(chunk(finish, content="Hi")), PASSING)
            for finish in ("error", "abort", "insufficient_system_resource")
        ),
        (sse(chunk("model_length", content="Hi")), OVERFLOW),
    ],
)
def test_an_error_is_sorted_by_what_can_be_done_about_it(server, answer, kind):
    server.will(answer)
    with pytest.raises(ModelError, match=r"openai:test at http://127\.0\.0\.1") as raised:
        exchange(model_at(server))
    assert type(raised.value) is kind
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("service", "answer", "kind"),
    [
        ("anthropic", sse({"type": "error", **error(type="overloaded_error")}), PASSING),
        ("anthropic", sse({"type": "error", **error(type="rate_limit_error")}), THROTTLED),
        ("anthropic", sse({"type": "error", **error(type="invalid_request_error")}), FATAL),
        ("anthropic", sse({"type": "message_delta", "delta": {"stop_reason": "end_turn"}}), PASSING),
        ("responses", sse({"type": "error", **error(code="context_length_exceeded")}), OVERFLOW),
        ("responses", sse({"type": "error", **error(type="insufficient_quota")}), FATAL),
        ("responses", sse({"type": "error", "code": "rate_limit_exceeded", "message": "No."}), THROTTLED),
        ("responses", responses_stream(status="failed", **error(code="server_error")), PASSING),
        ("responses", responses_stream(status="incomplete", incomplete_details={"reason": "other"}), PASSING),
        ("responses", sse({"type": "response.output_text.delta", "delta": "Hi"}, "[DONE]"), PASSING),
        ("bedrock", frames(("throttlingException", {"message": "Too many tokens"})), THROTTLED),
        ("bedrock", frames(("validationException", {"message": "Input is too long"})), OVERFLOW),
        ("bedrock", frames(("validationException", {"message": "No."})), FATAL),
        ("bedrock", frames(("internalServerException", {"message": "No."})), PASSING),
        ("bedrock", frames(("messageStop", {"stopReason": "malformed_tool_use"})), PASSING),
        ("bedrock", frames(("messageStop", {"stopReason": "model_context_window_exceeded"})), OVERFLOW),
        ("bedrock", frames(("contentBlockDelta", {"delta": {"text": "Hi"}})), PASSING),
        ("bedrock", Answer(b"not frames at all"), PASSING),
    ],
)
def test_an_error_that_comes_after_http_200_is_sorted_by_what_can_be_done(server, service, answer, kind):
    server.will(answer)
    with pytest.raises(ModelError) as raised:
        exchange(model_at(server, service))
    assert type(raised.value) is kind


@pytest.mark.parametrize(
    ("answer", "seconds"),
    [
        (failure(429, error(), retry_after="1", retry_after_ms="0"), 1),
        (failure(429, error(), retry_after="0.5", retry_after_ms="2500"), 2.5),
        (failure(503, error(), retry_after="Wed, 21 Oct 2015 07:28:00 GMT"), 0),
        (failure(429, error(), retry_after="soon", retry_after_ms="nan"), None),
        (failure(429, gemini("Slow down")), 45.8),
    ],
)
def test_the_longest_hint_wins(server, answer, seconds):
    server.will(answer)
    with pytest.raises(ModelError) as raised:
        exchange(model_at(server))
    assert raised.value.retry_after == seconds
