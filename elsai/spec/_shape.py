"""What an agent file may say. Its JSON Schema is generated from these classes.

Where a key takes one of several mappings, the first field tells them apart. `None` is an option left out.
"""

from typing import Any, Literal, NewType, TypeAlias

from attrs import Attribute, Factory, frozen, resolve_types

from elsai.core.data.policy import OnCrash

Duration = NewType("Duration", float)
"""Seconds, which a file may also write as 90s, 15m or 3d."""


@frozen(kw_only=True)
class Custom:
    """Your own object, as "module:name" or "./file.py:name". A class is built with `options`."""

    use: str
    options: dict[str, Any] | None = None


@frozen(kw_only=True)
class Function:
    """Your own function, as "module:name" or "./file.py:name"."""

    use: str


@frozen(kw_only=True)
class Provider:
    """A built-in model, with its options."""

    provider: str
    model_id: str | None = None
    base_url: str | None = None
    api_key: str | Function | None = None
    structured_output: bool | None = None
    max_tokens: int | None = None
    params: dict[str, Any] | None = None
    headers: dict[str, str] | None = None
    timeout: Duration | None = None
    connect_timeout: Duration | None = None
    total_timeout: Duration | None = None
    stateful: bool | None = None
    cache: bool | None = None
    region: str | None = None
    profile: str | None = None
    project: str | None = None
    location: str | None = None
    context_size: int | None = None


@frozen(kw_only=True)
class Fallbacks:
    """Models to try in order."""

    fallback: list[str | Provider | Custom] | None


ModelEntry: TypeAlias = str | Provider | Fallbacks | Custom


@frozen(kw_only=True)
class Condition:
    """A Jinja expression over a call's arguments. A person is asked if it is true, or fails.

    It sees defaults too. An undefined name fails, so test an optional argument with `is defined`.
    """

    when: str


@frozen(kw_only=True)
class ToolRetry:
    """Run it again after an exception. `on` names the types: a built-in one, or "module:Name".

    It says that a repeat is safe. `true` in its place takes the defaults, and `false` turns a tool's own off.
    """

    max_attempts: int | None = None
    initial_delay: Duration | None = None
    max_delay: Duration | None = None
    on: str | list[str] | None = None


@frozen(kw_only=True)
class ToolOptions:
    name: str | None = None
    description: str | None = None
    timeout: Duration | None = None
    approval: bool | Condition | None = None
    approval_timeout: Duration | None = None
    retry: ToolRetry | bool | None = None
    on_crash: OnCrash | None = None
    read_only: bool | None = None
    defer: bool | None = None


@frozen(kw_only=True)
class FunctionEntry(ToolOptions):
    """A Python function as a tool. With a `schema`, or the path of one, its signature is not read."""

    use: str
    schema: dict[str, Any] | str | None = None
    inherit_hooks: bool | None = None


@frozen(kw_only=True)
class ClientEntry(ToolOptions):
    """A tool that the caller's client runs. It needs a `name`, and its `schema` may be a path."""

    client: bool
    schema: dict[str, Any] | str | None = None


@frozen(kw_only=True)
class AgentEntry(ToolOptions):
    """Another agent file as a tool.

    With no model it uses its parent's, and with no name its file's.
    """

    agent: str
    inherit_hooks: bool | None = None


@frozen(kw_only=True)
class ServerOptions:
    approval: bool | Literal["destructive"] | list[str] | Condition | None = None
    approval_timeout: Duration | None = None
    retry: ToolRetry | bool | None = None
    timeout: Duration | None = None
    on_crash: OnCrash | None = None
    read_only: bool | Literal["hinted"] | list[str] | None = None
    optional: bool | None = None
    instructions: bool | None = None
    defer: bool | None = None


@frozen(kw_only=True)
class OneServersOptions(ServerOptions):
    include: list[str] | None = None
    exclude: list[str] | None = None
    prefix: str | None = None


