"""What each model service refuses.

It is written apart from the adapters, from the vendors' types and documentation and from refusals that users
have reported, so that the two cannot be wrong together.

No type states these, so they rest on vendors' clients and users' reports alone: the move to Responses, the
limits on schemas, images and caps, the forms of a PDF, LiteLLM's `thinking_blocks`, Gemini's thoughts,
Anthropic's `fallbacks`, and how far back a cache is found.
"""

import base64
import itertools
import json
import re
import struct

from tests.loopback import failure
from tests.models.vendors import assert_accepted

SIGNATURES = {"png": b"\x89PNG", "jpeg": b"\xff\xd8\xff", "gif": b"GIF8", "webp": b"RIFF"}
PDF_PARTS = {"openai": "file", "openrouter": "file", "mistral": "document_url", "gemini": "image_url"}
# What compatible servers take beyond OpenAI's own definition.
REASONING_FIELDS = ("reasoning", "reasoning_content", "reasoning_details", "thinking_blocks")


class Refused(Exception):
    pass


def require(condition, message):
    if not condition:
        raise Refused(message)


class Service:
    """`provider` is the Chat Completions service that it plays. `also` are a test's further rules."""

    def __init__(self):
        self.provider = "openai"
        self.also = []

    def refusal(self, request):
        try:
            self.check(request.path.partition("?")[0], request.json)
            for rule in self.also:
                rule(request)
        except Refused as refusal:
            return failure(400, {"error": {"type": "invalid_request_error", "message": str(refusal)}})
        return None

    def check(self, path, body):
        if path.endswith("/chat/completions"):
            check_chat(body, self.provider)
        elif path.endswith("/api/chat"):
            check_ollama(body)
        elif path.endswith("/responses"):
            check_responses(body)
        elif path.endswith("/messages"):
            check_anthropic(body)
        elif path.endswith("/converse-stream"):
            check_bedrock(body, path)


def fits_the_definition(kind, body):
    try:
        assert_accepted(kind, body)
    except AssertionError as fault:
        raise Refused(f"Invalid request: {fault}") from None


# Schemas


def subschemas(schema):
    if not isinstance(schema, dict):
        return
    yield schema
    inside = [schema.get("items"), schema.get("additionalProperties")]
    inside += [part for key in ("properties", "$defs") for part in schema.get(key, {}).values()]
    inside += [part for key in ("anyOf", "oneOf", "allOf", "prefixItems") for part in schema.get(key, ())]
    for part in inside:
        yield from subschemas(part)


def check_schema(schema, service):
    require(schema.get("type") == "object", "A tool's schema must have the type 'object'.")
    combined = schema.keys() & {"anyOf", "oneOf", "allOf", "enum", "not"}
    require(not combined, "input_schema does not support oneOf, allOf, or anyOf at the top level")
    if service == "claude":
        for name in schema.get("properties", ()):
            require(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name), "Property keys should match a pattern.")
    for part in subschemas(schema):
        if part.get("type") == "array":
            require(isinstance(part.get("items"), dict), "Invalid schema: array schema missing items.")
        if service == "gemini" and "enum" in part:
            is_text = part.get("type") == "string" and all(isinstance(value, str) for value in part["enum"])
            require(is_text, "enum: only allowed for STRING type")
        if service in ("gemini", "ollama"):  # Ollama drops these without a word, which is worse
            require(part.keys().isdisjoint({"$ref", "const"}), "Unknown name '$ref' or 'const'.")
        if service == "ollama":
            lost = part.keys() & {"oneOf", "allOf", "default", "minimum", "maximum", "pattern", "prefixItems"}
            require(not lost, f"The model would never see {lost}.")


def check_strict(schema, service):
    """The rules of constrained output."""
    require(schema.get("type") == "object", "The root of a strict schema must be an object.")
    refused = {"default", "oneOf", "discriminator", "minLength", "maxLength", "uniqueItems", "propertyNames"}
    if service == "claude":
        refused |= {"minimum", "maximum", "multipleOf", "maxItems"}
    for part in subschemas(schema):
        require(refused.isdisjoint(part), f"{refused & part.keys()} is not permitted.")
        require("$ref" not in part or len(part) == 1, "$ref cannot have keywords.")
        require("(?" not in part.get("pattern", ""), "Look-around is not supported.")
        if part.get("type") == "object":
            require(part.get("additionalProperties") is False, "additionalProperties must be false.")
            has_all = set(part.get("required", ())) == part["properties"].keys()
            require(service == "claude" or has_all, "required must include every key in properties.")


