"""The request for the model call in flight. Live calls and replays both build it here."""

from elsai.core.data.frozen import FrozenDict, View, to_json
from elsai.core.data.left_out import leave_out
from elsai.core.data.messages import text_message, transcript
from elsai.core.data.model import GENERAL_CHOICES, ModelRequest, ToolSpec
from elsai.core.data.tool_names import with_plain_names
from elsai.core.data.trim import TrimPlan, dropped
from elsai.core.data.verdicts import Configure
from elsai.core.state import State


def request_of(state: State) -> ModelRequest:
    """Build what the model is sent for the open model call."""
    model_call = state.current.model_call
    if model_call is not None and model_call.summary is not None:
        return _summary_request(state, model_call.summary)

    settings = state.settings
    assert settings is not None, "evolve lets no model call open without settings"
    configure = state.model.configure
    schema = state.current.opening.output_schema

    tools = settings.tools
    if configure.tools is not None or configure.hide_tools:
        tools = tuple(tool for tool in tools if allows(configure, tool.name))

    system_prompt = settings.system_prompt if configure.system_prompt is None else configure.system_prompt
    has_more = settings.instructions or settings.briefing or state.shown.kept or configure.add_prompt
    if has_more or schema is not None:
        # What changes least comes first, for the prompt cache.
        parts = [system_prompt, settings.instructions, _rule_for(schema), settings.briefing]
        parts += [*_trimmed_skills(state), configure.add_prompt]
        system_prompt = "\n\n".join(filter(None, parts)) or system_prompt

    choice = configure.tool_choice and _possible_choice(configure.tool_choice, tools)
    messages = View(state.messages)
    request = ModelRequest(messages, system_prompt, tools, state.cursor, state.cursor_covers, schema, choice)
    for tool in settings.tools:
        if not tool.name.isascii():
            return with_plain_names(request)
    return request


def allows(configure: Configure, tool_name: str) -> bool:
    """Whether hooks have left a tool to the model. Hiding wins."""
    is_listed = configure.tools is None or tool_name in configure.tools
    return is_listed and tool_name not in configure.hide_tools


def _possible_choice(choice: str, tools: tuple[ToolSpec, ...]) -> str | None:
    """Drop a choice of what is hidden, which a service would refuse."""
    if choice in GENERAL_CHOICES:
        return choice if tools else None
    return choice if any(tool.name == choice for tool in tools) else None


def _rule_for(schema: FrozenDict | None) -> str | None:
    if schema is None:
        return None
    return f"Give your final answer as JSON alone, valid against this JSON Schema:\n{to_json(schema)}"


def _trimmed_skills(state: State) -> list[str]:
    return [f"You read {name} earlier:\n{text}" for name, text in state.shown.trimmed_texts().items()]


def _summary_request(state: State, plan: TrimPlan) -> ModelRequest:
    without_refused = leave_out(state.messages, origin=None)  # or the summary would be refused in its turn
    text = transcript(dropped(plan, without_refused))
    return ModelRequest(View([text_message("user", text)]), plan.summary_prompt)
