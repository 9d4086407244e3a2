"""MCP over HTTP, through the official client, in both eras."""

import asyncio
from base64 import b64encode

from mcp.types import ElicitResult, InputRequiredResult

from tests.server.protocols.adapters import Adapter, Outcome
from tests.server.protocols.mcp_support import Person, over_http, words_of


class Mcp(Adapter):
    """A question comes as a result, and its answer goes with the next call."""

    name = "mcp"
    era = "stateless"

    def say(self, session, text, *, message_id, image=None):
        files = [] if image is None else [{"data": b64encode(image).decode(), "mimeType": "image/png"}]
        arguments = {"prompt": text, "session_id": session, "files": files}
        return asyncio.run(self._call(arguments, meta={"elsai/idempotencyKey": message_id}))

    def answer(self, session, question, approved):
        filled = ElicitResult(action="accept", content={"approve": approved})
        responses = dict.fromkeys(question.input_requests, filled)
        arguments = {"prompt": "", "session_id": session}
        return asyncio.run(
            self._call(arguments, input_responses=responses, request_state=question.request_state)
        )

    def hang_up(self, session, text, *, message_id, when):
        async def give_up():
            calling = asyncio.create_task(self._call({"prompt": text, "session_id": session}))
            await asyncio.to_thread(when)
            calling.cancel()
            await asyncio.wait([calling])

        asyncio.run(give_up())

    async def _call(self, arguments, reply="cancel", **options):
        person = Person(reply)
        async with over_http(self.url, self.era, self.headers, elicitation_callback=person) as client:
            result = await client.session.call_tool(
                self.agent, arguments, allow_input_required=True, **options
            )
        wire = "".join(each.model_dump_json() for each in (result, *person.forms))
        if isinstance(result, InputRequiredResult):
            return Outcome(question=result, wire=wire)
        if result.is_error:
            return Outcome(error=words_of(result), wire=wire)
        question = person.forms[0] if person.forms and reply == "cancel" else None
        return Outcome(words_of(result), result.structured_content.get("output"), question, wire=wire)


class McpWithAHandshake(Mcp):
    """A question comes in mid-call. Its form is closed, and is filled in when a later call shows it again."""

    name = "mcp-handshake"
    era = "handshake"

    def answer(self, session, question, approved):
        return asyncio.run(self._call({"prompt": "", "session_id": session}, {"approve": approved}))
