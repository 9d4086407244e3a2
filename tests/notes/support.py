"""An agent with notes, whose model makes the calls that its prompt lists."""

import json

from elsai import Agent
from elsai.core.data.messages import text_of
from elsai.testing import tool_call
from elsai.tools import Notes
from tests.evals.agents import CONFIG, Ruled, has_results

ADA = {"caller": "ada"}


def remember(text, **more):
    return ["remember", {"text": text, **more}]


def forget(note_id):
    return ["forget", {"id": note_id}]


def through(name, *calls):
    """Have a sub-agent make the calls."""
    return [name, {"prompt": asking_for(*calls)}]


def asking_for(*calls):
    return json.dumps(calls)


def shown_in(request):
    """Give the texts of the notes that a model was sent."""
    lines = request.system_prompt.splitlines()
    return [json.loads(line)["text"] for line in lines[lines.index("<notes>") + 1 : lines.index("</notes>")]]


def obey(request):
    """Make the calls, and then say which notes there were."""
    prompt = text_of(request.messages[-1])
    calls = [] if has_results(request) or not prompt.startswith("[[") else json.loads(prompt)
    if calls:
        return [tool_call(name, **arguments) for name, arguments in calls]
    return json.dumps(shown_in(request)) if "<notes>" in (request.system_prompt or "") else "No notebook."


def noting(store, *, model=None, tools=(), per="caller", max_notes=50, **options):
    tools = [Notes(per, max_notes=max_notes), *tools]
    return Agent(
        model or Ruled(obey), tools=tools, store=store, **{"name": "desk", "config": CONFIG} | options
    )


def with_a_clerk(store):
    """Its own model has no notes."""
    clerk = noting(None, name="clerk")
    return Agent(Ruled(obey), tools=[clerk.as_tool()], store=store, name="desk", config=CONFIG)


def do(session, *calls):
    """Give the notes that the invocation was shown."""
    return json.loads(str(session(asking_for(*calls))))


def texts(store, **labels):
    return [note.text for note in (store.notes(labels=labels) if labels else store.notes())]


def id_of(store, text):
    [found] = [note.id for note in store.notes() if note.text == text]
    return found


def assert_nothing_is_left(store):
    assert store.record_kinds() == set()
