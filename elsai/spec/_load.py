"""An agent, built from its file."""

import inspect
import os
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs

from elsai import models, tools
from elsai.agent import Agent, AgentConfig, Budget, ModelRetryStrategy, Price
from elsai.agent import conversation_manager as managers
from elsai.agent._agent import as_member, session_of
from elsai.core.data.labels import freeze_labels
from elsai.core.data.limits import lifts_turns, merge_limits
from elsai.core.data.options import check_count, optional_list
from elsai.core.data.prompts import freeze_history
from elsai.core.data.tool_names import as_tool_name, in_ascii
from elsai.errors import ConfigError
from elsai.hooks import HookContext
from elsai.hooks._registry import describe
from elsai.models._choice import as_model
from elsai.models._model import UnbuiltModel
from elsai.models._providers import PROVIDERS, build_model, option_names
from elsai.runtime import FromContext, checked_function, write_prompt
from elsai.spec import _shape as shape
from elsai.spec._check import check, suggestion
from elsai.spec._document import read_document, read_text
from elsai.spec._lines import with_line
from elsai.spec._place import Place, at, options_of
from elsai.spec._subscribers import NEED_KEYS, has_a_durable_one, scorer_of, subscriber_of
from elsai.spec._tools import ToolEntries
from elsai.spec._variables import Variables, unexpanded
from elsai.stores._addresses import is_postgres_url, refuse_near_miss
from elsai.tools._output import OutputShape
from elsai.tools.executors import ConcurrentToolExecutor, SequentialToolExecutor

MAX_FILES = 100  # agent files that one may include, all told

AGENT_FILE_SUFFIXES = (".yaml", ".yml", ".toml", ".json")
_CONFIG = tuple(attrs.fields_dict(AgentConfig))
_ARGUMENTS = tuple(name for name in inspect.signature(Agent.__init__).parameters if name != "self")
_MANAGERS: dict[str | None, Any] = {
    "sliding_window": managers.SlidingWindowConversationManager,
    "summarizing": managers.SummarizingConversationManager,
}


def load_agent(path: str | os.PathLike[str], **overrides: Any) -> Agent[Any]:
    """Build the agent in a YAML, TOML or JSON file.

    `overrides` are arguments of `Agent` or `AgentConfig`, and take the place of the file's keys.
    """
    for name in overrides.keys() - {*_ARGUMENTS, *_CONFIG}:
        raise ConfigError(
            f"Unknown override {name!r}. {suggestion(name, (*_ARGUMENTS, *_CONFIG), 'overrides')}"
        )
    return Loader(Path(path)).load(overrides)


class _Team:
    """The files of one team, each of which is loaded once."""

    def __init__(self) -> None:
        self.members: dict[Path, Agent[Any] | str | None] = {}
        """By real path. For a file that is still being loaded, only its agent's name is known."""
        self.named: list[tuple[Path, int, str]] = []
        """The file, the index and the text of each entry in `handoffs` that only names an agent."""
        self.stems: set[str] = set()
        """Of the files that these have as members or as tools."""

    def note_files_in(self, file: shape.AgentFile) -> None:
        """Keep the stems of the files that one includes."""
        members = [entry for entry in file.handoffs or () if entry.lower().endswith(AGENT_FILE_SUFFIXES)]
        helpers = [entry.agent for entry in file.tools or () if isinstance(entry, shape.AgentEntry)]
        self.stems.update(Path(name).stem for name in (*members, *helpers))

    def name_for(self, path: Path) -> str:
        """Name an agent after its file: in ASCII, as stored logs know it, unless two would be alike so."""
        name = in_ascii(path.stem)
        is_shared = sum(in_ascii(stem) == name for stem in self.stems) > 1
        return as_tool_name(unicodedata.normalize("NFC", path.stem)) if is_shared else name


