"""The file of MCP servers that another client keeps, read into the options of `MCPServer`."""

import json
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from elsai.errors import ConfigError
from elsai.spec._check import suggestion
from elsai.spec._document import read_document, read_text
from elsai.spec._mcp_choices import at, is_enabled, rules_for, rules_for_running_unasked
from elsai.spec._mcp_variables import ClientVariables
from elsai.spec._variables import Variables

_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"({_STRING})|,(?=\s*+[}}\]])")

_OF_OPENCODE = "mcp"
_OF_ZED = "context_servers"
_SERVER_KEYS = ("mcpServers", "servers", "mcp_servers", _OF_ZED, "mcp.servers", _OF_OPENCODE)
_FOLDERS_OF_CLIENTS = (
    ".vscode",
    ".cursor",
    ".roo",
    ".gemini",
    ".zed",
    ".codex",
    ".opencode",
    ".kiro",
    ".github",
)
_URL_KEYS = ("httpUrl", "url", "serverUrl")
_LOCAL_KINDS = ("stdio", "local")
_REMOTE_KINDS = ("http", "streamablehttp", "remote", "sse")
_REFUSED_KEYS = {
    "envFile": "is not read. Set those variables, and name them in env as ${NAME}.",
    "headersHelper": "is not run. Give the server an `mcp` entry of its own, with a function for headers.",
    "sandboxEnabled": "cannot be kept to, since elsai has no sandbox for a server.",
}
_SHELL = re.compile(r"(.*[/\\])?((ba|da|z|k|fi)?sh|pwsh|powershell)(\.exe)?")
_BEFORE_A_SCRIPT = re.compile(r"-[a-z]*c|-[Cc]ommand")

_MOST_SECONDS = 3600  # in Cline and Roo Code, which have seconds where the others have milliseconds
_FEWEST_MILLISECONDS = 1000
_KEPT_IN_MILLISECONDS = {".gemini", ".copilot", ".github", ".kiro", ".mcp.json", ".claude.json"}


class ListedServer(NamedTuple):
    """A server in the file. `options` are `ServerOfAnotherClient`'s."""

    name: str
    options: dict[str, Any]
    speaks_sse: bool


def read_mcp_config(path: Path, variables: Variables, wanted: list[str] | None) -> list[ListedServer]:
    """Give the servers that are `wanted`, or all, unless disabled. A mistake is named with its place."""
    file = _File(path, variables)
    if missing := set(wanted or ()) - file.servers.keys():
        hint = suggestion(min(missing), file.servers, "servers")
        raise ConfigError(f"{path.name} has no server {min(missing)!r}. {hint}")
    listed = []
    for name, entry in file.servers.items():
        if wanted is not None and name not in wanted:
            continue
        try:
            if not isinstance(entry, dict):
                raise ConfigError("It must be a mapping, with a command or a url.")
            if is_enabled(name, entry, file.document):
                listed.append(file.server(name, _in_the_common_shape(entry)))
            elif wanted is not None:
                raise ConfigError("It is disabled, and servers names it.")
        except ConfigError as error:
            place = f"{file.key}.{name}" if file.key else name
            raise ConfigError(f"{path.name}: {place}: {error}") from None
    return listed


