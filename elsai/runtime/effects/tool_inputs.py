"""A tool call's input: as the model gave it, as guards see it, and as the tool gets it."""

from collections.abc import Callable, Mapping
from contextlib import suppress

from elsai.core import events as e
from elsai.core.data.frozen import FrozenDict
from elsai.core.data.messages import ToolUse, error_result, with_input
from elsai.core.data.model import safe_str
from elsai.core.data.revision import FIRST_REVISION
from elsai.core.loop.batch import ToolCall
from elsai.core.request import allows
from elsai.core.state import State
from elsai.tools._schema.seen import is_the_same, with_missing_keys
from elsai.tools._tool import BaseTool, RunnableTool, ToolContext

_GUARDED_EVENT = e.BeforeToolCallEvent.__name__
_UNSTEADY = (
    "A validator would give the tool another value than the one that is checked or approved, so it did not "
    "run. Have the tool itself make that change."
)


class ToolInputs:
    """Holds the inputs of the open calls against the agent's tools.

    `is_a_team_mates` says whether a name may be that of another member's tool.
    """

    def __init__(
        self, state: State, tools: Mapping[str, BaseTool], is_a_team_mates: Callable[[str], bool]
    ) -> None:
        self.tools = tools
        self.lacks_a_server = False
        """Whether an optional server is down, so that any name may be that of one of its tools."""
        self._state = state
        self._is_a_team_mates = is_a_team_mates

    def check(self, call: ToolCall) -> e.BeforeToolCallEvent | e.AfterToolCallEvent:
        """Give the event that shows a call to guards, or the error result of one that cannot run."""
        tool_use = call.tool_use
        fault = self._why_it_cannot_run(tool_use) if call.step is None else None
        if fault is None:
            try:
                arguments = self.validate(call, tool_use["input"])
            except Exception as error:  # a user's validator may raise anything
                fault = f"Invalid arguments for {tool_use['name']}: {safe_str(error)}"
            else:
                if arguments is not tool_use["input"]:
                    tool_use = with_input(tool_use, arguments)
                handoff = self.tools[call.tool_key].handoff
                return e.BeforeToolCallEvent(call=call.index, tool_use=tool_use, handoff=handoff)
        result = error_result(tool_use, fault)
        return e.AfterToolCallEvent(call=call.index, tool_use=tool_use, result=result, outcome="invalid")

    def validate(self, call: ToolCall, arguments: FrozenDict) -> FrozenDict:
        """Give an input for this call as its tool will understand it, or raise `ValueError`."""
        if call.step is not None and call.step.name not in self.tools:
            return arguments  # the function has not asked for it in this run, and until then it cannot start
        tool = self.tools[call.tool_key]
        if not (tool.may_have_validators or tool.defaults.has_any):
            return tool.validate(arguments)
        asked = self.asked_for(call)
        seen = _as_seen(tool, _undone(tool, arguments, asked))
        if seen is asked or not tool.may_have_validators or _source_of(tool, seen, asked) is not None:
            return seen
        if self._is_watched(tool):
            raise ValueError(_UNSTEADY)
        return arguments

    def arguments_for(self, call: ToolCall) -> FrozenDict:
        """Give what the tool is to be called with. Raise `ValueError` if nothing gives what guards saw."""
        tool = self.tools[call.tool_key]
        seen: FrozenDict = call.tool_use["input"]
        if not tool.may_have_validators:
            return tool.defaults.strip(seen, self.asked_for(call)) if tool.defaults.has_any else seen
        asked = self.asked_for(call)
        if seen is asked and not self._is_watched(tool):
            return seen
        if (source := _source_of(tool, seen, asked)) is not None:
            return source
        if self._is_watched(tool):
            raise ValueError(_UNSTEADY)
        return tool.defaults.strip(seen, asked)

    def to_run(self, call: ToolCall, tool: RunnableTool) -> tuple[RunnableTool, FrozenDict]:
        """Give a tool with its arguments, or else one that only says why it cannot have them."""
        try:
            return tool, self.arguments_for(call)
        except ValueError as error:
            return _RefusedTool(tool.name, error), FrozenDict()

    def asked_for(self, call: ToolCall) -> FrozenDict:
        """Give a call's input as the model or the workflow gave it."""
        return self._state.pending_tool_uses[call.index]["input"] if call.step is None else call.step.input

    def _is_watched(self, tool: BaseTool) -> bool:
        """Whether a guard or a person judges its inputs. The first revision showed them some unvalidated."""
        current = self._state.current
        if current.opening.revision == FIRST_REVISION:
            return False
        return tool.approval or any(guard.event == _GUARDED_EVENT for guard in current.guards)

    def may_be_named(self, name: str) -> bool:
        """Whether a hook may name this tool. Any other name is a mistake, which would expose a tool."""
        return name in self.tools or self.lacks_a_server or self._is_a_team_mates(name)

    def is_still_deferred(self, name: str) -> bool:
        """Whether the agent has a tool of this name that the model has yet to find."""
        return name in self.tools and self.tools[name].defer and name not in self._state.shown.revealed

    def _why_it_cannot_run(self, tool_use: ToolUse) -> str | None:
        name = tool_use["name"]
        configure = self._state.model.configure
        if name not in self.tools or not allows(configure, name):
            listed = (
                self.tools if configure.tools is None else filter(self.tools.__contains__, configure.tools)
            )
            available = [
                each for each in listed if allows(configure, each) and not self.is_still_deferred(each)
            ]
            return f"There is no tool named {name!r}. Available tools: {', '.join(available) or 'none'}."
        if self.is_still_deferred(name):
            return f"The tool {name!r} is not loaded. Call search_tools with its name first."
        if configure.tool_choice == "none":
            return "No tool may be called in this reply."
        if "invalidInput" in tool_use:
            text = str(tool_use["invalidInput"])
            return f"The arguments are not a JSON object, so the call did not run: {text:.500}"
        return None


def _as_seen(tool: BaseTool, source: FrozenDict) -> FrozenDict:
    understood = tool.validate(source)
    return tool.defaults.fill(understood) if tool.defaults.has_any else understood


def _undone(tool: BaseTool, seen: FrozenDict, asked: FrozenDict) -> FrozenDict:
    """Take the defaults and the validators' changes out of an input again."""
    return seen if seen is asked else tool.defaults.strip(tool.unvalidate(seen, asked), asked)


def _source_of(tool: BaseTool, seen: FrozenDict, asked: FrozenDict) -> FrozenDict | None:
    """Find an input from which the tool gets just what was seen. A factory's value may have to be in it."""
    if _gives(tool, asked, seen):
        return asked
    with_made_values = with_missing_keys(asked, tool.defaults.strip(seen, asked))
    sources = (_undone(tool, seen, start) for start in (asked, with_made_values))
    return next((source for source in sources if _gives(tool, source, seen)), None)


def _gives(tool: BaseTool, source: FrozenDict, seen: FrozenDict) -> bool:
    with suppress(Exception):  # a user's validator may raise anything
        return is_the_same(_as_seen(tool, source), seen)
    return False


class _RefusedTool(RunnableTool):
    """Stands in for a tool that must not get its call's input."""

    def __init__(self, name: str, error: ValueError) -> None:
        super().__init__(name, "", {})
        self._error = error

    def validate(self, arguments: FrozenDict) -> FrozenDict:
        """Take any."""
        return arguments

    async def run(self, arguments: FrozenDict, context: ToolContext, on_return: Callable[[], None]) -> object:
        """Raise the reason."""
        raise self._error
