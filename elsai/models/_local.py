"""A model that runs in this process, on llama.cpp."""

import asyncio
import os
import secrets
import threading
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from importlib.util import find_spec
from typing import Any

import attrs

from elsai._threads import in_new_thread
from elsai.core.frozen import validate_and_freeze
from elsai.core.model import ModelRequest, ModelResponse
from elsai.core.options import check_count
from elsai.errors import ConfigError, ModelError, missing_extra_error
from elsai.models._openai import OpenAIModel


class LocalModel:
    """A GGUF file, a Hugging Face repository, or by default a small demonstration model.

    `model_id` is a path, "owner/repo", or "owner/repo:PART" to pick a file by part of its name. The first
    call fetches and loads it, and serves it on 127.0.0.1 behind a random key.
    """

    def __init__(
        self,
        model_id: str | os.PathLike[str] | None = None,
        *,
        context_size: int = 8192,
        max_tokens: int = 1024,
        params: Mapping[str, Any] | None = None,
    ) -> None:
        check_count("context_size", context_size)
        check_count("max_tokens", max_tokens)
        if not isinstance(model_id, str | os.PathLike | None):
            raise ConfigError(f"A local model is a path or a repository's name, not {model_id!r:.60}.")
        self.model_id = None if model_id is None else os.fspath(model_id)
        self._name = "local" if self.model_id is None else f"local:{os.path.basename(self.model_id)}"
        self._context_size, self._max_tokens = context_size, max_tokens
        self._params = {"temperature": 0, **validate_and_freeze(params or {}, "params")}
        self._lock = threading.Lock()
        self._running: tuple[Any, str, OpenAIModel] | None = None

    def __repr__(self) -> str:
        return f"LocalModel({self.model_id!r})"

    async def stream(self, request: ModelRequest) -> AsyncGenerator[Any, None]:
        _server, _, client = self._running or await in_new_thread(self._start, "elsai-local-model")
        async with aclosing(client.stream(request)) as items:
            async for item in items:
                yield attrs.evolve(item, model_id=self._name) if isinstance(item, ModelResponse) else item

    async def aclose(self) -> None:
        """Unload the model, once the calls that are using it end. The next call loads it again."""
        running, self._running = self._running, None
        if running is not None:
            await running[2].aclose()
            last = [running]
            del running
            await asyncio.to_thread(last.clear)

    def _start(self) -> tuple[Any, str, OpenAIModel]:
        if not all(map(find_spec, ("xllamacpp", "gguf", "huggingface_hub"))):
            raise missing_extra_error("local", "A local model")
        import xllamacpp

        from elsai.models._local_files import fetch

        with self._lock:
            if self._running is None:
                key, options = secrets.token_hex(16), xllamacpp.CommonParams()
                options.model.path = path = str(fetch(self.model_id))
                options.hostnames, options.port, options.api_keys = ["127.0.0.1"], 0, [key]
                options.offline, options.ui, options.use_jinja, options.warmup = True, False, True, False
                options.n_ctx, options.n_parallel, options.verbosity = self._context_size, 1, -1
                try:
                    server = xllamacpp.Server(options)
                except RuntimeError as error:
                    raise ModelError(f"llama.cpp could not load {path}: {error}") from None
                client = OpenAIModel(
                    "local",
                    base_url=f"{server.listening_address}/v1",
                    api_key=key,
                    max_tokens=self._max_tokens,
                    params=self._params,
                    timeout=3600,  # on a CPU, a long prompt or a queue is slow but not stalled
                )
                self._running = server, key, client
            return self._running
