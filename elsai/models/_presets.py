"""Where each service is, and which key opens it. A key from the environment goes to no other address."""

import os
from urllib.parse import urlsplit

from attrs import frozen

from elsai.errors import ConfigError


@frozen
class Preset:
    address: str | None
    key_variable: str | None
    address_variable: str | None = None
    path: str = ""  # what the vendor's convention leaves out of a base URL
    cap_field: str = "max_tokens"
    call_id: str = r"[\w-]{1,40}"

    def base_url(self, given: str | None) -> str:
        url = given or self._own_address()
        if not url:
            raise ConfigError(f"Set {self.address_variable}, or pass base_url.")
        parts = urlsplit(url)
        path = parts.path.rstrip("/")
        if not path.endswith(self.path) and (given is None or not path):
            path += self.path
        return parts._replace(path=path).geturl()

    def key(self, given: str | None, base_url: str | None) -> str | None:
        if given is None and self.key_variable is not None:
            origins = self._own_origins()  # Azure has none until its variable is set
            own = base_url is None or not origins or _origin(base_url) in origins
            given = os.environ.get(self.key_variable) if own else None
            if not given and (
                self.address is None or _origin(self.base_url(base_url)) == _origin(self.address)
            ):
                raise ConfigError(f"There is no API key. Set {self.key_variable}, or pass api_key.")
        return checked_key(given or "") or None

    def _own_address(self) -> str | None:
        url = os.environ.get(self.address_variable or "", "").strip()
        if url and "://" not in url:  # OLLAMA_HOST is often a bare host
            port = urlsplit(self.address or "").port
            url = f"http://{url}" + ("" if ":" in url else f":{port}") if port else f"https://{url}"
        return url or self.address

    def _own_origins(self) -> set[tuple[str, str]]:
        return {_origin(url) for url in (self.address, self._own_address()) if url}


def checked_key(given: str) -> str:
    if not (given.isascii() and given.strip().isprintable()):
        raise ConfigError("The API key has a line break or a character outside ASCII.")
    return given.strip()


def _origin(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return parts.scheme, parts.netloc.lower()


_NEW_CAP = "max_completion_tokens"

ANTHROPIC = Preset("https://api.anthropic.com", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL")
CHAT_PRESETS = {
    "openai": Preset("https://api.openai.com/v1", "OPENAI_API_KEY", "OPENAI_BASE_URL", cap_field=_NEW_CAP),
    "azure": Preset(None, "AZURE_OPENAI_API_KEY", "AZURE_OPENAI_ENDPOINT", "/openai/v1", _NEW_CAP),
    "ollama": Preset("http://127.0.0.1:11434", None, "OLLAMA_HOST", "/v1"),
    "openrouter": Preset("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    "groq": Preset("https://api.groq.com", "GROQ_API_KEY", "GROQ_BASE_URL", "/openai/v1", _NEW_CAP),
    "deepseek": Preset("https://api.deepseek.com", "DEEPSEEK_API_KEY"),
    "mistral": Preset("https://api.mistral.ai/v1", "MISTRAL_API_KEY", call_id="[a-zA-Z0-9]{9}"),
    "gemini": Preset("https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY"),
}