def check_forcing(thinking, is_forced):
    has_a_budget = thinking.get("type") == "enabled"
    require(not (has_a_budget and is_forced), "Thinking may not be enabled when tool_choice forces tool use.")


def check_tools(body, schemas, service):
    for name in ("tool_choice", "parallel_tool_calls"):
        require(
            body.get("tools") or name not in body, f"'{name}' is only allowed when 'tools' are specified."
        )
    for schema in schemas:
        check_schema(schema, service)


# What every history must keep to


def check_image(named_format, encoded):
    """An image whose bytes have no known signature is a test's placeholder, and passes."""
    require(named_format in SIGNATURES, f"Unsupported image format {named_format}.")
    try:
        data = base64.b64decode(encoded, validate=True)
    except ValueError:
        raise Refused("image.source: invalid base64 data") from None
    real = next((name for name, start in SIGNATURES.items() if data.startswith(start)), named_format)
    require(real == named_format, f"Image does not match the provided media type image/{named_format}")
    if data.startswith(SIGNATURES["png"]):
        too_large = max(struct.unpack(">II", data[16:24])) > 8000
        require(not too_large, "At least one of the image dimensions exceed max allowed size: 8000 pixels")


def check_data_url(url):
    check_image(*re.fullmatch(r"(?s)data:\w+/([^;]+);base64,(.*)", url).groups())


def check_turns(turns):
    """Each turn is a role, the ids that it calls, and the ids that it answers."""
    asked = []
    for _, calls, answers in turns:
        require(sorted(answers) == sorted(asked), "Each call must have its result, right after it.")
        asked = calls
    require(not asked, "No tool output found for a call.")
    ids = [call for _, calls, _ in turns for call in calls]
    require(len(set(ids)) == len(ids), "The ids of calls must be unique.")
    require(all(a[0] != b[0] for a, b in itertools.pairwise(turns)), "Roles must alternate.")


def check_claudes_cap(model, cap, thinking):
    most = 4096 if re.search(r"claude-3-[a-z]", model) else 32_000 if "opus-4-1" in model else 128_000
    require(cap <= most, f"max_tokens: {cap} > {most}, which is the maximum allowed")
    if thinking.get("type") == "enabled":
        require(not re.search(r"claude-[a-z]+-5", model), "thinking.type.enabled is not supported here.")
        require(cap > thinking["budget_tokens"], "`max_tokens` must be greater than `budget_tokens`.")


# The services


def check_chat(body, provider):
    messages = body["messages"]
    common = {key: value for key, value in body.items() if (provider, key) != ("gemini", "extra_body")}
    fits_the_definition("chat", {**common, "messages": [as_openais(message) for message in messages]})
    functions = [tool["function"] for tool in body.get("tools", ()) if "function" in tool]
    check_tools(body, [function["parameters"] for function in functions], provider)
    if functions and re.match(r"gpt-(5\.6|6)", body["model"]):
        require(
            body.get("reasoning_effort") == "none" and "astra" not in body["model"],
            f"Function tools with reasoning_effort are not supported for {body['model']} in "
            "/v1/chat/completions. To use function tools, use /v1/responses.",
        )
    if form := body.get("response_format", {}).get("json_schema"):
        require(provider != "deepseek", "This response_format type is unavailable now")
        require(provider != "groq" or not functions, "json mode cannot be combined with tool calling")
        if form.get("strict"):
            check_strict(form["schema"], "openai")
    if provider == "mistral":
        require("stream_options" not in body, "Extra inputs are not permitted.")
        roles = [message["role"] for message in messages]
        require(("assistant", "assistant") not in itertools.pairwise(roles), "Roles must alternate.")
        require(roles[-1] != "assistant", "Expected last role User or Tool, but got assistant")
        require(("tool", "user") not in itertools.pairwise(roles), "Unexpected role 'user' after role 'tool'")

    waiting = []
    for message in messages:
        if message["role"] == "tool":
            require(message["tool_call_id"] in waiting, "A tool message must be a response to a call.")
            waiting.remove(message["tool_call_id"])
            continue
        require(not waiting, "An assistant message with calls must be followed by tool messages.")
        waiting = [call["id"] for call in message.get("tool_calls", ())]
        if provider == "mistral":
            foreign = set(waiting) - {"call_1"}  # that one the mock gives out itself
            require(all(re.fullmatch("[a-zA-Z0-9]{9}", id) for id in foreign), "Tool call id is invalid.")
        if message["role"] == "user" and isinstance(message["content"], list):
            for part in message["content"]:
                check_chat_part(part, provider)
    require(not waiting, "An assistant message with calls must be followed by tool messages.")


