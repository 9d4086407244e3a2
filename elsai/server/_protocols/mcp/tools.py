"""An agent as a tool: its description, its arguments and its results."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from elsai._util.json_schema import Schema, rewrite, spell_out, without
from elsai.agent._agent import Agent, session_of
from elsai.core.data.frozen import thaw, to_json
from elsai.core.data.messages import LoggedMessage
from elsai.errors import ConfigError
from elsai.server._conversations.refusals import Refusal
from elsai.server._conversations.words import failure_in, notice_in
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
        """Read them. A mistake is for the calling model to mend, so it is no error of the protocol."""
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


class AgentTool:
    """One served agent. Its `name` is the agent's, with an underscore for what no tool's name may have."""

    def __init__(self, agent_name: str, agent: Agent[Any]) -> None:
        self.agent_name = agent_name
        self.name = re.sub(r"[^A-Za-z0-9_-]", "_", agent_name)[:_LONGEST_NAME]
        self._description = agent.description or f"Ask the agent {agent_name}."
        self._output = session_of(agent).definition.output

    def describe(self) -> dict[str, Any]:
        """Give its entry in the list of tools."""
        fields = {"session_id": _TEXT, "stop_reason": _TEXT, "text": _TEXT}
        typed = {} if self._output is None else {"output": _as_a_field(thaw(self._output.schema))}
        return {
            "name": self.name,
            "title": self.agent_name,
            "description": self._description,
            "inputSchema": _INPUT_SCHEMA,
            "outputSchema": {"type": "object", "properties": fields | typed, "required": list(fields)},
        }

    def result_for(self, session_id: str, result: Mapping[str, Any], remark: str = "") -> dict[str, Any]:
        """Give a run's result. Some clients show a model only its content, and some only its structure."""
        notice = notice_in(result, remark or _HOW_TO_ANSWER)
        is_waiting = bool(result["interrupts"]) or result["stop_reason"] in ("sleeping", "suspended")
        typed = {} if result["output"] is None else {"output": result["output"]}
        if notice is None:
            paragraphs = [to_json(typed["output"]) if typed else result["text"]]
        else:
            paragraphs = [result["text"], notice, how_to_come_back(session_id) if is_waiting else ""]
        text = "\n\n".join(filter(None, paragraphs))
        structure = {"session_id": session_id, "stop_reason": result["stop_reason"], "text": text}
        return {
            "content": [{"type": "text", "text": each} for each in (text, f"session_id: {session_id}")],
            "structuredContent": structure | typed,
            "isError": failure_in(result) is not None or result["stop_reason"] == "cancelled",
        }


def tools_for(agents: Mapping[str, Agent[Any]]) -> dict[str, AgentTool]:
    """Give the agents as tools, by name."""
    tools: dict[str, AgentTool] = {}
    for agent_name, agent in agents.items():
        tool = AgentTool(agent_name, agent)
        if (other := tools.setdefault(tool.name, tool)) is not tool:
            raise ConfigError(
                f"The agents {other.agent_name!r} and {agent_name!r} would both be the MCP tool "
                f"{tool.name!r}. Name them with ASCII letters, digits, - and _."
            )
    return tools


def error_result(*sentences: object) -> dict[str, Any]:
    """Give the result of a call that was refused, or cannot be followed."""
    return {"content": [{"type": "text", "text": " ".join(map(str, sentences))}], "isError": True}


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
