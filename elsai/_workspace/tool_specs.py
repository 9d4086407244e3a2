"""What the model is told of the file tools. It is sent with every request, so it is short."""

from typing import Any, NamedTuple


class Spec(NamedTuple):
    """A tool's description, and the JSON Schema of its arguments."""

    description: str
    properties: dict[str, Any]
    required: list[str]


_TEXT = {"type": "string"}
_PATH = {"type": "string", "description": "Relative to the workspace."}

SPECS: dict[str, Spec] = {
    "read_file": Spec(
        "Read an image, or a page of a text file. Each line follows its number and a tab.",
        {
            "path": _PATH,
            "offset": {"type": "integer", "minimum": 1, "description": "The first line, counted from 1."},
            "limit": {"type": "integer", "minimum": 1, "description": "How many lines."},
        },
        ["path"],
    ),
    "write_file": Spec(
        "Create a file and its folders, or replace a file that you have read.",
        {"path": _PATH, "content": _TEXT},
        ["path", "content"],
    ),
    "edit_file": Spec(
        "Replace `old` with `new` in a file. `old` must match exactly, without line numbers, "
        "and only once unless `replace_all` is true.",
        {"path": _PATH, "old": _TEXT, "new": _TEXT, "replace_all": {"type": "boolean"}},
        ["path", "old", "new"],
    ),
    "find_files": Spec(
        "List the files and folders that match a glob: `*.py` at any depth, `src/**/*.{js,ts}`, "
        "or `./*` for the top level.",
        {"pattern": _TEXT},
        ["pattern"],
    ),
    "grep": Spec(
        "Find the lines that match a regular expression. Start it with (?i) to ignore case.",
        {
            "pattern": _TEXT,
            "path": {"type": "string", "description": "A file, folder or glob. By default, everything."},
        },
        ["pattern"],
    ),
}