@frozen(kw_only=True)
class McpServer(OneServersOptions):
    """An MCP server: a `command` to start, or a `url`. `headers` may be {use: a function that gives them}."""

    command: str | None = None
    args: list[str] | None = None
    env: dict[str, str] | None = None
    cwd: str | None = None
    url: str | None = None
    headers: dict[str, str] | None = None
    auth: Custom | None = None
    connect_timeout: Duration | None = None


@frozen(kw_only=True)
class McpEntry(OneServersOptions):
    """An MCP server's tools. These options may stand here or inside `mcp`."""

    mcp: McpServer | None


@frozen(kw_only=True)
class McpConfigEntry(ServerOptions):
    """The servers in another client's file, or only the named `servers`. `prefix` puts their names first.

    The file is JSON with comments, or TOML. Its variables may be written $VAR, ${VAR}, ${VAR:-default},
    ${env:VAR}, {env:VAR} or %VAR%, and one that is not set is refused. Its `timeout` is in seconds for Zed,
    and milliseconds for opencode. Elsewhere it is in milliseconds above 3,600, and from 1,000 in a file of
    Claude Code, Gemini CLI or Copilot CLI.

    A tool needs approval if the file says to ask about it, or lists approved tools and not this one. So does
    one that `approval` picks, and with `approval: false` none does.
    """

    mcp_config: str
    servers: list[str] | None = None
    prefix: bool | None = None
    connect_timeout: Duration | None = None


@frozen(kw_only=True)
class NotesOptions:
    """`per` is the label that says whose notebook a session has, or a list of such labels."""

    per: str | list[str]
    max_notes: int | None = None


@frozen(kw_only=True)
class NotesEntry:
    """A notebook on each person, with the tools `remember` and `forget`."""

    notes: NotesOptions


@frozen(kw_only=True)
class WorkspaceOptions:
    """With a `path`, the agent works in that folder. Else each session has a private copy of `template`.

    With `current_folder`, it works in the folder that the program is started in. `mounts_if_present` are
    mounts that a machine may lack.
    """

    path: str | None = None
    current_folder: bool | None = None
    template: str | None = None
    name: str | None = None
    read_only: bool | None = None
    shell: bool | None = None
    hidden: list[str] | None = None
    writable: list[str] | None = None
    network: bool | None = None
    mounts: list[str] | None = None
    mounts_if_present: list[str] | None = None
    env: dict[str, str] | None = None
    sandbox: bool | Function | None = None


@frozen(kw_only=True)
class WorkspaceEntry:
    """File and shell tools. Text is short for a `path`."""

    workspace: str | WorkspaceOptions


@frozen(kw_only=True)
class SlidingWindow:
    """Drop the oldest messages."""

    type: Literal["sliding_window"]
    window_size: int | None = None
    trim_to: int | None = None
    keep_first: int | None = None


@frozen(kw_only=True)
class Summarizing:
    """Summarise the oldest messages."""

    type: Literal["summarizing"]
    summary_ratio: float | None = None
    preserve_recent_messages: int | None = None
    model: ModelEntry | None = None
    prompt: str | None = None
    max_input_tokens: int | None = None
    keep_first: int | None = None


@frozen(kw_only=True)
class NoTrimming:
    """Never trim."""

    type: Literal["null", None]


@frozen(kw_only=True)
class Limits:
    """Caps on one invocation. `cost` is in dollars. There are 500 `turns` by default, and null lifts that."""

    turns: int | None = None
    total_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None
    seconds: Duration | None = None


@frozen(kw_only=True)
class Price:
    """Dollars for a million tokens, and for one use of each of the service's own tools."""

    input: float | None
    output: float | None
    cache_read: float | None = None
    cache_write: float | None = None
    web_search: float | None = None
    file_search: float | None = None
    code_execution: float | None = None
    image_generation: float | None = None


