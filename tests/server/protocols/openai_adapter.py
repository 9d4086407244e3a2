"""Chat Completions, through the official client, streaming and not."""

import json
from base64 import b64encode
from contextlib import suppress

import openai

from tests.server.protocols.adapters import Adapter, Outcome


def openai_client(url, headers, **options):
    http = openai.DefaultHttpxClient(trust_env=False, verify=False)  # loading certificates takes a while
    return openai.OpenAI(
        base_url=f"{url}/v1", api_key="dummy", default_headers=headers, http_client=http, **options
    )


class OpenAi(Adapter):
    name = "openai"
    stream = False

    def say(self, session, text, *, message_id, image=None):
        if image is None:
            return self._complete(session, text, message_id)
        photo = {"url": f"data:image/png;base64,{b64encode(image).decode()}"}
        parts = [{"type": "image_url", "image_url": photo}, {"type": "text", "text": text}]
        return self._complete(session, parts, message_id)

    def answer(self, session, question, approved):
        return self._complete(session, "yes" if approved else "no", "an-answer")

    def hang_up(self, session, text, *, message_id, when):
        with self._client() as client, self._create(client, session, text, message_id, stream=True):
            when()

    def _complete(self, session, content, key):
        try:
            with self._client() as client:
                reply = self._create(client, session, content, key, stream=self.stream)
                parts = list(reply) if self.stream else [reply]
        except openai.APIConnectionError:
            raise
        except openai.APIError as error:
            return Outcome(error=error.body["message"], wire=json.dumps(error.body))
        choices = [part.choices[0] for part in parts]
        assert choices[-1].finish_reason == "stop"
        text = "".join((each.delta if self.stream else each.message).content or "" for each in choices)
        output = None
        with suppress(ValueError):
            output = json.loads(text)
        question = text if "Reply yes or no." in text else None
        return Outcome(text, output, question, wire="".join(part.to_json() for part in parts))

    def _client(self):
        return openai_client(self.url, self.headers, max_retries=0)

    def _create(self, client, session, content, key, *, stream):
        return client.chat.completions.create(
            model=self.agent,
            messages=[{"role": "user", "content": content}],
            stream=stream,
            extra_headers={"X-Session-Id": session, "Idempotency-Key": key},
        )


class OpenAiStreaming(OpenAi):
    name = "openai-streaming"
    stream = True