class Loader:
    """Builds the agent of one file, which may be included `within` another.

    Without `models`, no model is built, nor any webhook or scorer, so none needs its keys or variables.
    `team` is that of a file which is included as a member.
    """

    def __init__(
        self, path: Path, *, models: bool = True, within: "Loader | None" = None, team: _Team | None = None
    ) -> None:
        self.path = path
        self.within = within
        self.loaded_paths: list[Path] = within.loaded_paths if within else []
        self.warnings: list[str] = within.warnings if within else []
        self._models = models
        self._team = team or _Team()
        self._included: dict[
            tuple[Path, int], Agent[Any]
        ] = {}  # by real path, and the model that it inherits
        self._variables = Variables()
        self._place = Place(path.expanduser().absolute().parent, self._variables)
        self._tools = ToolEntries(self._place, self._included_agent)

    def load(self, overrides: dict[str, Any], defaults: dict[str, Any] | None = None) -> Agent[Any]:
        """Build the agent. `overrides` replace the file's keys, and `defaults` fill in what it leaves out."""
        try:
            self._check_inclusion()
            document = read_document(self.path.expanduser())
            file = check(document)
            self._team.note_files_in(file)
            self._warn_of_variables(attrs.asdict(file))
            return self._agent(_keys_in_effect(file, document, overrides), overrides, defaults or {})
        except ConfigError as error:
            message = _in_file(self.path, str(error))
            cause = None if self._variables.has_secrets else error.__cause__  # which could show a secret
            raise ConfigError(self._variables.hide(message)) from cause

    def check_team(self, agent: Agent[Any]) -> None:
        """Refuse a name in `handoffs` that no agent in the loaded one's team has."""
        session = session_of(agent)
        names = {member.name for member in session.definition.team()}
        for path, index, name in self._team.named:
            if name not in names:
                known = sorted(filter(None, names))
                hint = (
                    suggestion(name, known, "agents")
                    if len(names) > 1
                    else "Use the file of its first agent."
                )
                raise ConfigError(
                    _in_file(path, f"handoffs[{index}]: No agent in the team is named {name!r}. {hint}")
                )
        session.team()

    def _agent(self, keys: dict[str, Any], overrides: dict[str, Any], defaults: dict[str, Any]) -> Agent[Any]:
        if overrides.get("model") is not None:
            overrides = overrides | {"model": as_model(overrides["model"])}
        self._model = (defaults | overrides).get("model")  # what sub-agents inherit, unless the file has one

        arguments = dict(defaults)
        self._team.members[self.path.resolve()] = (defaults | keys | overrides).get("name")
        steps, output = _take_steps(keys)
        for key, value in keys.items():
            name = "output_type" if key == "output_schema" else key
            with at(key):
                arguments[name] = self._build(key, value)
        delivers = has_a_durable_one(keys.get("subscribers") or (), arguments.get("subscribers", ()))
        if delivers or arguments.get("budgets"):  # which are kept under its name, as a worker would give it
            arguments.setdefault("name", self.path.stem)
        if steps is not None:
            from elsai.spec._steps import StepCompiler  # Jinja is slow to load

            compiler = StepCompiler(self._place, self._tools)
            arguments["workflow"] = compiler.workflow(steps, output, self.path)
            self.warnings += [_in_file(self.path, warning) for warning in compiler.warnings]
        arguments["tools"] = [tool for built in arguments.get("tools", ()) for tool in built]
        arguments |= overrides
        arguments["tools"] = [*optional_list("tools", arguments["tools"]), *arguments.pop("skills", ())]

        config = {key: arguments.pop(key) for key in _CONFIG if key in arguments}
        arguments["config"] = attrs.evolve(arguments.get("config") or AgentConfig(), **config)
        return Agent(**arguments)

    def _warn_of_variables(self, keys: dict[str, Any]) -> None:
        self.warnings += [f"{self.path}: {warning}" for warning in unexpanded(keys)]

    def _check_inclusion(self) -> None:
        """Refuse a file that includes itself, or is one too many."""
        real_path = self.path.resolve()
        self.loaded_paths.append(real_path)
        outer = self.within
        while outer is not None:
            if outer.path.resolve() == real_path:
                raise ConfigError("Agent files cannot include each other, or themselves.")
            outer = outer.within
        if len(self.loaded_paths) > MAX_FILES:
            raise ConfigError(f"More than {MAX_FILES} agent files are included.")

    def _build(self, key: str, value: Any) -> Any:
        """Make the live value of one of the file's keys."""
        each: dict[str, Callable[[Any], Any]] = {
            "tools": self._tools.build,
            "hooks": self._hook,
            "budgets": self._budget,
            "subscribers": self._subscriber,
        }
        if key in each:
            built = []
            for index, entry in enumerate(value):
                with at(f"[{index}]"):
                    if self._models or not isinstance(entry, NEED_KEYS):
                        built.append(each[key](entry))
            return built
        match key, value:
            case "model", _:
                self._model = self._model_of(value)
                return self._model
            case "system_prompt", _:
                return self._system_prompt(value)
            case "invocation_state", _:
                return checked_function("It", self._place.resolve(getattr(value, "use", value)))
            case "handoffs", _:
                return [self._member(index, entry) for index, entry in enumerate(value)]
            case "workflow", _:
                from elsai.runtime.definition.workflow import Workflow

                return Workflow(self._place.resolve(value))
            case "schedules", _:
                from elsai.spec._schedules import schedules_of

                return schedules_of(value, self._place)
            case "labels", _:
                return freeze_labels(value)
            case "skills", _:
                folders = [value] if isinstance(value, str) else value
                return [tools.Skills(self._place.beside(folder)) for folder in folders]
            case "max_result_chars", _:
                check_count("It", value)
            case "conversation_manager", _:
                return self._manager(value)
            case "limits", _:
                merge_limits(value)  # so that a bad one is refused here, with its key
            case "prices", _:
                return {model_id: self._price(model_id, entry) for model_id, entry in value.items() if entry}
            case "retry_strategy", bool():
                return ModelRetryStrategy() if value else None
            case "retry_strategy", _:
                return ModelRetryStrategy(**options_of(value))
            case "tool_executor", _:
                kind, options = _typed(value)
                return SequentialToolExecutor() if kind == "sequential" else ConcurrentToolExecutor(**options)
            case "messages", _:
                return freeze_history(value, "It")
            case "output_schema" | "output_type", _:
                return self._output_type(key, value)
            case "store", _:
                return self._store_place(value)
        return value

    def _subscriber(self, entry: Any) -> Any:
        if not isinstance(entry, shape.Scorer):
            return subscriber_of(entry, self._place)
        with at(".model"):
            model = self._model if entry.model is None else self._model_of(entry.model)
        return scorer_of(entry, self._place, model)

    def _budget(self, entry: shape.Budget) -> Budget:
        options = options_of(entry)
        if isinstance(entry.cost, shape.Function):
            options["cost"] = self._place.resolve(entry.cost.use)
        return Budget(**options)

    def _system_prompt(self, value: Any) -> str | FromContext:
        """Give the text, or if a part is a function, one that writes it all."""
        if not isinstance(value, list):
            return self._prompt_part(value)
        parts: list[Any] = []
        for index, part in enumerate(value):
            with at(f"[{index}]"):
                parts.append(self._prompt_part(part))

        async def system_prompt(context: HookContext) -> str:
            return _joined([await write_prompt(part, context) if callable(part) else part for part in parts])

        return system_prompt if any(map(callable, parts)) else _joined(parts)

    def _prompt_part(self, part: str | shape.InFile | shape.Function) -> str | FromContext:
        if isinstance(part, shape.InFile):
            prompt = read_text(self._place.beside(part.file)).strip()
            self._warn_of_variables({"system_prompt": prompt})
            return prompt
        found = self._place.resolve(part.use) if isinstance(part, shape.Function) else part
        return found if isinstance(found, str) else checked_function("It", found)

    def _price(self, model_id: str, entry: shape.Price) -> Price:
        with at(f"[{model_id!r}]"):
            return Price(**attrs.asdict(entry))

    def _output_type(self, key: str, value: Any) -> Any:
        if key == "output_type":
            value = self._place.resolve(value)
        elif isinstance(value, str):
            value = read_document(self._place.beside(value))
        OutputShape.of(value)  # so that a bad one is refused here, with its key
        return value

    def _store_place(self, value: str) -> str | Path:
        where: str = self._variables.expand(value)
        if is_postgres_url(where) or where in ("", ":memory:"):
            return where
        path = self._place.beside(where)
        if not os.path.isfile(path):
            refuse_near_miss(where)
        return path

    def _model_of(self, entry: shape.ModelEntry) -> Any:
        """Make the model that an entry describes."""
        if not self._models:
            return self._unbuilt_model(entry)
        if isinstance(entry, str) and ".py:" in entry:
            entry = shape.Custom(use=entry)
        if isinstance(entry, shape.Custom):
            return as_model(
                self._place.custom(attrs.evolve(entry, options=self._variables.expand(entry.options)))
            )
        if isinstance(entry, shape.Fallbacks):
            return models.FallbackModel(*map(self._model_of, entry.fallback or ()))
        if isinstance(entry, shape.Provider):
            options = self._variables.expand(options_of(entry))
            if isinstance(entry.api_key, shape.Function):
                options["api_key"] = self._place.resolve(entry.api_key.use)
            provider = options.pop("provider")
            model_id = options.pop("model_id", None)
            return self._built_in_model(provider, model_id, options)
        text = self._variables.expand(entry)
        provider, colon, model_id = text.partition(":")
        return self._built_in_model(provider, model_id, {}) if colon else as_model(text)

    def _built_in_model(self, provider: str, model_id: str | None, options: dict[str, Any]) -> Any:
        if provider not in PROVIDERS:
            raise ConfigError(
                f"Unknown provider {provider!r}. {suggestion(provider, PROVIDERS, 'providers')}"
            )
        if unknown := options.keys() - option_names(provider):
            raise ConfigError(f"The {provider} provider has no option {min(unknown)!r}.")
        if provider == "local" and model_id and model_id.lower().endswith(".gguf"):
            model_id = str(self._place.beside(model_id))
        return build_model(provider, model_id or None, **options)

    def _unbuilt_model(self, entry: shape.ModelEntry) -> UnbuiltModel | None:
        """Give a stand-in with the name that the model would have, if the file alone says what that is."""
        if isinstance(entry, shape.Provider):
            entry = f"{entry.provider}:{entry.model_id or ''}"
        if not isinstance(entry, str):
            return None
        try:
            provider, _, model_id = self._variables.expand(entry).strip().partition(":")
        except ConfigError:  # a variable is not set
            return None
        if provider == "local":
            return UnbuiltModel(f"local:{os.path.basename(model_id)}" if model_id else "local")
        return UnbuiltModel(f"{provider}:{model_id}") if provider in PROVIDERS and model_id else None

    def _included_agent(self, name: str) -> Agent[Any]:
        path = self._place.beside(name)
        key = (path.resolve(), id(self._model))
        if key not in self._included:
            loader = Loader(path, models=self._models, within=self)
            self._included[key] = loader.load({}, self._defaults_for(path))
            loader.check_team(self._included[key])
        return self._included[key]

    def _defaults_for(self, path: Path) -> dict[str, Any]:
        return {"name": self._team.name_for(path), "model": self._model}

    def _member(self, index: int, entry: str) -> Agent[Any] | str:
        """Give the agent that an entry in `handoffs` stands for, or its name."""
        with at(f"[{index}]"):
            if ".py:" in entry:
                member = self._place.resolve(entry)
            elif entry.lower().endswith(AGENT_FILE_SUFFIXES):
                member = self._member_in(self._place.beside(entry))
            else:
                self._team.named.append((self.path, index, entry))
                member = entry
            as_member(member)  # so that a bad one is refused here, with its key
        agent_or_name: Agent[Any] | str = member
        return agent_or_name

    def _member_in(self, path: Path) -> Agent[Any] | str:
        members = self._team.members
        if path.resolve() not in members:
            loader = Loader(path, models=self._models, within=self, team=self._team)
            members[path.resolve()] = loader.load({}, self._defaults_for(path))
        member = members[path.resolve()]
        if member is None:
            raise ConfigError(f"{path.name} needs a name to be handed off to.")
        return member

    def _hook(self, entry: str | shape.Custom) -> Any:
        hook = self._place.custom(entry)
        if not hasattr(hook, "register_hooks"):
            describe(hook, None)  # so that a bad one is refused here, with its key
        return hook

    def _manager(self, entry: Any) -> Any:
        if isinstance(entry, shape.Custom):
            return self._place.custom(entry)
        kind, options = _typed(entry)
        if "model" in options:
            options["model"] = self._model_of(options["model"])
        return _MANAGERS.get(kind, managers.NullConversationManager)(**options)


