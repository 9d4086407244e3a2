"""Posting events as Standard Webhooks.

The URL may hold a token, and a receiver may echo it anywhere in its response. So no error quotes the URL, the
secret or anything of a response but its status code, and none is chained to an error that might.
"""

import asyncio
import hmac
import re
import time
from base64 import b64decode, b64encode
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, suppress
from typing import Any

import httpx2

from elsai._concurrency.loops import run_sync
from elsai._util.http_logging import unlogged
from elsai._util.retry_after import retry_after_in
from elsai.core.data.durations import Duration, seconds_of
from elsai.core.data.options import check_seconds
from elsai.core.events import Event
from elsai.errors import ConfigError
from elsai.hooks._registry import EventTypes
from elsai.models._pool import ConnectionPool
from elsai.runtime.delivery.context import DeliveryContext
from elsai.runtime.delivery.subscriber import DurableSubscriber, RefusedDeliveryError
from elsai.subscribers._webhook_body import body_for

_SECRET = re.compile(r"whsec_([A-Za-z0-9+/]+)={0,2}")
_MIN_SECRET_BYTES = 24
_HOW_TO_MAKE_ONE = "To make one: echo whsec_$(openssl rand -base64 32)"
_DRAIN_SECONDS = 0.25
_DRAIN_BYTES = 64 * 1024


class WebhookSubscriber(DurableSubscriber):
    """A durable subscriber that posts each event to `url`, signed as Standard Webhooks prescribes.

    `secret` is "whsec_" and a key in base64, or a list of those while one replaces another. The body has ids,
    the type, labels, and a tool call's name and outcome. With `content`, it has the whole event too. A try
    fails unless the receiver answers with 2xx within `timeout`.

    The body is JSON with the event's `type`, its `timestamp`, and `data`. That always has `session_id`,
    `invocation`, `seq`, `parent` and `labels`, and with `content` the `event`. It also has:

    - `BeforeToolCallEvent`: `call`, `tool`. `ToolStartedEvent`: those, and `child`.
    - `AfterToolCallEvent`: `call`, `tool` (null if the call was invalid or skipped), `child`, `outcome`,
      `status`.
    - `InterruptEvent`: `call`, `tool`, `id`, `child`, `kind`, `expires`.
    - `AnswerEvent`: `call`, `tool`, `id`, `expired`.
    - `WaitStartedEvent`: `call`, `tool`, `id`, `child`, `until`. `WaitEndedEvent`: the first three, and `by`.
    - `AfterInvocationEvent`: `stop_reason`. `FilesChangedEvent`: `cause`, `count`, `tool`.

    The header `webhook-id` is the idempotency key. A 410 sets that log's deliveries aside at once, a
    `Retry-After` is waited out for up to three days, and a redirect is never followed. A user and a password
    in the URL are sent as basic authentication. Neither the URL nor the secret is ever stored, so what waits
    goes to the new address if you change it.
    """

    def __init__(
        self,
        name: str,
        url: str,
        *,
        secret: str | Sequence[str],
        event_type: EventTypes = None,
        when: Callable[[Any], object] | None = None,
        content: bool = False,
        timeout: Duration = 15,
    ) -> None:
        if isinstance(name, str) and "://" in name:
            raise ConfigError("A webhook's name comes first, and then its URL. The name is logged.")
        super().__init__(name, self._send, event_type=event_type, when=when)
        if not isinstance(content, bool):
            raise ConfigError("content must be True or False.")
        self._url = checked_url(url)
        self._keys = keys_in(secret)
        self._content = content
        self._timeout = seconds_of("timeout", timeout)
        check_seconds("timeout", self._timeout)
        self._pool = ConnectionPool()

    def close(self) -> None:
        """Let go of any connection. The next delivery makes a new one."""
        run_sync(self._pool.close)

    def _send(self, event: Event, context: DeliveryContext) -> None:
        """An event loop does the posting, since only a task can be stopped wherever it waits."""
        body = body_for(event, context, content=self._content)
        refusal = run_sync(lambda: self._try_to_post(context.idempotency_key, body))
        if refusal is not None:
            raise refusal

    async def _try_to_post(self, webhook_id: str, body: bytes) -> RefusedDeliveryError | None:
        try:
            with unlogged():
                return _refusal_in(await self._post(webhook_id, body))
        except TimeoutError:
            return RefusedDeliveryError(f"The receiver has not answered within {self._timeout:g} seconds.")
        except httpx2.ConnectError as error:  # nothing was sent yet, so its text can echo nothing
            return RefusedDeliveryError(f"The receiver cannot be reached: {str(error).rstrip('.')}.")
        except Exception as error:
            return RefusedDeliveryError(f"The request has failed ({type(error).__name__}).")

    async def _post(self, webhook_id: str, body: bytes) -> httpx2.Response:
        deadline = asyncio.get_running_loop().time() + self._timeout
        headers = self._headers_for(webhook_id, body)
        async with self._pool.client(self._url, None) as client, AsyncExitStack() as stack:
            posting = client.stream("POST", self._url, content=body, headers=headers, timeout=None)
            async with asyncio.timeout_at(deadline):
                response = await stack.enter_async_context(posting)
            await _drain(response, deadline)
        return response

    def _headers_for(self, webhook_id: str, body: bytes) -> dict[str, str]:
        timestamp = str(int(time.time()))
        signed = f"{webhook_id}.{timestamp}.".encode() + body
        signatures = [b64encode(hmac.digest(key, signed, "sha256")).decode() for key in self._keys]
        return {
            "content-type": "application/json",
            "webhook-id": webhook_id,
            "webhook-timestamp": timestamp,
            "webhook-signature": " ".join(f"v1,{signature}" for signature in signatures),
        }


