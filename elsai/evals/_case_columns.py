"""What the columns of a file of cases mean: elsai's own, those of public datasets, and any others."""

from collections.abc import Collection, Sequence
from difflib import get_close_matches
from functools import lru_cache
from string import ascii_uppercase
from typing import Any, NamedTuple

from elsai.core.data.labels import MAX_LABELS, freeze_labels
from elsai.errors import ConfigError

KEYS = ("name", "prompt", "expected", "called", "never_called", "rubric", "log", "labels", "signals")
QUESTION_KEYS = ("question", "problem", "query", "input", "instruction")  # what datasets call a prompt

_ANSWER_KEYS = ("answer", "target")
_CHOICES_KEYS = ("choices", "options")
_BEFORE_THE_RESULT = "####"  # in a worked answer, as GSM8K has them
_HOW_TO_CHOOSE = "End your reply with the letter of your choice in double square brackets, as in [[X]]."
_WORDS_IN_A_NAME = 5
_ROOM_FOR_LABELS = MAX_LABELS // 2  # the rest is for those of the agent and of the eval


class Columns(NamedTuple):
    """A row's values that are not blank: those with one of `KEYS`, and the others by their headings."""

    known: dict[str, Any]
    others: dict[str, Any]


def column_name(heading: object) -> str:
    """Give a heading, such as "Never called", as its key."""
    return "_".join(str(heading).casefold().replace("-", " ").split())


def columns_of(row: dict[Any, Any]) -> Columns:
    """Sort a row's values. With no prompt or log, it is read as a dataset's."""
    headings = {column_name(heading): str(heading).strip() for heading in row}
    cells = {column_name(heading): _stripped(value) for heading, value in row.items()}
    if "prompt" not in cells and "log" not in cells:
        _rename_a_datasets(cells)
    own_keys = {*KEYS, *_keys_that_depend_on_the_row(cells)}
    for key in cells.keys() - own_keys:
        _refuse_near_miss(headings[key], frozenset(cells), is_a_mapping=isinstance(cells[key], dict))

    columns = Columns({}, {})
    for key, value in cells.items():
        if value in (None, ""):
            continue
        is_known = isinstance(value, dict) if key == "labels" else key in own_keys
        if is_known:
            columns.known[key] = value
        else:
            columns.others[headings[key]] = value
    return columns


def _keys_that_depend_on_the_row(cells: dict[str, Any]) -> list[str]:
    """Name those that are elsai's own here, and in other rows may well be labels. Make a user a mapping."""
    keys = []
    if cells.get("log"):
        keys.append("invocation")
        if close := get_close_matches("invocation", cells.keys() - {"invocation"}, n=1, cutoff=0.85):
            raise ConfigError(f"There is no key {close[0]!r}. Did you mean 'invocation'?")
    user = cells.get("user")
    if isinstance(user, str) and user:
        if not (cells.get("prompt") or cells.get("log")):
            cells["user"] = {"goal": user}
        elif len(user.split()) > _WORDS_IN_A_NAME or user.startswith("You "):
            raise ConfigError("Beside a prompt, text under `user` is a label. Simulate one with {goal: ...}.")
    if isinstance(cells.get("user"), dict):
        keys.append("user")
    return keys


def fit_for_labels(rows: Sequence[Columns]) -> Collection[str]:
    """Choose the other columns that can be labels in every row, as many as there is room for."""
    fits: dict[str, bool] = {}
    for row in rows:
        for heading, value in row.others.items():
            fits[heading] = fits.get(heading, True) and _can_be_a_label(heading, value)
    taken = max((len(row.known.get("labels", ())) for row in rows), default=0)
    room = max(_ROOM_FOR_LABELS - taken, 0)
    return [heading for heading in fits if fits[heading]][:room]


def _stripped(value: Any) -> Any:
    """JSON's true and false become text, as they are in every other format."""
    if isinstance(value, bool):
        return str(value).lower()
    return value.strip() if isinstance(value, str) else value


@lru_cache(maxsize=1024)  # each row has the same headings
def _refuse_near_miss(heading: str, present: frozenset[str], *, is_a_mapping: bool) -> None:
    """A heading that is nearly that of a column which the row lacks is surely a mistake."""
    absent = set(KEYS) - present
    if present & {"prompt", "log"}:
        absent -= {"prompt", "log"}
    if not is_a_mapping:
        absent -= {"labels", "signals"}  # since a column named "label" or "signal" is ordinary
    if close := get_close_matches(column_name(heading)[:100], absent, n=1, cutoff=0.75):
        raise ConfigError(f"There is no key {heading!r:.60}. Did you mean {close[0]!r}?")


def _can_be_a_label(heading: str, value: Any) -> bool:
    try:
        freeze_labels({heading: value})
    except ConfigError:
        return False
    return not heading.startswith("eval.")  # those are the eval's own


def _rename_a_datasets(cells: dict[str, Any]) -> None:
    """Make the question the prompt, with any choices, and the answer what is expected."""
    questions = [key for key in QUESTION_KEYS if key in cells]
    if len(questions) > 1:
        raise ConfigError(f"Both {questions[0]!r} and {questions[1]!r} could be its prompt. Give it one.")
    if not questions:
        return
    cells["prompt"] = cells.pop(questions[0])

    choices = _take_choices(cells)
    if choices and cells["prompt"]:
        listing = "\n".join(f"{letter}. {choice}" for letter, choice in choices.items())
        cells["prompt"] = f"{cells['prompt']}\n\n{listing}\n\n{_HOW_TO_CHOOSE}"

    answer_key = next((key for key in _ANSWER_KEYS if cells.get(key)), None)
    if answer_key is not None and "expected" not in cells:
        cells["expected"] = _expected_for(cells.pop(answer_key), list(choices))


def _take_choices(cells: dict[str, Any]) -> dict[str, str]:
    """Take out a question's choices, which are a list or the columns A, B and so on. Give them by letter."""
    by_letter = {}
    if "a" in cells and "b" in cells:
        for letter in ascii_uppercase:
            if letter.lower() not in cells:
                break
            by_letter[letter] = cells.pop(letter.lower())
    elif key := next((key for key in _CHOICES_KEYS if cells.get(key)), None):
        listed = cells.pop(key)
        is_a_list_of_text = isinstance(listed, list) and all(isinstance(each, str) for each in listed)
        if not is_a_list_of_text or len(listed) > len(ascii_uppercase):
            raise ConfigError(f"Its {key} must be a list of up to 26 texts, or columns named A, B and so on.")
        by_letter = dict(zip(ascii_uppercase, listed, strict=False))
    return {letter: choice for letter, choice in by_letter.items() if choice}


def _expected_for(answer: Any, letters: list[str]) -> str:
    """A letter alone would be found in any reply that weighs the choices, or that has the word "a"."""
    if not isinstance(answer, str):
        raise ConfigError("Its answer is not one text. Give it `expected`.")
    if not letters:
        return answer.rpartition(_BEFORE_THE_RESULT)[2].strip()
    by_index = {str(index): letter for index, letter in enumerate(ascii_uppercase)}
    letter = by_index.get(answer, answer.upper())
    if letter not in letters:
        raise ConfigError(f"Its answer must be a choice's letter, or its index from 0, not {answer!r:.60}.")
    return f"[[{letter}]]"
