"""What a durable subscriber's callback is given beside the event."""

from collections.abc import Mapping

from attrs import field, frozen

from elsai.stores import Store
from elsai.tools._output import OutputShape


@frozen
class DeliveryContext:
    """A durable subscriber's optional second argument.

    `idempotency_key` is the same on every try of one event, and `attempt` is the number of this try,
    from 1. `labels` are the log's. `parent` is the calling log, if the event is a sub-agent's.
    `store` has the log, for a callback that needs more than the one event.
    """

    idempotency_key: str
    labels: Mapping[str, str]
    parent: str | None = None
    attempt: int = 1
    store: Store = field(kw_only=True, eq=False, repr=False)
    _output: OutputShape | None = field(default=None, kw_only=True, eq=False, repr=False, alias="_output")


def output_shape_in(context: DeliveryContext) -> OutputShape | None:
    """Give the output type of the subscriber's agent. This is a function, so that the class gains no name."""
    return context._output  # noqa: SLF001
