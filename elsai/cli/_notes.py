"""`elsai notes`: what agents have noted about people, and deleting it."""

from collections.abc import Mapping
from typing import Any

from elsai.cli._app import Exit, emit, note, say
from elsai.cli._listings import local_time, on_one_line, table
from elsai.errors import ConfigError
from elsai.stores import Note, Store


def show_notes(store: Store, labels: Mapping[str, str], *, as_json: bool) -> Exit:
    """List those with these labels."""
    notes = _find(store, labels)
    if as_json:
        emit(list(map(_data_of, notes)))
    elif notes:
        rows = [
            [each.id, local_time(each.written), _scope_of(each), _event_of(each), on_one_line(each.text)]
            for each in notes
        ]
        say(table([["ID", "WRITTEN", "SCOPE", "EVENT", "TEXT"], *rows]))
    else:
        note(f"There is no {'such ' if labels else ''}note in {store}.")
    return Exit.DONE


def forget_notes(store: Store, labels: Mapping[str, str], ids: list[str], *, as_json: bool) -> Exit:
    """Delete those with these ids, or none if any is not found."""
    notes = [each for each in _find(store, labels) if each.id in ids]
    if unknown := set(ids) - {each.id for each in notes}:
        where = f"with those labels in {store}" if labels else f"in {store}"
        raise ConfigError(f"There is no note {min(unknown)!r:.60} {where}, so none was deleted.")
    store.forget_notes(notes)
    if as_json:
        emit({"forgotten": list(map(_data_of, notes))})
    else:
        for each in notes:
            say(f"Forgot {each.id}, of {_scope_of(each)}.")
    return Exit.DONE


def _find(store: Store, labels: Mapping[str, str]) -> list[Note]:
    return store.notes(labels=labels) if labels else store.notes()


def _scope_of(each: Note) -> str:
    return on_one_line(" ".join(f"{key}={value}" for key, value in each.scope.items()))


def _event_of(each: Note) -> str:
    return f"{on_one_line(each.session_id)} #{each.seq}"


def _data_of(each: Note) -> dict[str, Any]:
    return {
        "id": each.id,
        "text": each.text,
        "session_id": each.session_id,
        "seq": each.seq,
        "written": each.written.isoformat(),
        "scope": dict(each.scope),
        "labels": dict(each.labels),
    }
