"""`${NAME}` in agent files: where it works, where it is refused, and where it is warned of."""

import json

import jsonschema
import pytest

from elsai import load_agent
from elsai._util.yaml import parse_yaml
from elsai.errors import ConfigError
from elsai.testing import ScriptedModel, tool_call
from tests.loopback import chat_text
from tests.support import ROOT, elsai_here


def saved(folder, text):
    path = folder / "agent.yaml"
    path.write_text(text)
    return path


@pytest.mark.parametrize(
    "written", ["${input:login}", "${env:TOKEN}", "${{ secrets.TOKEN }}", "${MY-TOKEN}", "${TOKEN:?unset}"]
)
def test_a_form_that_is_not_filled_in_is_refused_by_name_in_a_header(folder, written):
    text = f'tools: [{{mcp: {{url: "http://127.0.0.1:1", headers: {{Authorization: "Bearer {written}"}}}}}}]'
    with pytest.raises(ConfigError) as raised:
        load_agent(saved(folder, text))
    assert f"tools[0] (line 1): {written} is not a form" in str(raised.value)
    assert ("Write ${TOKEN}" in str(raised.value)) == (written == "${env:TOKEN}")


def test_a_shells_own_forms_may_stand_in_arguments_but_an_editors_may_not(folder):
    load_agent(saved(folder, 'tools: [{mcp: {command: sh, args: [-c, "${0%/*}/serve ${A:0:3} $${env:B}"]}}]'))
    with pytest.raises(ConfigError, match=r"\$\{input:key\}"):
        load_agent(saved(folder, 'tools: [{mcp: {command: serve, args: ["--key=${input:key}"]}}]'))


NUMBERS = """
model:
  provider: openai
  model_id: m
  base_url: ${URL}
  max_tokens: ${N}
  timeout: ${SECONDS:-60.5}
  params: {temperature: "${HEAT:-0.5}", user: "${N}"}
limits:
  turns: ${N}
tools:
  - {use: "elsai.tools.builtin:calculator", approval: "${ASK:-false}"}
"""


def test_a_variable_may_stand_for_a_number_or_a_truth_value(folder, server, monkeypatch):
    monkeypatch.setenv("URL", server.url)
    monkeypatch.setenv("N", "1")
    server.will(chat_text("Hi."))
    load_agent(saved(folder, NUMBERS))("Go.")
    body = server.requests[0].json
    assert (body["max_completion_tokens"], body["temperature"], body["user"]) == (1, 0.5, "1")

    model = ScriptedModel([tool_call("calculator", expression="1")])
    assert load_agent(folder / "agent.yaml", model=model)("Go.").stop_reason == "limit_turns"
    jsonschema.validate(parse_yaml(NUMBERS), json.loads((ROOT / "specs" / "agent.schema.json").read_text()))


@pytest.mark.parametrize(
    ("value", "words"), [(None, "N is not set"), ("dummy-secret", "must hold a whole number")]
)
def test_a_variable_that_holds_no_number_is_named_and_not_shown(folder, monkeypatch, value, words):
    if value is not None:
        monkeypatch.setenv("N", value)
    with pytest.raises(ConfigError, match=rf"limits\.turns \(line 1\): .*{words}") as raised:
        load_agent(saved(folder, 'limits: {turns: "${N}"}'))
    assert "dummy-secret" not in str(raised.value)


def test_validate_warns_of_variables_that_stay_as_they_are(folder):
    (folder / "prompt.md").write_text("Help ${USER}.")
    (folder / "helper.yaml").write_text("system_prompt: {file: prompt.md}")
    text = 'model: "${M:-local}"\nsystem_prompt: Serve ${USER} for $5.\ntools: [{agent: helper.yaml}]\n'
    done = elsai_here("validate", saved(folder, text + 'limits: {turns: "${N:-3}"}'), "--json")
    warnings = json.loads(done.stdout)["warnings"]
    assert [warning.rpartition("/")[2].partition(" stays")[0] for warning in warnings] == [
        "agent.yaml: system_prompt: ${USER}",
        "helper.yaml: system_prompt: ${USER}",
    ]
    assert done.stderr.count("Warning:") == 2
