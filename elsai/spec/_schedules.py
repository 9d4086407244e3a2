"""The schedules in an agent file."""

from typing import Any

from elsai.errors import ConfigError
from elsai.runtime.definition.cron import check_line, check_timezone
from elsai.runtime.definition.schedule import Schedule, check_name, check_prompt, labels_for
from elsai.spec import _shape as shape
from elsai.spec._document import read_text
from elsai.spec._place import Place, at, options_of


def schedules_of(entries: list[shape.Schedule], place: Place) -> list[Schedule]:
    """Build the schedules. Each key is checked on its own, so that a mistake names its line."""
    built: dict[str, Schedule] = {}
    for index, entry in enumerate(entries):
        with at(f"[{index}].name"):
            check_name(entry.name)
            if entry.name in built:
                raise ConfigError(f"Two schedules are named {entry.name!r}.")
        with at(f"[{index}].cron"):
            check_line(entry.cron)
        if entry.timezone is not None:
            with at(f"[{index}].timezone"):
                check_timezone(entry.timezone)
        with at(f"[{index}].labels"):
            labels_for(entry.name, entry.labels)
        with at(f"[{index}].prompt"):
            prompt = _prompt_of(entry.prompt, place)
            check_prompt(prompt)
        built[entry.name] = Schedule(**options_of(entry) | {"prompt": prompt})
    return list(built.values())


def _prompt_of(given: str | shape.InFile | shape.Function, place: Place) -> Any:
    if isinstance(given, shape.InFile):
        return read_text(place.beside(given.file)).strip()
    return place.resolve(given.use) if isinstance(given, shape.Function) else given
