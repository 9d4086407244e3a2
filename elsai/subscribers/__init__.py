"""Ready-made subscribers."""

from typing import TYPE_CHECKING

from elsai._util.lazy import lazy
from elsai.runtime.delivery.context import DeliveryContext
from elsai.runtime.delivery.subscriber import DurableSubscriber

if TYPE_CHECKING:
    from elsai.subscribers._files import ConsoleSubscriber
    from elsai.subscribers._json_lines import JsonLinesSubscriber
    from elsai.subscribers._otel import OpenTelemetrySubscriber
    from elsai.subscribers._structlog import StructlogSubscriber
    from elsai.subscribers._webhook import WebhookSubscriber
else:
    __getattr__, __dir__ = lazy(
        __name__,
        ConsoleSubscriber="_files",
        JsonLinesSubscriber="_json_lines",
        OpenTelemetrySubscriber="_otel",
        StructlogSubscriber="_structlog",
        WebhookSubscriber="_webhook",
    )

__all__ = [
    "ConsoleSubscriber",
    "DeliveryContext",
    "DurableSubscriber",
    "JsonLinesSubscriber",
    "OpenTelemetrySubscriber",
    "StructlogSubscriber",
    "WebhookSubscriber",
]
