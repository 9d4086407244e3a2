"""The entries under `tools` in an agent file."""

import builtins
import inspect
import os
from collections.abc import Callable
from typing import Any

import attrs

from elsai import tools
from elsai._util.json_schema import properties_of
from elsai.agent import Agent
from elsai.core.data.retry import ToolRetryStrategy
from elsai.errors import ConfigError
from elsai.spec import _shape as shape
from elsai.spec._check import suggestion
from elsai.spec._document import read_document
from elsai.spec._mcp_config import read_mcp_config
from elsai.spec._place import Place, at, options_of
from elsai.tools._tool import SkillSource, Tool, Toolset


class ToolEntries:
    """Builds one file's tools. `load_included` gives the agent of another file."""

    def __init__(self, place: Place, load_included: Callable[[str], Agent[Any]]) -> None:
        self._place = place
        self._load_included = load_included

    def build(self, entry: Any) -> list[Any]:
        """Make what an entry stands for: a Python object, a sub-agent, notes, a workspace, or MCP servers."""
        if isinstance(entry, shape.NotesEntry):
            with at(".notes"):
                return [tools.Notes(**options_of(entry.notes))]
        if isinstance(entry, shape.WorkspaceEntry):
            with at(".workspace"):
                return [self._workspace(entry.workspace)]
        options = {"use": entry} if isinstance(entry, str) else options_of(entry)
        if isinstance(entry, shape.McpConfigEntry):
            return self._listed_servers(options)
        if isinstance(entry, shape.McpEntry):
            return [self._server(options)]
        if isinstance(entry, shape.ClientEntry):
            return [self._clients_tool(options)]

        return self.tools_of(options)

    def tools_of(self, options: dict[str, Any]) -> list[Any]:
        """Make the tools that `use` or `agent` names, with the other options."""
        condition = options.get("approval")
        if "agent" in options:
            found: Any = self._load_included(options.pop("agent"))
        else:
            found = self._place.resolve(options.pop("use"))
        if isinstance(found, Agent) and "retry" in options:
            with at(".retry"):
                raise ConfigError(
                    "An agent takes no retry. Give that to its tools, or set its own retry_strategy."
                )
        if isinstance(found, list | tuple):
            if options:
                raise ConfigError("A list of tools takes no options. Give them to each tool.")
            return [self._tool(each, {}) for each in found]
        tool = self._tool(found, self._live(options))
        if isinstance(condition, shape.Condition):
            _check_names(condition, tool)
        return [tool]

    def _live(self, options: dict[str, Any]) -> dict[str, Any]:
        """Give a tool's or a server's options as Python takes them."""
        live = dict(_with_live_approval(options))
        if "retry" in live:
            with at(".retry"):
                live["retry_strategy"] = self._retry_strategy(live.pop("retry"))
        return live

    def _retry_strategy(self, retry: shape.ToolRetry | bool) -> ToolRetryStrategy | None:
        if isinstance(retry, bool):
            return ToolRetryStrategy() if retry else None
        options = options_of(retry)
        if retry.on is not None:
            names = [retry.on] if isinstance(retry.on, str) else retry.on
            with at(".on"):
                options["on"] = [self._exception_type(name) for name in names]
        return ToolRetryStrategy(**options)

    def _exception_type(self, name: str) -> type[Exception]:
        found = self._place.resolve(name) if ":" in name else getattr(builtins, name, None)
        if not (isinstance(found, type) and issubclass(found, Exception)):
            raise ConfigError(
                f"{name!r:.60} is no type of exception. Name a built-in one, such as ConnectionError, or "
                "give 'module:Name'."
            )
        return found

    def _tool(self, found: Any, options: dict[str, Any]) -> Any:
        if "schema" in options:
            return self._from_schema(found, options)
        if isinstance(found, Agent):
            return found.as_tool(**options)
        if isinstance(found, Tool | Toolset | SkillSource | tools.Notes | tools.Workspace) and not options:
            return found
        return tools.tool(found, **options)

    def _workspace(self, given: str | shape.WorkspaceOptions) -> tools.Workspace:
        options: dict[str, Any] = {"path": given} if isinstance(given, str) else options_of(given)
        for key in options.keys() & {"path", "template"}:
            options[key] = self._place.beside(options[key])
        if options.pop("current_folder", False):
            if options.keys() & {"path", "template"}:
                raise ConfigError("current_folder takes the place of a path or a template. Give only one.")
            options["path"] = "."
        required = map(self._place.beside, options.get("mounts", ()))
        optional = map(self._place.beside, options.pop("mounts_if_present", ()))
        options["mounts"] = [*required, *filter(os.path.exists, optional)]
        if isinstance(sandbox := options.get("sandbox"), shape.Function):
            options["sandbox"] = self._place.resolve(sandbox.use)
        return tools.Workspace(**options)

    def _from_schema(self, function: Any, options: dict[str, Any]) -> Tool:
        schema = options.pop("schema")
        if isinstance(schema, str):
            schema = read_document(self._place.beside(schema))
        name = options.pop("name", getattr(function, "__name__", ""))
        description = options.pop("description", inspect.getdoc(function) or "")
        if isinstance(function, Tool):  # whose need for approval must not be shed
            raise ConfigError(f"{name} is a tool already, and has its own schema.")
        return Tool.from_schema(name, description, schema, function, **options)

    def _clients_tool(self, options: dict[str, Any]) -> Tool:
        if "name" not in options:
            raise ConfigError("A client's tool needs a name.")
        tool = self._from_schema(None, {"description": "", "schema": {}} | self._live(options))
        if isinstance(condition := options.get("approval"), shape.Condition):
            _check_names(condition, tool)
        return tool

    def _server(self, beside: dict[str, Any]) -> Toolset:
        """Make a server of the options inside an entry's `mcp`, and those beside it."""
        expand = self._place.variables.expand
        inside = expand(options_of(beside.pop("mcp", shape.McpServer())))
        if twice := inside.keys() & beside:
            raise ConfigError(f"The key {min(twice)!r} is given twice: inside 'mcp', and beside it.")
        options = self._live(inside | beside)
        if "url" not in options:
            options["cwd"] = self._place.beside(options.get("cwd", "."))
        if "use" in options.get("headers", {}):
            options["headers"] = self._function_for_headers(options["headers"])
        if auth := options.get("auth"):
            options["auth"] = self._place.custom(attrs.evolve(auth, options=expand(auth.options)))
        return tools.MCPServer(**options)

    def _function_for_headers(self, headers: dict[str, str]) -> Any:
        if len(headers) > 1:
            raise ConfigError("headers has 'use' beside other keys. Have that function give them all.")
        function = self._place.resolve(headers["use"])
        if not callable(function):
            raise ConfigError(f"headers: {headers['use']} is not a function.")
        return function

    def _listed_servers(self, options: dict[str, Any]) -> list[Toolset]:
        from elsai.tools._mcp.server import ServerOfAnotherClient

        path = self._place.beside(options.pop("mcp_config"))
        wanted = options.pop("servers", None)
        has_prefix = options.pop("prefix", False)
        for key in ("approval", "read_only"):
            if isinstance(options.get(key), list):
                raise ConfigError(f"{key} cannot name tools here, since they would have to be of one server.")
        options = self._live(options)

        servers: list[Toolset] = []
        for listed in read_mcp_config(path, self._place.variables, wanted):
            own = listed.options | {"prefix": listed.name if has_prefix else ""}
            try:
                servers.append(
                    ServerOfAnotherClient(listed.name, speaks_sse=listed.speaks_sse, **own, **options)
                )
            except ConfigError as error:
                raise ConfigError(f"{path.name}: {listed.name}: {error}") from None
        return servers


def _with_live_approval(options: dict[str, Any]) -> dict[str, Any]:
    condition = options.get("approval")
    if not isinstance(condition, shape.Condition):
        return options
    from elsai.spec._expressions import Expression, approval_when  # Jinja is slow to load

    try:
        return options | {"approval": approval_when(Expression(condition.when))}
    except ConfigError as error:
        raise ConfigError(f"approval.when: {error}") from None


def _check_names(condition: shape.Condition, tool: Tool) -> None:
    """Refuse a condition on an argument that the tool does not have, which would ask about every call."""
    from elsai.spec._expressions import Expression

    arguments = list(properties_of(tool.spec.input_schema))
    takes_others = tool.spec.input_schema.get("additionalProperties", not arguments) is not False
    unknown = Expression(condition.when).names.difference(arguments)
    if unknown and not takes_others:
        hint = suggestion(min(unknown), arguments, "arguments")
        raise ConfigError(f"approval.when: {tool.name} has no argument {min(unknown)!r}. {hint}")
