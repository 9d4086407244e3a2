"""One reply of an agent's model to a request, outside any run. Nothing is logged, and no call is run."""

import asyncio
import random
from collections.abc import Iterable, Mapping
from itertools import count

import attrs

from elsai._concurrency.threads import in_io_thread
from elsai.core.data.model import ModelRequest, to_exception
from elsai.core.data.prices import Price
from elsai.core.data.retry import backoff, may_retry
from elsai.core.data.tool_names import own_names
from elsai.core.events import AfterModelCallEvent
from elsai.models._model import Model
from elsai.models._price_table import load_table
from elsai.models._pricing import Pricing
from elsai.runtime.definition.agent import AgentDefinition
from elsai.runtime.effects.model_call import ModelCall
from elsai.runtime.meters.in_flight import Reservation
from elsai.runtime.meters.meter import Meter, Meters
from elsai.runtime.output.outlet import outlet_to_nowhere
from elsai.runtime.stop import StopSignal


async def sample(
    agent: AgentDefinition,
    request: ModelRequest,
    tool_names: Iterable[str],
    prices: Mapping[str, Price],
    meter: Meter,
) -> AfterModelCallEvent | None:
    """Give the reply, or `None` if the money has run out. A failure is retried as in a run, then raised."""
    model = agent.model_for(summary=False)
    pricing = Pricing(prices)
    if pricing.must_load_the_table(model):
        await in_io_thread(load_table)
    request = attrs.evolve(request, cursor=None, cursor_covers=0)  # its server may have forgotten that
    meters = Meters([meter])
    for attempt in count(1):
        try:
            await meters.reserve(Reservation(meters.rooms(), model, request, pricing))
            if await meters.admit() is not None:
                break
            event = await _try(model, request, tool_names, pricing, needs_estimate=meters.counts_dollars)
            meters.count(event)
        finally:
            meters.release()
        if event.error is None:
            return event
        if agent.retry is None or not may_retry(agent.retry, event.error, attempt):
            raise to_exception(event.error)
        await asyncio.sleep(backoff(agent.retry, event.error, attempt, random.random()))
    return None


async def _try(
    model: Model, request: ModelRequest, tool_names: Iterable[str], pricing: Pricing, *, needs_estimate: bool
) -> AfterModelCallEvent:
    names = own_names(tool_names)
    call = ModelCall(
        model, request, names, StopSignal(), outlet_to_nowhere(), pricing, needs_estimate=needs_estimate
    )
    try:
        await call.run()
        event = call.reply_event()
    except Exception as error:
        return call.failure_event(error)
    assert event is not None, "nothing has asked it to stop"
    return event
