"""Each service's dialect, written out, and models that are pointed at a loopback server."""

import asyncio
import json
import struct
import zlib

from elsai.core.data.reply import freeze_reply
from elsai.models import AnthropicModel, BedrockModel, ModelRequest, OpenAIModel, OpenAIResponsesModel
from tests.loopback import Answer, chat_call, chat_text, sse
from tests.support import user

KEY = "dummy-key-0123456789"
MODELS = {
    "chat": OpenAIModel,
    "anthropic": AnthropicModel,
    "responses": OpenAIResponsesModel,
    "bedrock": BedrockModel,
}
KINDS = tuple(MODELS)
CHAT_PROVIDERS = ("openai", "azure", "openrouter", "groq", "deepseek", "mistral", "gemini")
SERVICES = {
    **{provider: ("chat", {"provider": provider}) for provider in CHAT_PROVIDERS},
    **{kind: (kind, {}) for kind in ("anthropic", "responses", "bedrock", "ollama")},
    "nova": ("bedrock", {"model_id": "amazon.nova-pro"}),
    "llama": ("bedrock", {"model_id": "meta.llama"}),
}


def model_at(server, kind="chat", **options):
    defaults = {"model_id": "test", "base_url": server.url, "api_key": KEY}
    if kind == "ollama":
        return model_at(server, provider="ollama", **options)
    if kind == "bedrock":
        defaults |= {"model_id": "claude-test", "region": "us-east-1"}
    options = defaults | options
    if hasattr(server, "service"):
        server.service.provider = options.get("provider", "openai")
    return MODELS[kind](options.pop("model_id"), **options)


def exchange(model, request=None):
    """All that the model yields."""

    async def read():
        return [item async for item in model.stream(request or ModelRequest([user("Hi.")]))]

    return asyncio.run(read())


def content_of(items):
    return freeze_reply(items[-1].message)["content"]


def messages_stream(*blocks, stop="end_turn", usage=None, closing=(), end=True, **fields):
    """Each block is its opening and then its deltas."""
    frames = [
        {"type": "message_start", "message": {"model": "served", "usage": usage or {"input_tokens": 7}}}
    ]
    for index, (opening, *deltas) in enumerate(blocks):
        frames.append({"type": "content_block_start", "index": index, "content_block": opening})
        frames += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
    counts = dict(closing, output_tokens=3)
    frames.append({"type": "message_delta", "delta": {"stop_reason": stop, **fields}, "usage": counts})
    return sse(*frames, *[{"type": "message_stop"}] * end)


def responses_stream(*items, response_id="resp_1", **fields):
    done = [
        {"type": "response.output_item.done", "output_index": n, "item": item} for n, item in enumerate(items)
    ]
    response = {
        "id": response_id,
        "status": "completed",
        "usage": {"input_tokens": 7, "output_tokens": 3},
    } | fields
    return sse(*done, {"type": f"response.{response['status']}", "response": response})


def frames(*events):
    """AWS's binary event stream."""
    body = b""
    for kind, payload in events:
        names = (
            {":message-type": "exception", ":exception-type": kind}
            if "Exception" in kind
            else {":event-type": kind}
        )
        headers = b"".join(
            struct.pack(f"!B{len(k)}sBH{len(v)}s", len(k), k.encode(), 7, len(v), v.encode())
            for k, v in names.items()
        )
        data = json.dumps(payload).encode()
        prelude = struct.pack("!II", 16 + len(headers) + len(data), len(headers))
        frame = prelude + struct.pack("!I", zlib.crc32(prelude)) + headers + data
        body += frame + struct.pack("!I", zlib.crc32(frame))
    return Answer(body, headers={"content-type": "application/vnd.amazon.eventstream"})


def converse_stream(*deltas, stop="end_turn", usage=None):
    events = [("contentBlockStart" if "start" in delta else "contentBlockDelta", delta) for delta in deltas]
    usage = usage or {"inputTokens": 7, "outputTokens": 3}
    return frames(*events, ("messageStop", {"stopReason": stop}), ("metadata", {"usage": usage}))


def ollama_stream(*messages, reason="stop", **options):
    """One line for each piece of the message, and then the last, as Ollama 0.24 writes them."""
    counts = {"done_reason": reason, "prompt_eval_count": 7, "eval_count": 3}
    lines = [{"message": {"role": "assistant", "content": "", **each}, "done": False} for each in messages]
    lines.append({"message": {"role": "assistant", "content": ""}, "done": True, **counts})
    body = "".join(json.dumps({"model": "served", **line}, ensure_ascii=False) + "\n" for line in lines)
    return Answer(body.encode(), headers={"content-type": "application/x-ndjson"}, **options)


def said(text):
    return {
        "type": "message",
        "id": "msg_1",
        "phase": "final_answer",
        "content": [{"type": "output_text", "text": text}],
    }


def says(kind, text):
    return {
        "chat": chat_text(text),
        "anthropic": messages_stream([{"type": "text", "text": ""}, {"text": text}]),
        "responses": responses_stream(said(text)),
        "bedrock": converse_stream({"delta": {"text": text}}),
        "ollama": ollama_stream({"content": text}),
    }[kind]


def thinks_and_adds(kind):
    """A call to `add`, after reasoning that is signed "SIGNED"."""
    arguments = '{"a": 1, "b": 2}'
    if kind == "chat":
        details = [
            {"type": "reasoning.text", "index": 0, "format": "anthropic-claude-v1", **part}
            for part in ({"text": "Hmm."}, {"signature": "SIGNED"})
        ]
        thought = sse(*({"choices": [{"delta": {"reasoning_details": [detail]}}]} for detail in details))
        return Answer(thought.body + chat_call("add", a=1, b=2).body)
    if kind == "ollama":  # which signs nothing
        call = {"id": "call_1", "function": {"index": 0, "name": "add", "arguments": {"a": 1, "b": 2}}}
        return ollama_stream({"thinking": "Hmm."}, {"tool_calls": [call]})
    if kind == "anthropic":
        thinking = [{"type": "thinking", "thinking": ""}, {"thinking": "Hmm."}, {"signature": "SIGNED"}]
        call = [{"type": "tool_use", "id": "call_1", "name": "add", "input": {}}, {"partial_json": arguments}]
        return messages_stream(thinking, call, stop="tool_use")
    if kind == "responses":
        summary = [{"type": "summary_text", "text": "Hmm."}]
        return responses_stream(
            {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": "SIGNED"},
            {
                "type": "function_call",
                "id": "fc_1",
                "call_id": "call_1",
                "name": "add",
                "arguments": arguments,
            },
        )
    return converse_stream(
        {"contentBlockIndex": 0, "delta": {"reasoningContent": {"text": "Hmm."}}},
        {"contentBlockIndex": 0, "delta": {"reasoningContent": {"signature": "SIGNED"}}},
        {"contentBlockIndex": 1, "start": {"toolUse": {"toolUseId": "call_1", "name": "add"}}},
        {"contentBlockIndex": 1, "delta": {"toolUse": {"input": arguments}}},
        stop="tool_use",
    )
