"""What the Automation screen asks for."""

import msgspec
from starlette.responses import Response

from elsai._concurrency.threads import in_io_thread
from elsai.server._conversations.service import Service
from elsai.server._http.exchange import Exchange
from elsai.server._http.openapi import Endpoint
from elsai.server._http.responses import json_response
from elsai.server._protocols.console.routes import (
    ACCEPTED,
    AN_OBJECT,
    route,
)
from elsai.stores._deliveries import delivery_data, find_deliveries

_MAX_DELIVERIES = 100


class _DeliveryName(msgspec.Struct, forbid_unknown_fields=True):
    log: str
    subscriber: str
    agent: str | None


def endpoints(service: Service) -> list[Endpoint]:
    """List the routes."""
    screen = _Automation(service)
    return [
        route("GET", "/console/deliveries", screen.deliveries, AN_OBJECT),
        route("POST", "/console/retry", screen.retry, ACCEPTED, _DeliveryName),
    ]


class _Automation:
    def __init__(self, service: Service) -> None:
        self._store = service.store

    async def deliveries(self, exchange: Exchange) -> Response:
        """List the deliveries that are in trouble, and say whether there are more."""
        found = await in_io_thread(
            find_deliveries, self._store, {}, _MAX_DELIVERIES + 1, exchange.sight.includes
        )
        troubled = [delivery_data(each) for each in found if each.error or each.status == "overdue"]
        return json_response(
            {"deliveries": troubled[:_MAX_DELIVERIES], "more": len(troubled) > _MAX_DELIVERIES}
        )

    async def retry(self, exchange: Exchange) -> Response:
        """Make a delivery that has failed due now."""
        name = await exchange.body(_DeliveryName)
        filters = {"session_id": name.log, "subscriber": name.subscriber}
        found = await in_io_thread(find_deliveries, self._store, filters, None, exchange.sight.includes)
        await self._store.retry_deliveries_async(each for each in found if each.agent == name.agent)
        return json_response({}, 202)


TOPICS = {
    "deliveries": lambda exchange: find_deliveries(
        exchange.service.store, {}, _MAX_DELIVERIES, exchange.sight.includes
    )
}
