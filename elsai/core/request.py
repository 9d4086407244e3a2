"""The request for the model call in flight. Live calls and replays both build it here."""

from elsai.core.frozen import View, to_json
from elsai.core.left_out import leave_out
from elsai.core.messages import text_message, transcript
from elsai.core.model import ModelRequest
from elsai.core.state import State
from elsai.core.trim import TrimPlan, dropped


def request_of(state: State) -> ModelRequest:
    """Build what the model is sent for the open model call."""
    model_call = state.current.model_call
    if model_call is not None and model_call.summary is not None:
        return _summary_request(state, model_call.summary)

    settings = state.settings
    assert settings is not None, "evolve lets no model call open without settings"
    configure = state.model.configure

    tools = settings.tools
    if configure.tools is not None:
        offered = set(configure.tools)
        tools = tuple(tool for tool in tools if tool.name in offered)

    system_prompt = settings.system_prompt if configure.system_prompt is None else configure.system_prompt
    schema = state.current.opening.output_schema
    if schema is not None:
        rule = f"Give your final answer as JSON alone, valid against this JSON Schema:\n{to_json(schema)}"
        system_prompt = f"{system_prompt}\n\n{rule}" if system_prompt else rule

    return ModelRequest(View(state.messages), system_prompt, tools, state.cursor, state.cursor_covers)


def _summary_request(state: State, plan: TrimPlan) -> ModelRequest:
    without_refused = leave_out(state.messages, origin=None)  # or the summary would be refused in its turn
    text = transcript(dropped(plan, without_refused))
    return ModelRequest(View([text_message("user", text)]), plan.summary_prompt)
