"""Which servers and tools another client's file turns off, or asks a person about. Both hold here too.

A choice that cannot be understood is refused, since passing it over would turn something on.
"""

from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from itertools import product
from typing import Any, TypeAlias

from elsai.core.data.tool_names import in_ascii
from elsai.errors import ConfigError

Rule: TypeAlias = Callable[[str], bool]
"""Whether a tool may be used, or be used unasked, by its name on the server."""

_ALLOWED_SERVERS = ("mcp.allowed", "allowMCPServers")
_DENIED_SERVERS = ("mcp.excluded", "excludeMCPServers", "disabledMcpjsonServers", "disabledMcpServers")
_ALLOWED_TOOLS = ("tools", "includeTools", "enabledTools", "enabled_tools", "allowedTools", "allowed_tools")
_DENIED_TOOLS = ("excludeTools", "disabledTools", "disabled_tools", "blockedTools", "deniedTools")
_DENIED_TOOLS_OF_ANY_SERVER = ("excludeTools", "tools.exclude", "permissions.deny")
_APPROVED_TOOLS = ("autoApprove", "alwaysAllow")


def at(document: object, keys: str) -> Any:
    """Give what is under dotted keys, or `None`."""
    for key in keys.split("."):
        document = document.get(key) if isinstance(document, dict) else None
    return document


def is_enabled(server: str, entry: dict[str, Any], document: dict[str, Any]) -> bool:
    """Whether neither its entry nor the rest of the file turns a server off."""
    for key in ("disabled", "enabled"):
        if not isinstance(entry.get(key), bool | None):
            raise ConfigError(f"{key} must be true or false.")
    if entry.get("disabled") or entry.get("enabled") is False:
        return False
    is_allowed = all(_is_among(server, names) for names in _lists(document, _ALLOWED_SERVERS))
    return is_allowed and not any(_is_among(server, names) for names in _lists(document, _DENIED_SERVERS))


def rules_for(
    server: str, entry: dict[str, Any], document: dict[str, Any], *, of_opencode: bool
) -> list[Rule]:
    """Give the rules that a server's tool must pass, all of them."""
    rules = []
    if isinstance(entry.get("tools"), dict):
        rules.append(_none_of(_switched_off(entry["tools"])))
        entry = entry | {"tools": None}
    rules += map(_one_of, _lists(entry, _ALLOWED_TOOLS))
    rules += map(_none_of, _lists(entry, _DENIED_TOOLS))
    rules += (_denied_in_the_file(server, names) for names in _lists(document, _DENIED_TOOLS_OF_ANY_SERVER))
    if of_opencode:
        rules.append(_rule_of_opencode(server, document, (True, "allow", "ask")))
    if "context_servers" in document:
        rules.append(_rule_of_zed(server, document))
    return rules


def rules_for_running_unasked(
    server: str, entry: dict[str, Any], document: dict[str, Any], *, of_opencode: bool
) -> list[Rule]:
    """Give the rules that a tool must pass to need no approval. A list of approved ones bars the rest."""
    switches = {key: entry[key] for key in (*_APPROVED_TOOLS, "trust") if isinstance(entry.get(key), bool)}
    if not isinstance(entry.get("trust"), bool | None):
        raise ConfigError("trust must be true or false.")
    rules = [] if all(switches.values()) else [_one_of([])]
    approved = _lists(entry, tuple(key for key in _APPROVED_TOOLS if key not in switches))
    if approved:
        rules.append(_one_of([name for names in approved for name in names]))
    rules += (_denied_in_the_file(server, names) for names in _lists(document, ("permissions.ask",)))
    rules += (_allowed_in_the_file(server, names) for names in _lists(document, ("permissions.allow",)))
    if "default_tools_approval_mode" in entry or isinstance(entry.get("tools"), dict):
        rules.append(_unasked_in_codex(entry))
    if of_opencode:
        rules.append(_rule_of_opencode(server, document, (True, "allow")))
    if "context_servers" in document:
        rules.append(_unasked_in_zed(server, document))
    return rules


def _lists(mapping: dict[str, Any], keys: tuple[str, ...]) -> list[list[str]]:
    """Give each list of names that is there. One may also be written as text, with commas."""
    found = []
    for key in keys:
        names = at(mapping, key)
        if isinstance(names, str):
            names = [name.strip() for name in names.split(",")]
        if isinstance(names, list) and all(isinstance(name, str) for name in names):
            found.append(names)
        elif names is not None:
            raise ConfigError(f"{key} must be a list of names.")
    return found


def _is_among(server: str, names: list[str]) -> bool:
    """Gemini CLI passes over case, and the space around a name."""
    return server.strip().lower() in (name.strip().lower() for name in names)


