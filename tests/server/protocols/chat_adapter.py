"""AG-UI and the AI SDK, on the wire. tests/server/test_clients.py runs their own clients, in Node."""

import json
from abc import abstractmethod
from base64 import b64encode
from contextlib import suppress

import httpx2

from tests.server.protocols.adapters import Adapter, Outcome
from tests.server.serving import ag_ui, ai_sdk, ai_sdk_answer, events_in


class _OverEvents(Adapter):
    @abstractmethod
    def body_for(self, session, text, message_id, image): ...

    @abstractmethod
    def outcome_of(self, events): ...

    def say(self, session, text, *, message_id, image=None):
        return self.post(self.body_for(session, text, message_id, image and b64encode(image).decode()))

    def hang_up(self, session, text, *, message_id, when):
        with self._stream(self.body_for(session, text, message_id, None)):
            when()

    def post(self, body):
        with self._stream(body) as response:
            if response.status_code != 200:
                return Outcome(error=json.loads(response.read())["error"], wire=response.text)
            events = [event for _, event in events_in(response)]
        return self.outcome_of(events)._replace(wire=json.dumps(events))

    def _stream(self, body):
        url = f"{self.url}/agents/{self.agent}/{self.name}"
        options = {"timeout": 60, "trust_env": False, "verify": False}  # loading certificates takes a while
        return httpx2.stream("POST", url, json=body, headers=self.headers, **options)


def _all(events, kind, key):
    return [event[key] for event in events if event["type"] == kind]


class AgUi(_OverEvents):
    name = "ag-ui"

    def body_for(self, session, text, message_id, image):
        photo = {"type": "image", "source": {"type": "data", "value": image, "mimeType": "image/png"}}
        return ag_ui([photo, {"type": "text", "text": text}] if image else text, session, message_id)

    def answer(self, session, question, approved):
        resume = [{"interruptId": question, "status": "resolved", "payload": {"approved": approved}}]
        return self.post({"threadId": session, "runId": "again", "messages": [], "resume": resume})

    def outcome_of(self, events):
        last = events[-1]
        if last["type"] == "RUN_ERROR":
            return Outcome(error=last["message"])
        assert last["type"] == "RUN_FINISHED"
        asked = [each["id"] for each in last["outcome"].get("interrupts", ()) if each["reason"] != "waiting"]
        text = "".join(_all(events, "TEXT_MESSAGE_CONTENT", "delta"))
        return Outcome(text, last.get("result"), next(iter(asked), None))


class AiSdk(_OverEvents):
    name = "ai-sdk"

    def body_for(self, session, text, message_id, image):
        body = ai_sdk(text, session, message_id)
        if image:
            photo = {"type": "file", "mediaType": "image/png", "url": f"data:image/png;base64,{image}"}
            body["messages"][0]["parts"].insert(0, photo)
        return body

    def answer(self, session, question, approved):
        body = ai_sdk_answer(question, session)
        body["messages"][0]["parts"][0]["approval"]["approved"] = approved
        return self.post(body)

    def outcome_of(self, events):
        last = events[-1]
        if last["type"] == "error":
            return Outcome(error=last["errorText"])
        assert last["type"] == "finish"
        text, output = "".join(_all(events, "text-delta", "delta")), None
        with suppress(ValueError):
            output = json.loads(text)
        return Outcome(text, output, next(iter(_all(events, "tool-approval-request", "approvalId")), None))
