"""A question as the form of an elicitation, and what a person fills in as its answer."""

from collections.abc import Mapping
from typing import Any, Literal

import msgspec

from elsai._util.json_schema import Schema, inline_references, properties_of, spell_out, subschemas, without
from elsai.core.data.frozen import thaw, to_json
from elsai.core.data.verdicts import Respond
from elsai.server._conversations.people import Person
from elsai.server._conversations.refusals import Refusal
from elsai.server._conversations.results import own_questions_in, takes_a_value
from elsai.server._conversations.words import question_in_words
from elsai.server._protocols.inputs import denial_for

# An empty form would do, but a client may accept one without showing it to anybody.
_YES_OR_NO = {
    "type": "object",
    "properties": {
        "approve": {"type": "boolean", "title": "Approve"},
        "reason": {"type": "string", "title": "If not, why"},
    },
    "required": ["approve"],
}
_FIELD_TYPES = ("string", "number", "integer", "boolean")
_FIELD_KEYWORDS = ("type", "title", "description", "minimum", "maximum", "minLength", "maxLength")


class FormResponse(msgspec.Struct):
    """What a person has done with a form. "cancel" means that they closed it without choosing."""

    action: Literal["accept", "decline", "cancel"]
    content: dict[str, Any] | None = None


def questions_for(person: Person, result: Mapping[str, Any]) -> list[dict[str, Any]]:
    """List the open questions whose forms this person may fill in."""
    own = own_questions_in(result)
    return [question for question in own if person.may_give_values or not takes_a_value(question)]


def elicitation_of(question: Mapping[str, Any]) -> dict[str, Any]:
    """Give the request that asks a question."""
    schema = _schema_of(question)
    form = _YES_OR_NO if schema is None else _form_for(schema)
    params = {"message": question_in_words(question), "requestedSchema": form}
    return {"method": "elicitation/create", "params": params}


def answer_to(question: Mapping[str, Any] | None, response: FormResponse) -> object:
    """Read a form that was accepted or declined. If its question is closed by now, give only yes or no."""
    content = response.content or {}
    if response.action == "decline":
        return False
    if question is None:
        return content.get("approve") is not False
    if (schema := _schema_of(question)) is not None:
        return Respond(_value_in(content, schema))
    if not isinstance(content.get("approve"), bool):
        raise Refusal(400, "The form needs `approve`, which is true or false.")
    return True if content["approve"] else denial_for(content.get("reason"))


def _schema_of(question: Mapping[str, Any]) -> Schema | None:
    """Give the schema of the value that a workflow asks for, if it wants more than yes or no."""
    if not takes_a_value(question):
        return None
    return spell_out(inline_references(thaw(question["input"]["schema"])))


def _fields_of(schema: Schema) -> Schema:
    """Give a form's fields: one for each property of an object, and for any other value only one."""
    fields = properties_of(schema) or {"answer": schema}
    return {name: _without_null(part) for name, part in fields.items()}


def _without_null(schema: Any) -> Any:
    """Give `str | None` the schema of a `str`, since a form has no null."""
    choices = subschemas(schema, "anyOf") if isinstance(schema, dict) else []
    others = [choice for choice in choices if choice != {"type": "null"}]
    if len(others) == 1 and _is_flat(others[0]):
        return without(schema, "anyOf") | others[0]
    return schema


def _form_for(schema: Schema) -> Schema:
    fields = {name: _field_for(part) for name, part in _fields_of(schema).items()}
    required = schema.get("required", []) if properties_of(schema) else list(fields)
    return {"type": "object", "properties": fields, "required": required}


def _field_for(schema: Any) -> Schema:
    """Give the field for a value. One that is not flat is typed as JSON, since a form cannot nest."""
    if not _is_flat(schema):
        return {"type": "string", "description": f"JSON that fits {to_json(schema)}"}
    keywords = (*_FIELD_KEYWORDS, "enum") if schema["type"] == "string" else _FIELD_KEYWORDS
    return {keyword: schema[keyword] for keyword in keywords if keyword in schema}


def _is_flat(schema: Any) -> bool:
    return isinstance(schema, dict) and schema.get("type") in _FIELD_TYPES


def _value_in(content: Mapping[str, Any], schema: Schema) -> Any:
    values = {}
    for name, part in _fields_of(schema).items():
        if name in content and _is_flat(part):
            values[name] = content[name]
        elif content.get(name, "") != "":
            values[name] = _json_in(name, content[name])
    if properties_of(schema):
        return values
    if not values:
        raise Refusal(400, "The form needs `answer`.")
    return values["answer"]


def _json_in(name: str, typed: Any) -> Any:
    try:
        return msgspec.json.decode(typed)
    except (TypeError, ValueError, RecursionError):
        raise Refusal(400, f"The form's `{name}` must be text that holds JSON.") from None