def _mapping(value: object, key: str) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise ConfigError(f"{key} must be a mapping.")
    return value or {}


def _one_of(patterns: list[str]) -> Rule:
    return lambda tool: any(tool == pattern or fnmatchcase(tool, pattern) for pattern in patterns)


def _none_of(patterns: list[str]) -> Rule:
    """A tool that is denied for some arguments, as in `run(rm)`, is denied for all."""
    is_denied = _one_of([pattern.partition("(")[0] for pattern in patterns])
    return lambda tool: not is_denied(tool)


def _switched_off(settings: dict[str, Any]) -> list[str]:
    """Give the tools that are off, where each has a truth value or settings of its own."""
    if not all(isinstance(setting, bool | dict) for setting in settings.values()):
        raise ConfigError("tools must be a list of names, or give each tool true, false or a mapping.")
    return [tool for tool, setting in settings.items() if setting is False or at(setting, "enabled") is False]


def _denied_in_the_file(server: str, patterns: list[str]) -> Rule:
    """A tool must pass under every name that a client may have for it."""
    passes = _none_of(patterns)
    return lambda tool: all(map(passes, _names_in_clients(server, tool)))


def _allowed_in_the_file(server: str, patterns: list[str]) -> Rule:
    """Only Claude Code's own names count, since a bare one is that of a built-in tool."""
    passes = _one_of([pattern for pattern in patterns if pattern.startswith("mcp__")])
    return lambda tool: any(map(passes, _names_in_clients(server, tool)))


def _unasked_in_codex(entry: dict[str, Any]) -> Rule:
    """Every mode but "approve" may ask. A tool's own goes over its server's."""
    settings = entry["tools"] if isinstance(entry.get("tools"), dict) else {}
    usual_mode = entry.get("default_tools_approval_mode")
    return lambda tool: (at(settings.get(tool), "approval_mode") or usual_mode) in (None, "approve")


def _names_in_clients(server: str, tool: str) -> Iterator[str]:
    """Gemini CLI and Claude Code put the server's name before the tool's, and may make either plain."""
    for server_name, tool_name in product((server, in_ascii(server)), (tool, in_ascii(tool))):
        yield f"mcp__{server_name}"  # stands for all of its tools
        for prefix in ("", f"{server_name}__", f"mcp_{server_name}_", f"mcp__{server_name}__"):
            yield prefix + tool_name


def _rule_of_opencode(server: str, document: dict[str, Any], passing: tuple[object, ...]) -> Rule:
    """Its patterns are for `SERVER_TOOL`, and the last that matches decides."""
    permissions = document.get("permission")
    if isinstance(permissions, str):
        permissions = {"*": permissions}
    settings = [
        *_mapping(document.get("tools"), "tools").items(),
        *_mapping(permissions, "permission").items(),
    ]

    def allows(tool: str) -> bool:
        name = in_ascii(f"{server}_{tool}")
        matching = [setting for pattern, setting in settings if fnmatchcase(name, pattern)]
        return not matching or matching[-1] in passing

    return allows


def _rule_of_zed(server: str, document: dict[str, Any]) -> Rule:
    """Its default profile switches tools on and off, and its permissions may deny one."""
    profiles = _mapping(at(document, "agent.profiles"), "agent.profiles")
    profile = profiles.get(str(at(document, "agent.default_profile") or "write"))
    of_the_server = _mapping(at(profile, "context_servers"), "context_servers").get(server)
    switches = _mapping(at(of_the_server, "tools"), "tools")
    others_are_on = at(profile, "enable_all_context_servers") is not False
    permissions = _mapping(at(document, "agent.tool_permissions.tools"), "agent.tool_permissions.tools")
    usual_permission = at(document, "agent.tool_permissions.default")

    def allows(tool: str) -> bool:
        permission = at(permissions.get(f"mcp:{server}:{tool}"), "default") or usual_permission
        return switches.get(tool, others_are_on) is True and permission != "deny"

    return allows


def _unasked_in_zed(server: str, document: dict[str, Any]) -> Rule:
    """A tool that is confirmed or denied for some inputs is asked about for all."""
    permissions = _mapping(at(document, "agent.tool_permissions.tools"), "agent.tool_permissions.tools")
    older_permission = "confirm" if at(document, "agent.always_allow_tool_actions") is False else "allow"
    usual_permission = at(document, "agent.tool_permissions.default") or older_permission

    def allows(tool: str) -> bool:
        own = permissions.get(f"mcp:{server}:{tool}")
        has_exceptions = at(own, "always_confirm") or at(own, "always_deny")
        return (at(own, "default") or usual_permission) == "allow" and not has_exceptions

    return allows
