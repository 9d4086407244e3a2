"""What a durable subscriber's callback is given beside the event."""

from collections.abc import Mapping

from attrs import frozen


@frozen
class DeliveryContext:
    """A durable subscriber's optional second argument.

    `idempotency_key` is the same on every try of one event, and `attempt` is the number of this try,
    from 1. `labels` are the log's. `parent` is the calling log, if the event is a sub-agent's.
    """

    idempotency_key: str
    labels: Mapping[str, str]
    parent: str | None = None
    attempt: int = 1