class _File:
    """One client's file. `key` is where it has its servers, which tells some clients apart."""

    def __init__(self, path: Path, variables: Variables) -> None:
        self.document = _read_toml(path) if path.suffix.lower() == ".toml" else _read_json(path)
        self.key, self.servers = _servers_in(self.document, path)
        self._path = path
        self._project = path.parent.parent if path.parent.name in _FOLDERS_OF_CLIENTS else path.parent
        self._variables = ClientVariables(variables, path, self._project)

    def server(self, name: str, entry: dict[str, Any]) -> ListedServer:
        """Read one entry."""
        kind = re.sub(r"[-_]", "", str(entry.get("type") or "")).lower()
        if kind and kind not in (*_LOCAL_KINDS, *_REMOTE_KINDS):
            raise ConfigError(f"The type {kind!r:.40} is not one of stdio, http and sse.")
        for key, reason in _REFUSED_KEYS.items():
            if entry.get(key):
                raise ConfigError(f"{key} {reason}")

        options: dict[str, Any] = {}
        of_opencode = self.key == _OF_OPENCODE
        if rules := rules_for(name, entry, self.document, of_opencode=of_opencode):
            options["rules"] = rules
        if unasked := rules_for_running_unasked(name, entry, self.document, of_opencode=of_opencode):
            options["unasked"] = unasked
        if timeouts := self._timeouts(entry):
            options["timeouts"] = timeouts

        url_key = next(filter(entry.get, _URL_KEYS), None)
        if entry.get("command") and (url_key is None or kind in _LOCAL_KINDS):
            return ListedServer(name, options | self._local(entry), speaks_sse=False)
        if url_key is None:
            raise ConfigError("It needs a command or a url.")
        url = self._text(entry[url_key], url_key)
        names_no_transport = kind in ("", "remote") and url_key != "httpUrl"
        ends_in_sse = url.partition("?")[0].rstrip("/").endswith("/sse")
        options |= {"url": url, "headers": self._headers(entry)}
        return ListedServer(name, options, speaks_sse=kind == "sse" or (names_no_transport and ends_in_sse))

    def _local(self, entry: dict[str, Any]) -> dict[str, Any]:
        forwarded = [str(at(each, "name") or each) for each in _list(entry, "env_vars")]
        env = self._variables.those_set(forwarded) | self._texts(entry, "env")
        written = [_as_text(entry["command"], "command")]
        written += (_as_text(argument, "args") for argument in _list(entry, "args"))
        script_at = _index_of_script(written)
        words = [
            self._variables.expand(word, env, is_a_script=index == script_at)
            for index, word in enumerate(written)
        ]
        if script_at is not None:
            env = self._variables.used_by(written[script_at]) | env
        command, *args = _without_cmd(words)
        cwd = self._project / os.path.expanduser(self._text(entry.get("cwd") or ".", "cwd"))
        return {"command": os.path.expanduser(command), "args": args, "env": env, "cwd": cwd}

    def _headers(self, entry: dict[str, Any]) -> dict[str, str]:
        """Codex has keys that name variables. It leaves out a header whose variable is not set."""
        headers = self._texts(entry, "headers")
        for header, variable in self._texts(entry, "env_http_headers").items():
            if value := self._variables.those_set([variable]).get(variable):
                headers[header] = value
        if variable := self._text(entry.get("bearer_token_env_var") or "", "bearer_token_env_var"):
            token = self._variables.those_set([variable]).get(variable)
            if not token:
                raise ConfigError(f"The variable {variable:.40}, in bearer_token_env_var, is not set.")
            headers["Authorization"] = f"Bearer {token}"
        return headers

    def _timeouts(self, entry: dict[str, Any]) -> dict[str, float]:
        """Give the entry's timeouts in seconds. In opencode, `timeout` is for listing the tools."""
        timeouts = {}
        if timeout := _number(entry, "timeout"):
            option = "connect_timeout" if self.key == _OF_OPENCODE else "timeout"
            timeouts[option] = timeout / 1000 if self._is_in_milliseconds(timeout) else timeout
        if seconds := _number(entry, "tool_timeout_sec"):
            timeouts["timeout"] = seconds
        if seconds := _number(entry, "startup_timeout_sec") or _number(entry, "startup_timeout_ms") / 1000:
            timeouts["connect_timeout"] = seconds
        return timeouts

    def _is_in_milliseconds(self, timeout: float) -> bool:
        """Where neither its size nor the file tells, it is taken as seconds, which cuts no call short."""
        if self.key in (_OF_OPENCODE, _OF_ZED):
            return self.key == _OF_OPENCODE
        file_tells = bool(_KEPT_IN_MILLISECONDS & {self._path.name, self._path.parent.name})
        return timeout > _MOST_SECONDS or (file_tells and timeout >= _FEWEST_MILLISECONDS)

    def _text(self, value: object, key: str) -> str:
        return self._variables.expand(_as_text(value, key))

    def _texts(self, entry: dict[str, Any], key: str) -> dict[str, str]:
        if not isinstance(mapping := entry.get(key) or {}, dict):
            raise ConfigError(f"{key} must be a mapping.")
        return {name: self._text(value, key) for name, value in mapping.items() if value is not None}


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return read_document(path)
    except ConfigError as error:
        raise ConfigError(f"{path.name}: {error}") from None


