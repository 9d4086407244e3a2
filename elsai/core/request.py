"""The request for the model call in flight. Live calls and replays both build it here."""

from elsai.core.frozen import View, to_json
from elsai.core.messages import text_message, transcript
from elsai.core.model import ModelRequest
from elsai.core.state import State
from elsai.core.trim import dropped


def request_of(state: State) -> ModelRequest:
    run, settings = state.run, state.settings
    if run.model_call is not None and (plan := run.model_call.summary) is not None:
        text = transcript(dropped(plan, state.messages))
        return ModelRequest(View([text_message("user", text)]), plan.summary_prompt)

    assert settings is not None, "evolve lets no model call open without settings"
    system_prompt, tools = settings.system_prompt, settings.tools
    if run.configure.system_prompt is not None:
        system_prompt = run.configure.system_prompt
    if run.configure.tools is not None:
        tools = tuple(tool for tool in tools if tool.name in run.configure.tools)
    if (schema := run.opening.output_schema) is not None:
        rule = f"Give your final answer as JSON alone, valid against this JSON Schema:\n{to_json(schema)}"
        system_prompt = f"{system_prompt}\n\n{rule}" if system_prompt else rule
    return ModelRequest(View(state.messages), system_prompt, tools, state.cursor, state.cursor_covers)
