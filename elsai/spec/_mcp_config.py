"""The `mcpServers` file that other MCP clients keep, read into the options of `MCPServer`.

Keys that only those clients know, such as `autoApprove`, are passed over.
"""

import json
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from elsai.errors import ConfigError
from elsai.spec._check import suggestion
from elsai.spec._document import read_bytes
from elsai.spec._variables import Variables

_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"({_STRING})|,(?=\s*+[}}\]])")
_URL_KEYS = ("url", "serverUrl", "httpUrl")
_CHOICES_OF_TOOLS = {"disabledTools": "exclude", "excludeTools": "exclude", "includeTools": "include"}
_KINDS = ("stdio", "http", "streamablehttp", "sse")
_FOLDERS_OF_EDITORS = (".vscode", ".cursor", ".roo", ".gemini")


class ListedServer(NamedTuple):
    """A server in the file. `options` are `MCPServer`'s."""

    name: str
    options: dict[str, Any]
    speaks_sse: bool


def read_mcp_config(path: Path, variables: Variables, wanted: list[str] | None) -> list[ListedServer]:
    """Give the servers that are `wanted`, or all, unless disabled. A mistake is named with its place."""
    key, servers = _servers_in(path)
    if missing := set(wanted or ()) - servers.keys():
        raise ConfigError(
            f"{path.name} has no server {min(missing)!r}. {suggestion(min(missing), servers, 'servers')}"
        )
    servers = {name: entry for name, entry in servers.items() if wanted is None or name in wanted}
    project = path.parent.parent if path.parent.name in _FOLDERS_OF_EDITORS else path.parent
    listed = []
    for name, entry in servers.items():
        try:
            if not isinstance(entry, dict):
                raise ConfigError("It must be a mapping, with a command or a url.")
            if entry.get("disabled") is not True and entry.get("enabled") is not False:
                listed.append(_server(name, entry, project, variables))
            elif wanted is not None:
                raise ConfigError("It is disabled, and servers names it.")
        except ConfigError as error:
            raise ConfigError(f"{path.name}: {key}.{name}: {error}") from None
    return listed


def _servers_in(path: Path) -> tuple[str, dict[str, Any]]:
    data = read_bytes(path)
    try:
        text = data.decode(json.detect_encoding(data))
        document = json.loads(_TRAILING_COMMA.sub(_blanked, _COMMENT.sub(_blanked, text)))
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise ConfigError(f"{path.name} is not valid JSON: {error.msg} ({place}).") from None
    except (ValueError, RecursionError):
        raise ConfigError(f"{path.name} is not JSON in UTF-8, or is nested too deeply.") from None
    for key in ("mcpServers", "servers"):
        if isinstance(document, dict) and isinstance(document.get(key), dict):
            return key, document[key]
    raise ConfigError(f"{path.name} must have a mapping under 'mcpServers' or 'servers'.")


def _blanked(match: re.Match[str]) -> str:
    """Keep a string, and put spaces in place of what only editors allow, so that errors keep their places."""
    return match[1] or re.sub(r"[^\n]", " ", match[0])


def _server(name: str, entry: dict[str, Any], project: Path, variables: Variables) -> ListedServer:
    kind = re.sub(r"[-_]", "", str(entry.get("type") or entry.get("transport") or "")).lower()
    if kind and kind not in _KINDS:
        raise ConfigError(f"The type {kind!r:.40} is not one of stdio, http and sse.")
    if entry.get("envFile"):
        raise ConfigError("envFile is not read. Set those variables, and name them in env as ${NAME}.")

    def text(value: object, key: str) -> str:
        if not isinstance(value, str | int | float):
            raise ConfigError(f"{key} must hold text.")
        written = _in_elsais_form(value, project) if isinstance(value, str) else json.dumps(value)
        expanded: str = variables.expand(written, (key,))
        return expanded

    def texts_by_name(key: str) -> dict[str, str]:
        if not isinstance(mapping := entry.get(key) or {}, dict):
            raise ConfigError(f"{key} must be a mapping.")
        return {each: text(value, key) for each, value in mapping.items() if value is not None}

    options = _chosen_tools(entry)
    if url := next(filter(None, map(entry.get, _URL_KEYS)), None):
        options |= {"url": text(url, "url"), "headers": texts_by_name("headers")}
        ends_in_sse = options["url"].partition("?")[0].rstrip("/").endswith("/sse")
        return ListedServer(name, options, speaks_sse=kind == "sse" or (not kind and ends_in_sse))
    if not entry.get("command"):
        raise ConfigError("It needs a command or a url.")
    if not isinstance(args := entry.get("args") or [], list):
        raise ConfigError("args must be a list.")
    command, *words = _without_cmd([text(entry["command"], "command"), *(text(arg, "args") for arg in args)])
    cwd = project / os.path.expanduser(text(entry.get("cwd") or ".", "cwd"))
    options |= {"command": command, "args": words, "env": texts_by_name("env"), "cwd": cwd}
    return ListedServer(name, options, speaks_sse=False)


def _chosen_tools(entry: dict[str, Any]) -> dict[str, Any]:
    """A tool that was turned off in another client stays off."""
    options: dict[str, Any] = {}
    for key, option in _CHOICES_OF_TOOLS.items():
        if (names := entry.get(key)) is not None:
            if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
                raise ConfigError(f"{key} must be a list of names.")
            options[option] = [*options.get(option, ()), *names]
    return options


def _in_elsais_form(text: str, project: Path) -> str:
    """Rewrite the variables of VS Code and Cursor."""
    places = {"workspaceFolder": project, "userHome": Path.home(), "pathSeparator": os.sep, "/": os.sep}
    for name, place in places.items():
        text = text.replace(f"${{{name}}}", str(place))
    return re.sub(r"\$\{env:(\w+)\}", r"${\1}", text)


def _without_cmd(words: list[str]) -> list[str]:
    """On Windows `npx` needs `cmd /c` before it, and elsewhere there is no such program."""
    is_wrapped = len(words) > 2 and words[0].lower() in ("cmd", "cmd.exe") and words[1].lower() == "/c"
    return words[2:] if is_wrapped and os.name != "nt" else words