def _read_json(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        document = json.loads(_TRAILING_COMMA.sub(_blanked, _COMMENT.sub(_blanked, text)))
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise ConfigError(f"{path.name} is not valid JSON: {error.msg} ({place}).") from None
    except (ValueError, RecursionError):
        raise ConfigError(f"{path.name} has a number that is too long, or is nested too deeply.") from None
    return document if isinstance(document, dict) else {}


def _blanked(match: re.Match[str]) -> str:
    """Keep a string, and put spaces in place of what only editors allow, so that errors keep their places."""
    return match[1] or re.sub(r"[^\n]", " ", match[0])


def _servers_in(document: dict[str, Any], path: Path) -> tuple[str, dict[str, Any]]:
    """Give the key that has the servers, and them. A plugin's file has them at its top, under no key."""
    for key in _SERVER_KEYS:
        if isinstance(servers := at(document, key), dict):
            return key, servers
    if document and all(at(entry, "command") or at(entry, "url") for entry in document.values()):
        return "", document
    *keys, last = map(repr, _SERVER_KEYS)
    raise ConfigError(f"{path.name} must have a mapping under {', '.join(keys)} or {last}.")


def _in_the_common_shape(entry: dict[str, Any]) -> dict[str, Any]:
    """Rewrite what only some clients nest, or have another name for."""
    match entry.get("transport") or entry.get("transportType"):
        case dict(transport):
            entry = transport | entry
        case str(kind):
            entry = {"type": kind} | entry
    match entry.get("command"):
        case [program, *arguments]:
            entry = entry | {"command": program, "args": [*arguments, *_list(entry, "args")]}
        case {"path": program}:
            entry = entry | entry["command"] | {"command": program}
    return {"env": entry.get("environment"), "headers": entry.get("http_headers")} | entry


def _as_text(value: object, key: str) -> str:
    if not isinstance(value, str | int | float):
        raise ConfigError(f"{key} must hold text.")
    return value if isinstance(value, str) else json.dumps(value)


def _list(entry: dict[str, Any], key: str) -> list[Any]:
    if not isinstance(items := entry.get(key) or [], list):
        raise ConfigError(f"{key} must be a list.")
    return items


def _number(entry: dict[str, Any], key: str) -> float:
    """Give 0 for one that is not there."""
    number = entry.get(key) or 0
    if type(number) not in (int, float) or not 0 <= number < 2**53:
        raise ConfigError(f"{key} must be a positive number.")
    return float(number)


def _index_of_script(words: list[str]) -> int | None:
    """Find the script in the like of `bash -lc SCRIPT`, which may follow `wsl` or `docker run`."""
    has_a_shell = False
    for index, word in enumerate(words[:-1]):
        if has_a_shell and _BEFORE_A_SCRIPT.fullmatch(word):
            return index + 1
        has_a_shell = bool(_SHELL.fullmatch(word)) or (has_a_shell and word.startswith("-"))
    return None


def _without_cmd(words: list[str]) -> list[str]:
    """On Windows `npx` needs `cmd /c` before it, and elsewhere there is no such program."""
    is_wrapped = len(words) > 2 and words[0].lower() in ("cmd", "cmd.exe") and words[1].lower() == "/c"
    return words[2:] if is_wrapped and os.name != "nt" else words