def _in_file(path: Path, faults: str) -> str:
    return "\n".join(f"{path}: {with_line(fault, path.expanduser())}" for fault in faults.splitlines())


def _take_steps(keys: dict[str, Any]) -> tuple[list[shape.Step] | None, Any]:
    """Take out `steps` and `output`, which together make one argument."""
    steps = keys.pop("steps", None)
    output = keys.pop("output", None)
    if steps is not None and "workflow" in keys:
        raise ConfigError("workflow: Give steps or workflow, not both.")
    if steps is None and output is not None:
        raise ConfigError("output: It goes with steps. For a typed answer, use output_schema.")
    return steps, output


def _joined(parts: list[str | None]) -> str:
    return "\n\n".join(part.strip() for part in parts if part and part.strip())


def _keys_in_effect(file: shape.AgentFile, document: Any, overrides: dict[str, Any]) -> dict[str, Any]:
    """Give the keys that the file sets, less those that an override takes the place of."""
    keys = options_of(file)
    if file.retry_strategy is None:  # `null` turns retries off, where for other keys it means "left out"
        keys["retry_strategy"] = False
    if file.limits is not None:  # and it lifts the default on turns
        lifted = {"turns": None} if lifts_turns(document["limits"]) else {}
        keys["limits"] = options_of(file.limits) | lifted

    overridden = set(overrides)
    if "config" in overrides:
        overridden.update(_CONFIG)
    if "output_schema" in keys and "output_type" in keys:
        raise ConfigError("Give output_schema or output_type, not both.")
    if "output_type" in overrides:
        overridden.add("output_schema")
    if "workflow" in overrides:
        overridden.update(("steps", "output"))
    return {key: value for key, value in keys.items() if key not in overridden}


def _typed(entry: Any) -> tuple[Any, dict[str, Any]]:
    """Split an entry into its `type` and its other options. Plain text is a type alone."""
    options = {"type": entry} if isinstance(entry, str) else options_of(entry)
    return options.pop("type", None), options
