"""Who is signed in."""

from starlette.responses import Response

from elsai.server._conversations.service import Service
from elsai.server._http.exchange import Exchange
from elsai.server._http.openapi import Endpoint
from elsai.server._http.responses import json_response
from elsai.server._protocols.console.routes import AN_OBJECT, route


def endpoints(service: Service) -> list[Endpoint]:
    """List the routes."""
    return [route("GET", "/console/operator", operator, AN_OBJECT)]


async def operator(exchange: Exchange) -> Response:
    """Say who is signed in and which agents are served, so that the page offers only what can be done."""
    person = exchange.person
    agents = exchange.service.agents
    return json_response(
        {
            "name": None if person.operator is None else person.operator.name,
            "labels": person.labels,
            "has_the_token": person.has_the_token,
            "may_answer_anything": person.may_answer_anything,
            "agents": [{"name": name, "description": agent.description} for name, agent in agents.items()],
        }
    )