def as_openais(message):
    """Take out of a message what only other vendors have, so that OpenAI's types can judge the rest."""
    plain = {key: value for key, value in message.items() if key not in REASONING_FIELDS}
    if isinstance(plain.get("content"), list):
        plain["content"] = [it for it in plain["content"] if it["type"] not in ("thinking", "document_url")]
    if "tool_calls" in plain:
        calls = plain["tool_calls"]
        plain["tool_calls"] = [{k: v for k, v in call.items() if k != "extra_content"} for call in calls]
    return plain


def check_chat_part(part, provider):
    if part["type"] == "text":
        return
    require(provider != "deepseek", f"messages[3]: unknown variant `{part['type']}`, expected `text`")
    if "data:application/" in json.dumps(part):
        require(part["type"] == PDF_PARTS.get(provider), f"Invalid content part type: {part['type']}")
    else:
        check_data_url(part["image_url"]["url"])


def check_ollama(body):
    check_tools(body, [tool["function"]["parameters"] for tool in body.get("tools", ())], "ollama")
    require(isinstance(body.get("options", {}).get("stop", []), list), 'option "stop" must be of type array')
    for message in body["messages"]:
        require(isinstance(message["content"], str), "cannot unmarshal content of type string")
        for call in message.get("tool_calls", ()):
            require(isinstance(call["function"]["arguments"], dict), "cannot unmarshal arguments")
        for image in message.get("images", ()):
            require(re.fullmatch(r"[A-Za-z0-9+/=]+", image), "illegal base64 data")


def check_responses(body):
    fits_the_definition("responses", body)
    check_tools(
        body, [tool["parameters"] for tool in body.get("tools", ()) if "parameters" in tool], "openai"
    )
    if (form := body.get("text", {}).get("format", {})).get("strict"):
        check_strict(form["schema"], "openai")
    items = body["input"]
    calls = [item["call_id"] for item in items if item["type"] == "function_call"]
    outputs = [item["call_id"] for item in items if item["type"] == "function_call_output"]
    require(set(calls) <= set(outputs), "No tool output found for function call.")
    require("previous_response_id" in body or set(outputs) <= set(calls), "No tool call found for an output.")
    require(items[-1]["type"] != "reasoning", "An item was provided without its required following item.")
    for item in items:
        parts = item.get("output") or item.get("content")
        for part in parts if isinstance(parts, list) else ():
            if part["type"] == "input_image":
                check_data_url(part["image_url"])


def check_anthropic(body):
    # The version of the API that elsai asks for still has these, which the newest types do not.
    newest = {k: v for k, v in body.items() if k not in ("temperature", "top_p", "top_k")}
    fits_the_definition("anthropic-beta" if body.keys() & {"fallbacks", "speed"} else "anthropic", newest)
    schemas = [tool["input_schema"] for tool in body.get("tools", ()) if "input_schema" in tool]
    check_tools(body, schemas, "claude")
    check_claudes_cap(body["model"], body["max_tokens"], body.get("thinking", {}))
    check_forcing(body.get("thinking", {}), body.get("tool_choice", {}).get("type") in ("any", "tool"))
    if form := body.get("output_config", {}).get("format"):
        check_strict(form["schema"], "claude")
    require(json.dumps(body).count('"cache_control"') <= 4, "At most 4 blocks may have cache_control.")

    turns = []
    for message in body["messages"]:
        blocks = message["content"]
        results = [block for block in blocks if block["type"] == "tool_result"]
        require(blocks and blocks[: len(results)] == results, "Tool results must open their message.")
        calls = [block["id"] for block in blocks if block["type"] == "tool_use"]
        require(all(re.fullmatch(r"[a-zA-Z0-9_-]+", id) for id in calls), "tool_use.id: invalid pattern")
        turns.append((message["role"], calls, [result["tool_use_id"] for result in results]))
        check_handovers(blocks)
        for result in results:
            only_text = all(part["type"] == "text" for part in result["content"])
            require(only_text or not result["is_error"], "all content must be type `text` if `is_error`")
        for block in [*blocks, *(part for result in results for part in result["content"])]:
            require(block.get("text", "x").strip(), "text content blocks must contain non-whitespace text")
            if block["type"] == "image":
                check_image(block["source"]["media_type"].removeprefix("image/"), block["source"]["data"])
    check_turns(turns)
    check_service_tools(body["messages"])


