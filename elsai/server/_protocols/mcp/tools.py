"""An agent as a tool: its description, its arguments and its results."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from elsai._util.json_schema import Schema, rewrite, spell_out, without
from elsai.agent._agent import Agent, session_of
from elsai.core.data.frozen import thaw, to_json
from elsai.core.data.messages import LoggedMessage
from elsai.errors import ConfigError
from elsai.server._conversations.refusals import Refusal
from elsai.server._conversations.results import status_of
from elsai.server._conversations.words import notice_in
from elsai.server._protocols.files import blocks_for_file
from elsai.server._protocols.inputs import chat_message_of

_LONGEST_NAME = 64  # that models' services take
_TEXT = {"type": "string"}
_INPUT_SCHEMA = {
    "type": "object",
    "properties": {
        "prompt": _TEXT | {"description": "What to ask. Leave it empty to get the session's latest outcome."},
        "session_id": _TEXT
        | {"description": "The conversation to go on with, from an earlier result. Omit it to begin one."},
        "files": {
            "type": "array",
            "description": "Images and documents that go with the prompt, with their data in base64.",
            "items": {
                "type": "object",
                "properties": {"data": _TEXT, "mimeType": _TEXT, "name": _TEXT},
                "required": ["data", "mimeType"],
            },
        },
    },
    "required": ["prompt"],
    "additionalProperties": False,
}
_HOW_TO_ANSWER = "Only a person can answer, in a form that this client shows or where the agent is served."


class _File(msgspec.Struct, rename="camel"):
    data: str
    mime_type: str
    name: str | None = None


class Arguments(msgspec.Struct, forbid_unknown_fields=True):
    """What a tool is called with."""

    prompt: str = ""
    session_id: str | None = None
    files: list[_File] | None = None

    @classmethod
    def of(cls, given: object) -> "Arguments":
        """Read them. A mistake is no error of the protocol, since the calling model is to see and fix it."""
        try:
            return msgspec.convert(given, cls)
        except msgspec.ValidationError as error:
            raise Refusal(400, f"The arguments are not valid: {error!s:.300}.") from None

    def message(self) -> LoggedMessage | None:
        """Give the prompt with its files, or `None` if the call only asks how its session stands."""
        files = [blocks_for_file(file.mime_type, file.data, file.name) for file in self.files or ()]
        if files or self.prompt.strip():
            return chat_message_of([{"text": self.prompt}, *(block for file in files for block in file)])
        if not self.session_id:
            raise Refusal(400, "Give a prompt, or the session_id whose latest outcome you want.")
        return None


def agents_by_tool_name(agent_names: Iterable[str]) -> dict[str, str]:
    """Name a tool for each agent, with an underscore for whatever no tool's name may have."""
    agents: dict[str, str] = {}
    for agent_name in agent_names:
        name = re.sub(r"[^A-Za-z0-9_-]", "_", agent_name)[:_LONGEST_NAME]
        if name in agents:
            raise ConfigError(
                f"The agents {agents[name]!r} and {agent_name!r} would both be the MCP tool "
                f"{name!r}. Name them with ASCII letters, digits, - and _."
            )
        agents[name] = agent_name
    return agents


def describe(name: str, agent_name: str, agent: Agent[Any]) -> dict[str, Any]:
    """Give an agent's entry in the list of tools."""
    output = session_of(agent).definition.output
    fields = {"session_id": _TEXT, "stop_reason": _TEXT, "text": _TEXT}
    typed = {} if output is None else {"output": _as_a_field(thaw(output.schema))}
    return {
        "name": name,
        "title": agent_name,
        "description": agent.description or f"Ask the agent {agent_name}.",
        "inputSchema": _INPUT_SCHEMA,
        "outputSchema": {"type": "object", "properties": fields | typed, "required": list(fields)},
    }


def tool_result(session_id: str, result: Mapping[str, Any], why_unanswered: str) -> dict[str, Any]:
    """Give a run's result as content and as structure, since some clients show a model only one of them."""
    status = status_of(result)
    notice = notice_in(result, why_unanswered or _HOW_TO_ANSWER)
    typed = {} if result["output"] is None else {"output": result["output"]}
    if notice is None:
        paragraphs = [to_json(typed["output"]) if typed else result["text"]]
    else:
        paragraphs = [result["text"], notice]
    if status in ("asking", "sleeping", "stuck"):
        paragraphs.append(how_to_come_back(session_id))
    text = "\n\n".join(filter(None, paragraphs))
    structure = {"session_id": session_id, "stop_reason": result["stop_reason"], "text": text}
    return {
        "resultType": "complete",
        "content": [{"type": "text", "text": each} for each in (text, f"session_id: {session_id}")],
        "structuredContent": structure | typed,
        "isError": status in ("failed", "stuck", "cancelled"),
    }


def error_result(reason: str) -> dict[str, Any]:
    """Give the result of a call that was refused, or cannot be followed."""
    return {"resultType": "complete", "content": [{"type": "text", "text": reason}], "isError": True}


def how_to_come_back(session_id: str) -> str:
    """Say how to get an outcome later."""
    return f"For the outcome, call this tool later with session_id {to_json(session_id)} and an empty prompt."


def _as_a_field(schema: Schema) -> Any:
    """Move a schema to the field `output` of another, with its references."""

    def moved(part: Schema) -> Schema:
        reference = part.get("$ref")
        if isinstance(reference, str) and reference.partition("/")[0] == "#":
            return part | {"$ref": f"#/properties/output{reference[1:]}"}
        return part

    return rewrite(spell_out(without(schema, "$schema", "$id")), moved)
