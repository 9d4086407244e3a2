"""Vertex AI. Claude speaks Anthropic's API there, and Gemini speaks Chat Completions.

So this has only what differs: the address, the signing in, and the model's name.
"""

import os
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from typing import Any, Unpack
from urllib.parse import quote, urlsplit

import attrs
from msgspec.structs import replace

from elsai._concurrency.own_threads import in_own_thread
from elsai.core.data.model import ModelRequest, ModelResponse
from elsai.errors import ConfigError, ModelError
from elsai.models._anthropic import AnthropicModel
from elsai.models._google_sign_in import GoogleSignIn
from elsai.models._http import HttpOptions, join_url
from elsai.models._model import LONGEST_REPLY
from elsai.models._openai import OpenAIModel
from elsai.models._presets import checked_key
from elsai.models._reply import REGIONAL_PREMIUM

_GLOBAL = "global"
_MULTI_REGIONS = ("us", "eu")
_CLAUDE_VERSION = "vertex-2023-10-16"
_ONE_PRICE_ANYWHERE = r"gemini-[12]\b|claude-(3|(opus|sonnet)-4(-1)?(@|$))"  # the older models
_UNAUTHENTICATED = r"\(HTTP 401\b"


class VertexModel:
    """Gemini or Claude on Vertex AI, with Google's default credentials, or google-auth's `credentials`.

    An `api_key` is an access token. `cache` marks Claude's system prompt and history for prompt caching.

    - `project`: by default GOOGLE_CLOUD_PROJECT, ANTHROPIC_VERTEX_PROJECT_ID, or that of the credentials.
    - `location`: by default GOOGLE_CLOUD_LOCATION, CLOUD_ML_REGION, or "global".
    - `params`: those of Chat Completions for Gemini, and of Anthropic for Claude.
    """

    def __init__(
        self,
        model_id: str,
        *,
        project: str | None = None,
        location: str | None = None,
        credentials: Any = None,
        cache: bool = True,
        **options: Unpack[HttpOptions],
    ) -> None:
        name = model_id.rpartition("/")[2] if isinstance(model_id, str) else ""
        if not name.startswith(("claude", "gemini")):
            raise ConfigError(f"On Vertex AI, name a Gemini or a Claude model, and not {model_id!r:.60}.")
        self.model_id = name
        self.log_name = f"vertex:{model_id}"
        self.longest_reply = options.get("max_tokens") or LONGEST_REPLY
        self._place = _Place(project, location, credentials, options.get("base_url"))
        self._client: _Claude | _Gemini
        if name.startswith("claude"):
            self._client = _Claude(name, self._place, cache, options)
        else:
            self._client = _Gemini(name, self._place, options)
        self._client.log_name = self.log_name
        is_listed_price = self._place.location == _GLOBAL or re.match(_ONE_PRICE_ANYWHERE, name)
        self._premium = 1.0 if is_listed_price else REGIONAL_PREMIUM

    def __repr__(self) -> str:
        return f"VertexModel({self.model_id!r})"

    async def stream(self, request: ModelRequest) -> AsyncGenerator[Any, None]:
        """Make one model call. If its token is refused before its time, it is made again with a new one."""
        for is_last_try in (False, True):
            try:
                async with aclosing(self._client.stream(request)) as items:
                    async for item in items:
                        yield self._at_the_locations_prices(item)
                return
            except ModelError as error:
                can_renew = re.search(_UNAUTHENTICATED, str(error)) and self._place.give_up_token()
                if is_last_try or not can_renew:
                    raise

    async def aclose(self) -> None:
        """Close idle connections. The next model call opens new ones."""
        await self._client.aclose()

    def _at_the_locations_prices(self, item: object) -> object:
        if not (isinstance(item, ModelResponse) and item.charges):
            return item
        charges = tuple(replace(charge, premium=self._premium) for charge in item.charges)
        return attrs.evolve(item, charges=charges)