def check_handovers(blocks):
    kinds = [block["type"] for block in blocks]
    for place, kind in enumerate(kinds):
        is_declined = kind in ("tool_use", "thinking", "redacted_thinking") and "fallback" in kinds[place:]
        require(not is_declined, f"A {kind} block from before the final fallback block must be left out.")


def check_service_tools(messages):
    """A result needs its call before it. A call may go without its result only until the user speaks."""
    open_calls = set()
    for message in messages:
        for block in message["content"]:
            if block["type"] == "server_tool_use":
                open_calls.add(block["id"])
            elif block["type"].endswith("_tool_result"):
                require(block["tool_use_id"] in open_calls, "unexpected `tool_use_id` found in a result")
                open_calls.remove(block["tool_use_id"])
            elif message["role"] == "user" and block["type"] != "tool_result":
                require(not open_calls, "A server_tool_use was found without its result block.")
    ends_in_text = messages[-1]["role"] == "assistant" and messages[-1]["content"][-1]["type"] == "text"
    has_paused = any(block["type"] == "server_tool_use" for block in messages[-1]["content"])
    require(has_paused or not ends_in_text, "This model does not support assistant message prefill.")


def check_bedrock(body, path):
    fits_the_definition("bedrock", body)
    fields = body.get("additionalModelRequestFields", {})
    tools = body.get("toolConfig", {}).get("tools", ())
    check_tools(
        {**fields, "tools": tools}, [tool["toolSpec"]["inputSchema"]["json"] for tool in tools], "claude"
    )
    check_forcing(fields.get("thinking", {}), "toolChoice" in body.get("toolConfig", {}))
    if form := body.get("outputConfig", {}).get("textFormat"):
        check_strict(json.loads(form["structure"]["jsonSchema"]["schema"]), "claude")
    if "claude" in path:
        check_claudes_cap(
            path, body.get("inferenceConfig", {}).get("maxTokens", 4096), fields.get("thinking", {})
        )

    turns = []
    for message in body["messages"]:
        blocks = message["content"]
        results = [block["toolResult"] for block in blocks if "toolResult" in block]
        calls = [block["toolUse"]["toolUseId"] for block in blocks if "toolUse" in block]
        require(tools or not (calls or results), "The toolConfig field must be defined.")
        turns.append((message["role"], calls, [result["toolUseId"] for result in results]))
        for result in results:
            kinds = {kind for part in result["content"] for kind in part}
            takes_media = re.search("claude|nova", path) and result.get("status") != "error"
            require(takes_media or kinds == {"text"}, "This toolResult may hold no image or document.")
            require("nova" not in path or "document" not in kinds, "A toolResult may hold no document.")
        if any("document" in block for block in blocks):
            require(any("text" in block for block in blocks), "A text block must come with a document.")
        for block in [*blocks, *(part for result in results for part in result["content"])]:
            require(block.get("text", "x").strip(), "The text field in the ContentBlock object is blank.")
            if "image" in block:
                check_image(block["image"]["format"], block["image"]["source"]["bytes"])
    require(turns[0][0] == "user", "A conversation must start with a user message.")
    require(turns[-1][0] == "user", "A conversation must end with a user message.")
    require(json.dumps(body).count('"cachePoint"') <= 4, "A maximum of 4 blocks may have a cachePoint.")
    check_turns(turns)