async def _drain(response: httpx2.Response, deadline: float) -> None:
    """Pass over a short body, so that the connection can be used again. The status alone counts."""
    soon = asyncio.get_running_loop().time() + _DRAIN_SECONDS
    with suppress(TimeoutError, httpx2.HTTPError):
        async with asyncio.timeout_at(min(soon, deadline)):
            async for _ in response.aiter_raw():
                if response.num_bytes_downloaded > _DRAIN_BYTES:
                    break


def _refusal_in(response: httpx2.Response) -> RefusedDeliveryError | None:
    if response.is_success:
        return None
    message = f"The receiver has answered with HTTP {response.status_code}."
    if response.is_redirect:
        message += " A redirect is never followed, so give the webhook the new URL."
    is_gone = response.status_code == httpx2.codes.GONE
    return RefusedDeliveryError(message, retry_after=retry_after_in(response.headers), is_gone=is_gone)


def checked_url(url: object) -> str:
    """Give a webhook's URL back, or raise a `ConfigError` that does not quote it."""
    if isinstance(url, str) and re.fullmatch(r"(?i)https?://\S+", url.strip()):
        with suppress(httpx2.InvalidURL, ValueError):
            parsed = httpx2.URL(url.strip())
            if parsed.host and (parsed.port is None or 0 < parsed.port < 2**16):
                return url.strip()
    raise ConfigError(
        "A webhook's URL is an HTTPS or HTTP address, with a valid host and port, and no spaces."
    )


def keys_in(secret: object) -> list[bytes]:
    """Give the key in each of a webhook's secrets, or raise a `ConfigError` that quotes none."""
    secrets = secret if isinstance(secret, list | tuple) else [secret]
    if not secrets:
        raise ConfigError(f"A webhook needs a secret. {_HOW_TO_MAKE_ONE}")
    return [_key_in(each) for each in secrets]


def _key_in(secret: object) -> bytes:
    found = _SECRET.fullmatch(secret.strip()) if isinstance(secret, str) else None
    if found is None or len(found[1]) % 4 == 1:  # no base64 has such a length
        raise ConfigError(f"A webhook's secret is whsec_ and then a key in base64. {_HOW_TO_MAKE_ONE}")
    key = b64decode(found[1] + "==")
    if len(key) < _MIN_SECRET_BYTES:
        raise ConfigError(
            f"A webhook's secret is too short: its key needs {_MIN_SECRET_BYTES} bytes. {_HOW_TO_MAKE_ONE}"
        )
    return key