@frozen(kw_only=True)
class RetryStrategy:
    """Exponential backoff. `null` or `false` in its place turns retries off."""

    max_attempts: int | None = None
    initial_delay: Duration | None = None
    max_delay: Duration | None = None


@frozen(kw_only=True)
class Concurrent:
    """Run a reply's calls at once."""

    type: Literal["concurrent"]
    max_concurrency: int | None = None


@frozen(kw_only=True)
class Sequential:
    """Run a reply's calls one at a time."""

    type: Literal["sequential"]


@frozen(kw_only=True)
class Telemetry:
    """A subscriber that leaves content out, unless `content` is true."""

    type: Literal["structlog", "otel"]
    content: bool | None = None


@frozen(kw_only=True)
class JsonLines:
    """Append every event to a file."""

    type: Literal["jsonl"]
    path: str


@frozen(kw_only=True)
class Console:
    """A line for each step, on standard error."""

    type: Literal["console"]
    verbose: bool | None = None


@frozen(kw_only=True)
class DurableOptions:
    name: str
    event_type: str | list[str] | None = None
    when: str | None = None


@frozen(kw_only=True)
class Durable(DurableOptions):
    """Give your function each event at least once. `when` is a Jinja expression over the event's fields.

    `event_type` names the events that it gets: by default those of the function's annotation, or else all.
    Unless `when` tests `type`, each of them must have the fields that it names.
    """

    type: Literal["durable"]
    use: str
    options: dict[str, Any] | None = None


@frozen(kw_only=True)
class Webhook(DurableOptions):
    """Post each event at least once, as a Standard Webhook. `url` and `secret` may have variables."""

    type: Literal["webhook"]
    url: str
    secret: str | list[str]
    content: bool | None = None
    timeout: Duration | None = None


@frozen(kw_only=True)
class Scorer:
    """Grade finished runs with the grader in `use`, or by a `rubric` on a `model`, by default the agent's."""

    type: Literal["scorer"]
    name: str
    rubric: str | None = None
    model: ModelEntry | None = None
    use: str | None = None
    sample: float | None = None


@frozen(kw_only=True)
class InFile:
    """Text that is kept in a file."""

    file: str


@frozen(kw_only=True)
class Budget:
    """A cap in dollars across sessions, `per` the value of a label. A function gets the fixed labels."""

    cost: float | Function
    per: str | None = None
    period: Literal["day", "month", "total"] | None = None
    timezone: str | None = None
    name: str | None = None


@frozen(kw_only=True)
class Schedule:
    """Begin a log with this `prompt` at each time that a `cron` line names. A function gets the due time."""

    name: str
    cron: str
    prompt: str | InFile | Function
    timezone: str | None = None
    labels: dict[str, str] | None = None
    overlap: Literal["allow", "skip"] | None = None
    missed: Literal["all", "last"] | None = None


@frozen(kw_only=True)
class Conditional:
    if_: str | bool | None = None


@frozen(kw_only=True)
class NamedStep(Conditional):
    id: str
    on_error: Literal["fail", "continue"] | None = None


@frozen(kw_only=True)
class CallStep(NamedStep):
    for_each: str | list[Any] | None = None
    max_concurrency: int | None = None
    timeout: Duration | None = None
    approval: bool | Condition | None = None
    approval_timeout: Duration | None = None
    retry: ToolRetry | bool | None = None
    on_crash: OnCrash | None = None
    read_only: bool | None = None
    inherit_hooks: bool | None = None


@frozen(kw_only=True)
class AgentStep(CallStep):
    """Run another agent file. `prompt` is a template: by default the input, or with `for_each` the item."""

    agent: str
    prompt: str | None = None


@frozen(kw_only=True)
class FunctionStep(CallStep):
    """Call a Python function, tool or agent, `with` these arguments, in which any text is a template."""

    use: str
    with_: dict[str, Any] | None = None


