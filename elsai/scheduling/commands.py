"""The command that carries out each kind of order."""

from msgspec.structs import replace

from elsai.core import orders
from elsai.core.data.labels import freeze_labels
from elsai.core.data.limits import DEFAULT_TURNS
from elsai.core.orders import Taken
from elsai.errors import ConfigError
from elsai.runtime import AgentDefinition, Command, Invoke, Resume, resume_for
from elsai.runtime.definition.commands import label_of_a_namesake
from elsai.runtime.marks import BY_KEY, with_key

_SERVED_TURNS = 50  # the default for a prompt that came through a server, and so may be a stranger's


def command_for(order: Taken, definition: AgentDefinition) -> Command:
    """Give the command for a prompt, a retry or answers. What does not fit the agent raises `ConfigError`."""
    content = order.content
    if isinstance(content, orders.Rewind) and content.prompt is not None:
        content = replace(content.prompt, key=content.key)
    assert isinstance(content, orders.Prompt | orders.Retry | orders.Answers), "no other is a run's to begin"
    metadata = with_key(content.metadata, content.key)
    match content:
        case orders.Retry():
            return replace(Resume.of(retry=True, limits=content.limits, metadata=metadata), order=order)
        case orders.Answers():
            return resume_for(order)
    if (key := label_of_a_namesake(definition, content.agent_labels)) is not None:
        raise ConfigError(
            f"The worker's agent has another {key!r} than the one that this was submitted to. "
            "Give each a name of its own, or label sessions of one agent."
        )
    invoke = Invoke.of(
        definition,
        definition.name,
        content.messages,
        limits=content.limits,
        output_type=content.output_schema,
        metadata=metadata,
    )
    default_turns = _SERVED_TURNS if BY_KEY in metadata else DEFAULT_TURNS
    return replace(invoke, order=order, labels=freeze_labels(content.labels), default_turns=default_turns)