class _Place:
    """A project and a location, and the way in. Default credentials go only to Google's own addresses."""

    def __init__(
        self, project: str | None, location: str | None, credentials: Any, base_url: str | None
    ) -> None:
        self.location = location or _first_set("GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION") or _GLOBAL
        if not (isinstance(self.location, str) and re.fullmatch("[a-z0-9-]+", self.location)):
            raise ConfigError(
                f"A Vertex AI location looks like 'us-east5' or 'global', not {self.location!r:.60}."
            )
        if not (credentials is None or hasattr(credentials, "refresh")):
            raise ConfigError(
                "credentials must be google-auth's. For a file, set GOOGLE_APPLICATION_CREDENTIALS."
            )
        self._project = project or _first_set("GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID")
        self._base_url = base_url
        self._has_own_credentials = credentials is not None
        self._sign_in = GoogleSignIn(credentials)
        self._last_token: str | None = None
        self._refused_token: str | None = None

    async def url_and_credentials(self, path: str, key: str | None) -> tuple[str, dict[str, str]]:
        """Give the URL of a path under the location, and the headers that say who is asking."""
        # Finding credentials can hang on the network or a helper program, and must then hold up no pool.
        return await in_own_thread(partial(self._sign, path, key), "elsai-google-credentials")

    def give_up_token(self) -> bool:
        """Have the next request use another token, and say whether there is one to be had."""
        self._refused_token = self._last_token
        return self._last_token is not None

    def _sign(self, path: str, key: str | None) -> tuple[str, dict[str, str]]:
        headers = self._headers(key)
        project = self._project or (self._sign_in.project() if key is None else None)
        if not project:
            raise ConfigError("There is no Google Cloud project. Set GOOGLE_CLOUD_PROJECT, or pass project.")
        base = self._base_url or _first_set("GOOGLE_VERTEX_BASE_URL") or _address_of(self.location)
        base = base.rstrip("/")
        version = "" if re.search(r"/v1(beta1)?$", base) else "/v1"
        place = f"{version}/projects/{quote(str(project), safe=':')}/locations/{self.location}"
        return join_url(base, place + path), headers

    def _headers(self, key: str | None) -> dict[str, str]:
        if key is not None:
            return {"authorization": f"Bearer {checked_key(key)}"} if key else {}
        if not (self._has_own_credentials or self._base_url is None or _is_googles(self._base_url)):
            raise ConfigError(
                "Default credentials go only to Google's addresses, or to GOOGLE_VERTEX_BASE_URL. With "
                "another base_url, pass credentials or api_key."
            )
        headers = self._sign_in.headers(refused=self._refused_token)
        self._last_token = headers.get("authorization")
        return headers


class _Claude(AnthropicModel):
    """The model's name is in the address, and the API's version in the body."""

    def __init__(self, name: str, place: _Place, cache: bool, options: HttpOptions) -> None:
        super().__init__(name, cache=cache, **options)
        self._params = {"anthropic_version": _CLAUDE_VERSION, **self._params, "model": None}
        self._place = place

    async def _url_and_credentials(self, body: bytes, key: str | None) -> tuple[str, dict[str, str]]:
        path = f"/publishers/anthropic/models/{quote(self.model_id, safe='@')}:streamRawPredict"
        return await self._place.url_and_credentials(path, key)


class _Gemini(OpenAIModel):
    """The model's name has its publisher before it."""

    def __init__(self, name: str, place: _Place, options: HttpOptions) -> None:
        super().__init__(f"google/{name}", provider="gemini", **options)
        self._place = place

    async def _url_and_credentials(self, body: bytes, key: str | None) -> tuple[str, dict[str, str]]:
        return await self._place.url_and_credentials("/endpoints/openapi/chat/completions", key)


def _first_set(*variables: str) -> str | None:
    return next(filter(None, (os.environ.get(name, "").strip() for name in variables)), None)


def _address_of(location: str) -> str:
    if location == _GLOBAL:
        return "https://aiplatform.googleapis.com"
    if location in _MULTI_REGIONS:
        return f"https://aiplatform.{location}.rep.googleapis.com"
    return f"https://{location}-aiplatform.googleapis.com"


def _is_googles(url: str) -> bool:
    parts = urlsplit(url)
    return parts.scheme == "https" and (parts.hostname or "").endswith(".googleapis.com")