@frozen(kw_only=True)
class AskStep(NamedStep):
    """Ask a person for a yes or a no, or for a value that fits `output_schema`. `ask` is a template."""

    ask: str
    output_schema: dict[str, Any] | str | None = None
    timeout: Duration | str | None = None


@frozen(kw_only=True)
class SleepStep(NamedStep):
    """Sleep for a duration, or until a moment with a time zone. It may be a template.

    A moment is written as 2027-03-01T09:00+01:00. Once the time is logged, an edit no longer changes it.
    """

    sleep: Duration | str


@frozen(kw_only=True)
class WaitStep(NamedStep):
    """Sleep until the signal of this name comes, and give its value. `wait` and `timeout` are templates.

    Each round of a loop takes one signal, and so does each item of `for_each`. A signal with no value is
    false, so to tell it from none, test `errors.ID`.
    """

    wait: str
    output_schema: dict[str, Any] | str | None = None
    timeout: Duration | str | None = None
    for_each: str | list[Any] | None = None


@frozen(kw_only=True)
class Parallel(Conditional):
    """Take these steps side by side."""

    parallel: "list[Step] | None"


@frozen(kw_only=True)
class Repeat(Conditional):
    """Take these steps again `until` an expression is true, which it must be within `max` rounds.

    `max` may be 10,000. Rounds are logged as draft[1], draft[2], and a step's id gives its latest value.
    """

    repeat: "list[Step] | None"
    until: str | None = None
    max: int | None


Step: TypeAlias = AgentStep | FunctionStep | AskStep | SleepStep | WaitStep | Parallel | Repeat
resolve_types(Parallel)
resolve_types(Repeat)


def key_of(field: "Attribute[Any]") -> str:
    """Give a field's key in a file. One that is a keyword in Python ends in an underscore here."""
    return field.name.removesuffix("_")


ToolEntry: TypeAlias = (
    str | FunctionEntry | McpEntry | McpConfigEntry | AgentEntry | ClientEntry | NotesEntry | WorkspaceEntry
)


@frozen(kw_only=True)
class AgentFile:
    """An elsai agent. It can import code, so it is as trusted as code.

    It may be 1 MiB with its aliases expanded, 50 levels deep, and include 100 other agent files. Where
    variables expand, $${ is a literal ${.

    Without `output`, a workflow gives the value of the last step that ran. A template that is only {{
    expression }} keeps its type. With `on_error: continue`, one failed item of `for_each` empties the whole
    step, and a retry takes that step again only if none has begun after it.
    """

    name: str | None = None
    description: str | None = None
    model: ModelEntry | None = None
    system_prompt: str | InFile | Function | list[str | InFile | Function] | None = None
    invocation_state: str | Function | None = None
    labels: dict[str, str] | None = None
    tools: list[ToolEntry] | None = None
    skills: str | list[str] | None = None
    max_result_chars: int | None = None
    stream_unguarded: bool | None = None
    conversation_manager: (
        Literal["sliding_window", "summarizing", "null"]
        | SlidingWindow
        | Summarizing
        | NoTrimming
        | Custom
        | None
    ) = None
    limits: Limits | None = None
    budgets: list[Budget] | None = None
    prices: dict[str, Price | None] | None = None
    retry_strategy: RetryStrategy | bool | None = Factory(RetryStrategy)
    tool_executor: Literal["concurrent", "sequential"] | Concurrent | Sequential | None = None
    hooks: list[str | Custom] | None = None
    subscribers: list[str | Telemetry | JsonLines | Console | Durable | Webhook | Scorer | Custom] | None = (
        None
    )
    messages: list[dict[str, Any]] | None = None
    output_schema: dict[str, Any] | str | None = None
    output_type: str | None = None
    store: str | None = None
    session_id: str | None = None
    schedules: list[Schedule] | None = None
    handoffs: list[str] | None = None
    workflow: str | None = None
    steps: list[Step] | None = None
    output: str | dict[str, Any] | list[Any] | None = None
