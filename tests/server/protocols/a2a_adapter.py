"""A2A, through the official client, streaming and not."""

import asyncio
import json
from contextlib import aclosing, asynccontextmanager
from uuid import uuid4

import httpx
from a2a import types
from a2a.client import ClientConfig, create_client
from a2a.server.tasks.task_manager import append_artifact_to_task
from a2a.utils.errors import A2AError
from google.protobuf.json_format import MessageToDict, ParseDict

from tests.server.protocols.adapters import Adapter, Outcome


class Peer:
    """The official client, blocking, and with plain data. It finds the agent by its card."""

    def __init__(self, url, headers, agent="desk", *, streaming=False):
        self._url = f"{url}/agents/{agent}/a2a"
        self._headers = headers
        self._streaming = streaming

    def send(self, parts, configuration=None, **fields):
        """Give the task, as the client has it in the end."""
        return task_after(self.events(parts, configuration, **fields))

    def events(self, parts, configuration=None, *, on_event=None, **fields):
        """List what a message brings. If `on_event` gives true, the client hangs up."""
        parts = [{"text": parts}] if isinstance(parts, str) else parts
        message = {"messageId": uuid4().hex, "role": "ROLE_USER", "parts": parts, **fields}
        request = ParseDict({"message": message, "configuration": configuration}, types.SendMessageRequest())
        return asyncio.run(self._read(lambda client: client.send_message(request), on_event))

    def subscribe(self, task_id, on_event=None):
        request = types.SubscribeToTaskRequest(id=task_id)
        return asyncio.run(self._read(lambda client: client.subscribe(request), on_event))

    def get(self, task_id, **options):
        return self.call("get_task", types.GetTaskRequest(id=task_id, **options))

    def cancel(self, task_id):
        return self.call("cancel_task", types.CancelTaskRequest(id=task_id))

    def call(self, method, request):
        async def call():
            async with self._client() as client:
                return MessageToDict(await getattr(client, method)(request))

        return asyncio.run(call())

    async def _read(self, begin, on_event):
        events = []
        async with self._client() as client, aclosing(begin(client)) as stream:
            async for event in stream:
                events.append(MessageToDict(event))
                if on_event is not None and on_event(events[-1]):
                    break
        return events

    @asynccontextmanager
    async def _client(self):
        # Loading certificates takes a while.
        async with httpx.AsyncClient(
            headers=self._headers, timeout=30, trust_env=False, verify=False
        ) as http:
            yield await create_client(self._url, ClientConfig(httpx_client=http, streaming=self._streaming))


def task_after(events):
    """Put a stream together, with the SDK's own rule for artifacts."""
    first, *updates = [ParseDict(event, types.StreamResponse()) for event in events]
    assert first.HasField("task")
    for update in updates:
        if update.HasField("artifact_update"):
            append_artifact_to_task(first.task, update.artifact_update)
        else:
            first.task.status.CopyFrom(update.status_update.status)
    return MessageToDict(first.task)


def state_of(task):
    return task["status"]["state"].removeprefix("TASK_STATE_")


def parts_of(task, artifact_id):
    artifacts = [each for each in task.get("artifacts", ()) if each["artifactId"] == artifact_id]
    return [part for artifact in artifacts for part in artifact["parts"]]


def text_of(task):
    return "".join(part["text"] for part in parts_of(task, "text"))


def notice_of(task):
    return task["status"]["message"]["parts"][0]["text"]


def questions_in(task):
    return task["status"]["message"]["metadata"]["interrupts"]


class A2a(Adapter):
    name = "a2a"
    streaming = False

    def say(self, session, text, *, message_id, image=None):
        photo = [] if image is None else [MessageToDict(types.Part(raw=image, media_type="image/png"))]
        return self._send([*photo, {"text": text}], contextId=session, messageId=message_id)

    def answer(self, session, question, approved):
        """The suite's questions are all of a session's first task."""
        return self._send([{"data": {"answers": {question: approved}}}], taskId=f"1:{session}")

    def hang_up(self, session, text, *, message_id, when):
        peer = Peer(self.url, self.headers, self.agent, streaming=True)
        peer.events(text, on_event=lambda _: [when()], contextId=session, messageId=message_id)

    def _send(self, parts, **fields):
        try:
            events = Peer(self.url, self.headers, self.agent, streaming=self.streaming).events(
                parts, **fields
            )
        except A2AError as error:
            if isinstance(error.__cause__, httpx.TransportError):
                raise
            return Outcome(error=str(error), wire=str(error))
        task = task_after(events)
        own = [each for each in questions_in(task) if "name" in each] if "message" in task["status"] else []
        return Outcome(
            text_of(task),
            next((part["data"] for part in parts_of(task, "output")), None),
            own[0]["id"] if own else None,
            notice_of(task) if state_of(task) == "FAILED" else None,
            json.dumps(events),
        )


class A2aStreaming(A2a):
    name = "a2a-streaming"
    streaming = True
