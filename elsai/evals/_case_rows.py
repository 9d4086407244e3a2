"""The rows of a file of cases: YAML, JSON Lines, JSON or a spreadsheet's CSV."""

import csv
import gzip
import io
import json
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from elsai._util.decoding import decode_text
from elsai._util.yaml import MAX_BYTES as MAX_YAML_BYTES
from elsai._util.yaml import parse_yaml
from elsai.core.data.frozen import MAX_BYTES
from elsai.errors import ConfigError
from elsai.evals._case_columns import QUESTION_KEYS, column_name

_DELIMITERS = ",;\t"
_MAX_TITLE_ROWS = 20
_MAX_TITLE_CHARACTERS = 2**17
_LIST_KEYS = ("cases", "data", "examples")
_CELL_LIMIT_LOCK = threading.Lock()


class Row(NamedTuple):
    """A case's values, and its place as a person would look for it. `fault` is why it could not be read."""

    place: str
    values: Any
    fault: str | None = None


def rows_of(path: Path, *, as_text: bool = True) -> list[Row]:
    """Read a file by its name's ending. With `as_text`, a number stays as it was typed."""
    parse_json = _parse_json if as_text else partial(json.loads, parse_constant=lambda _: None)
    match Path(path.name.lower().removesuffix(".gz")).suffix:
        case ".yaml" | ".yml":
            return _listed_in(parse_yaml(_text_of(path, MAX_YAML_BYTES), as_text=as_text))
        case ".json":
            return _json_in(_text_of(path), parse_json)
        case ".jsonl" | ".ndjson":
            return list(_json_lines_in(_text_of(path), parse_json))
        case ".csv" | ".tsv" | ".txt":
            with _long_cells():
                return list(_table_in(_text_of(path)))
    raise ConfigError("Its name must end in .yaml, .jsonl, .json or .csv. Save a spreadsheet as CSV UTF-8.")


def _text_of(path: Path, max_bytes: int = MAX_BYTES) -> str:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ConfigError(f"It is not a whole gzip file: {error}.") from None
    except OSError as error:
        raise ConfigError(f"Cannot read it: {error.strerror}.") from None
    if len(data) > max_bytes:
        raise ConfigError(f"It is over the limit of {max_bytes // 2**20} MiB.")
    return decode_text(data, "It")


def _parse_json(text: str) -> Any:
    """A number stays as it was typed. NaN is how pandas says that a cell is empty."""
    return json.loads(text, parse_float=str, parse_int=str, parse_constant=lambda _: None)


def _json_in(text: str, parse_json: Callable[[str], Any]) -> list[Row]:
    if not text.strip():
        return []
    try:
        return _listed_in(parse_json(text))
    except (json.JSONDecodeError, RecursionError) as error:
        goes_on_past_the_first_line = getattr(error, "msg", "") == "Extra data"
        if goes_on_past_the_first_line and text.lstrip().partition("\n")[0].rstrip().endswith("}"):
            return list(_json_lines_in(text, parse_json))  # as Hugging Face's `to_json` writes it
        raise ConfigError(f"It is not valid JSON: {error}.") from None


def _listed_in(document: object) -> list[Row]:
    if isinstance(document, dict):
        document = _records_in(document)
    if not isinstance(document, list):
        raise ConfigError("It must hold a list of cases, each with a name, a prompt and what is expected.")
    return [Row(f"case {number}", values) for number, values in enumerate(document, 1)]


def _records_in(document: dict[Any, Any]) -> object:
    """Read a mapping that is one case, that has a list of them, or that has columns as pandas writes them."""
    if all(isinstance(column, dict) for column in document.values()):
        records: dict[Any, dict[Any, Any]] = {}
        for heading, column in document.items():
            for index, value in column.items():
                records.setdefault(index, {})[heading] = value
        return list(records.values())
    if {"prompt", "log", "user"} & set(map(column_name, document)) and "cases" not in document:
        return [document]
    return next((document[key] for key in _LIST_KEYS if key in document), [document])


def _json_lines_in(text: str, parse_json: Callable[[str], Any]) -> Iterator[Row]:
    if text.lstrip().startswith("["):
        raise ConfigError("It is a list, and not a case on each line. Name it .json.")
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                yield Row(f"line {number}", parse_json(line))
        except (ValueError, RecursionError) as error:
            yield Row(f"line {number}", None, f"It is not valid JSON: {getattr(error, 'msg', error)}.")


@contextmanager
def _long_cells() -> Iterator[None]:
    """Lift the csv module's limit on a cell for a while. It has one for the whole process."""
    with _CELL_LIMIT_LOCK:
        before = csv.field_size_limit(max(MAX_BYTES, csv.field_size_limit()))
        try:
            yield
        finally:
            csv.field_size_limit(before)


def _table_in(text: str) -> Iterator[Row]:
    """Rows are numbered as a spreadsheet does, and those above the headings are passed over."""
    delimiter, heading_row, headings = _headings_in(text)
    named = list(filter(None, map(column_name, headings)))
    if len(set(named)) < len(named):
        raise ConfigError(f"Row {heading_row} has two columns named {max(named, key=named.count)!r}.")
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    number = heading_row
    try:
        for number, cells in islice(enumerate(reader, 1), heading_row, None):
            place = f"row {number}"
            if any(cell.strip() for cell in cells[len(headings) :]):
                yield Row(
                    place, None, f"It has more cells than headings. Put text with {delimiter!r} in quotes."
                )
            elif any(cell.strip() for cell in cells):
                yield Row(place, {name: cell for name, cell in zip_longest(headings, cells) if name})
    except csv.Error as error:
        yield Row(
            f"row {number + 1}",
            None,
            f"It is not valid CSV, perhaps for a quote that is not closed: {error}.",
        )


def _headings_in(text: str) -> tuple[str, int, list[str]]:
    """Find the row that names the column of prompts. Give its delimiter, its number and its cells."""
    first_rows: list[tuple[str, int, list[str]]] = []
    for delimiter in _DELIMITERS:
        top = io.StringIO(text[:_MAX_TITLE_CHARACTERS])
        rows = islice(csv.reader(top, delimiter=delimiter, skipinitialspace=True), _MAX_TITLE_ROWS)
        first_rows += [(delimiter, number, cells) for number, cells in enumerate(rows, 1)]
    first_rows.sort(key=lambda row: row[1])

    for wanted in (("prompt", "log"), QUESTION_KEYS, ("user",)):
        for delimiter, number, cells in first_rows:
            if any(column_name(cell) in wanted for cell in cells):
                return delimiter, number, [cell.strip() for cell in cells]
    raise ConfigError(
        "No row has the headings of the columns. One of them must be prompt, log, question or user."
    )
