"""The table, the diagram and the event reference."""

import inspect

import attrs

from elsai.core.data.header import HEADER
from elsai.core.events import UnknownEvent
from elsai.core.machine import DONE, MACHINE, TABLE, edges
from tools.generators.surface import annotation

NOTICE = "<!-- Written by tools/generate. -->\n"


def diagram() -> str:
    lines = [f"{start} --> {end}: {name.removesuffix('Event')}" for (start, end), name in edges().items()]
    return "\n    ".join(["stateDiagram-v2", "direction LR", f"[*] --> {DONE}", *lines]) + "\n"


def table() -> str:
    rows = [
        f"| `{name}` | {sources} | {target} |\n"
        for name in MACHINE.events
        for sources, target in [_row(name)]
    ]
    head = "# The machine\n\nAny other pair is refused.\n\n| Event | From | To |\n|---|---|---|\n"
    return NOTICE + head + "".join(rows)


def reference() -> str:
    common = ", ".join(f"`{name}`" for name in HEADER)
    parts = [
        f"{NOTICE}# Events\n",
        f"Events import from `elsai.hooks`. They are immutable, and each has\n{common} and `to_dict()`.\n"
        "`phase` is the phase after the event. Later releases may add event types, fields and stop reasons.\n"
        "[event.schema.json](../../specs/event.schema.json) describes their JSON form.\n",
    ]
    for kind in (*TABLE, UnknownEvent):
        facts = []
        if kind in TABLE:
            sources, target = _row(kind.__name__)
            facts.append(f"Phase: {sources}" + ("" if target == "stays" else f" → {target}"))
        if fields := [field for field in attrs.fields(kind) if field.name not in HEADER]:
            facts.append(
                "Fields: " + ", ".join(f"`{field.name}: {annotation(field.type)}`" for field in fields)
            )
        if kind in TABLE and TABLE[kind].verdicts:
            facts.append(
                "Verdicts: " + ", ".join(f"`{verdict.__name__}`" for verdict in TABLE[kind].verdicts)
            )
        parts.append(
            f"## {kind.__name__}\n\n{inspect.getdoc(kind)}\n\n" + "".join(f"- {fact}\n" for fact in facts)
        )
    return "\n".join(parts)


def _row(name: str) -> tuple[str, str]:
    transitions = MACHINE.get_transitions(name)
    stays = all(transition.source == transition.dest for transition in transitions)
    return ", ".join(transition.source for transition in transitions), "stays" if stays else transitions[
        0
    ].dest
