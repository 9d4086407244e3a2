"""A model that runs in this process, on llama.cpp."""

import os
import secrets
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from importlib.util import find_spec
from typing import Any, NamedTuple

import attrs

from elsai._concurrency.fork import ForkSafeLock
from elsai._concurrency.own_threads import in_own_thread
from elsai._concurrency.threads import in_io_thread
from elsai.core.data.frozen import validate_and_freeze
from elsai.core.data.model import GENERAL_CHOICES, ModelRequest, ModelResponse
from elsai.core.data.options import check_count
from elsai.errors import ConfigError, ModelError, missing_extra_error
from elsai.models._openai import OpenAIModel

_PACKAGES = ("xllamacpp", "gguf", "huggingface_hub")


class _LoadedModel(NamedTuple):
    """A llama.cpp server, its key, and the client that calls it. It stops when its last reference goes."""

    server: Any
    key: str
    client: OpenAIModel


class LocalModel:
    """A GGUF file, a Hugging Face repository, or by default a small demonstration model.

    `model_id` is a path, "owner/repo", or "owner/repo:PART" to pick a file by part of its name. The first
    call fetches and loads it, and serves it on 127.0.0.1 behind a random key.

    By default it picks the file Q4_K_M, and samples at temperature 0.
    """

    def __init__(
        self,
        model_id: str | os.PathLike[str] | None = None,
        *,
        context_size: int = 8192,
        max_tokens: int = 1024,
        params: Mapping[str, Any] | None = None,
        structured_output: bool = False,
    ) -> None:
        check_count("context_size", context_size)
        check_count("max_tokens", max_tokens)
        if not isinstance(model_id, str | os.PathLike | None):
            raise ConfigError(f"A local model is a path or a repository's name, not {model_id!r:.60}.")
        self.model_id = None if model_id is None else os.fspath(model_id)
        self.log_name = "local" if self.model_id is None else f"local:{os.path.basename(self.model_id)}"
        self._context_size = context_size
        self._max_tokens = self.longest_reply = max_tokens
        self._params = {"temperature": 0, **validate_and_freeze(params or {}, "params")}
        self._structured_output = structured_output
        self._lock = ForkSafeLock()
        self._loaded: _LoadedModel | None = None

    def __repr__(self) -> str:
        return f"LocalModel({self.model_id!r})"

    async def stream(self, request: ModelRequest) -> AsyncGenerator[Any, None]:
        """Make one model call, and yield its deltas and last its `ModelResponse`."""
        # This reference keeps the server alive through the call, even if the model is closed meanwhile.
        loaded = self._loaded
        if loaded is None:
            # A download can take minutes, and must hold up neither a pool nor the process's exit.
            loaded = await in_own_thread(self._start, "elsai-local-model")
        async with aclosing(loaded.client.stream(_for_llama_cpp(request))) as items:
            async for item in items:
                yield attrs.evolve(item, model_id=self.log_name) if isinstance(item, ModelResponse) else item

    async def aclose(self) -> None:
        """Unload the model, once nothing is using it. The next model call loads it again."""
        loaded = self._loaded
        if loaded is None:
            return
        self._loaded = None
        await loaded.client.aclose()
        # Stopping the server blocks, so its last reference is dropped off the event loop.
        last_reference = [loaded]
        del loaded
        await in_io_thread(last_reference.clear)

    def _start(self) -> _LoadedModel:
        """Give the loaded model, and load it first if no other thread has. This blocks."""
        if not all(find_spec(package) for package in _PACKAGES):
            raise missing_extra_error("local", "A local model")
        with self._lock:
            if self._loaded is None:
                self._loaded = self._load()
            return self._loaded

    def _load(self) -> _LoadedModel:
        """Fetch the model's file, and serve it on a free port of this machine."""
        import xllamacpp

        from elsai.models._local_files import fetch

        path = str(fetch(self.model_id))
        key = secrets.token_hex(16)
        options = xllamacpp.CommonParams()
        options.model.path = path
        options.hostnames = ["127.0.0.1"]
        options.port = 0
        options.api_keys = [key]
        options.offline = True
        options.ui = False
        options.use_jinja = True
        options.warmup = False
        options.n_ctx = self._context_size
        options.n_parallel = 1
        options.verbosity = -1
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
            structured_output=self._structured_output,
            timeout=3600,  # on a CPU, a long prompt or a queue is slow but not stalled
        )
        return _LoadedModel(server, key, client)


def _for_llama_cpp(request: ModelRequest) -> ModelRequest:
    """It takes no tool's name as a choice, and under a schema for the answer it could call no tool."""
    if request.tools and request.output_schema is not None:
        request = attrs.evolve(request, output_schema=None)
    if request.tool_choice is None or request.tool_choice in GENERAL_CHOICES:
        return request
    chosen = tuple(tool for tool in request.tools if tool.name == request.tool_choice)
    return attrs.evolve(request, tools=chosen, tool_choice="required")
