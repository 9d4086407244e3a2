"""What the Log screen does to a log, and what it asks first, so as to offer only what can work."""

from typing import Any

import msgspec
from starlette.responses import Response

from elsai._concurrency.threads import in_io_thread
from elsai.scheduling.variations import Variation
from elsai.server._conversations.forks import Forks
from elsai.server._conversations.interventions import Interventions
from elsai.server._conversations.service import Service
from elsai.server._http.exchange import Exchange
from elsai.server._http.openapi import Endpoint
from elsai.server._http.responses import json_response, whole_number
from elsai.server._protocols.console.routes import ACCEPTED, AN_OBJECT, in_query, route

_KEY = ("header", "Idempotency-Key", "string")


class _LogAsSeen(msgspec.Struct, forbid_unknown_fields=True):
    """A log, and the run that was its latest when the operator chose to act."""

    log: str
    run: int


class _Rewind(_LogAsSeen, forbid_unknown_fields=True):
    before: int
    files: bool = True


class _Signal(_LogAsSeen, forbid_unknown_fields=True):
    wait: str
    value: Any = None


class _Fork(Variation, frozen=True, forbid_unknown_fields=True):
    """With a `prompt`, it ends just before a run, and has that text in place of the run's own."""

    prompt: str | None = None


def endpoints(service: Service) -> list[Endpoint]:
    """List the routes."""
    forks = _ForkRoutes(service)
    return [
        route("GET", "/console/log/offer", _offer, AN_OBJECT, options=in_query("id")),
        route("POST", "/console/log/resume", _resume, ACCEPTED, _LogAsSeen),
        route("POST", "/console/log/retry", _retry, ACCEPTED, _LogAsSeen),
        route("POST", "/console/log/cancel", _cancel, ACCEPTED, _LogAsSeen),
        route("POST", "/console/log/signal", _signal, ACCEPTED, _Signal),
        route("POST", "/console/log/rewind", _rewind, ACCEPTED, _Rewind),
        route("GET", "/console/log/fork-plan", forks.plan, AN_OBJECT, options=in_query("id", "event")),
        route("POST", "/console/fork", forks.fork, ACCEPTED, _Fork, (_KEY,)),
    ]


def _interventions(exchange: Exchange, log: str) -> Interventions:
    return Interventions(exchange.service, exchange.person, log)


async def _offer(exchange: Exchange) -> Response:
    """Say what can be done about a log now."""
    interventions = _interventions(exchange, exchange.request.query_params.get("id", ""))
    return json_response(await in_io_thread(interventions.offer))


async def _resume(exchange: Exchange) -> Response:
    """Leave a run that nobody is going on with to the workers."""
    seen = await exchange.body(_LogAsSeen)
    await _interventions(exchange, seen.log).resume(seen.run)
    return json_response({}, 202)


async def _retry(exchange: Exchange) -> Response:
    """Go on with a run that has fallen short."""
    seen = await exchange.body(_LogAsSeen)
    await _interventions(exchange, seen.log).retry(seen.run)
    return json_response({}, 202)


async def _cancel(exchange: Exchange) -> Response:
    """Have a run ended."""
    seen = await exchange.body(_LogAsSeen)
    await _interventions(exchange, seen.log).cancel(seen.run)
    return json_response({}, 202)


async def _signal(exchange: Exchange) -> Response:
    """Give a wait the signal that it waits for."""
    signal = await exchange.body(_Signal)
    await _interventions(exchange, signal.log).signal(signal.run, signal.wait, signal.value)
    return json_response({}, 202)


async def _rewind(exchange: Exchange) -> Response:
    """Go back to before a run, and say whether that is done already."""
    rewind = await exchange.body(_Rewind)
    interventions = _interventions(exchange, rewind.log)
    is_done = await interventions.rewind(rewind.run, rewind.before, files=rewind.files)
    return json_response({"is_done": is_done}, 202)


class _ForkRoutes:
    def __init__(self, service: Service) -> None:
        self._forks = Forks(service)

    async def plan(self, exchange: Exchange) -> Response:
        """Say where a fork from an event would begin, and with which prompts."""
        query = exchange.request.query_params
        seq = whole_number("event", query.get("event"))
        return json_response(await self._forks.plan(exchange.person, query.get("id", ""), seq))

    async def fork(self, exchange: Exchange) -> Response:
        """Fork a log, and run on from there. Its tools really run."""
        body = await exchange.body(_Fork)
        variation = Variation(body.log, body.at, body.system_prompt, body.model)
        name = await self._forks.begin(exchange.person, variation, exchange.key, body.prompt)
        return json_response({"log": name}, 202)
