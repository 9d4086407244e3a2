"""Where each service is, and which key opens it. A key from the environment goes to no other address."""

import os
from urllib.parse import urlsplit

from attrs import frozen

from elsai.errors import ConfigError


@frozen
class Preset:
    """One service's address, the environment variables that its vendor uses, and its dialect."""

    address: str | None
    key_variable: str | None
    address_variable: str | None = None
    path: str = ""  # what the vendor's convention leaves out of a base URL
    max_tokens_field: str = "max_tokens"
    call_id_pattern: str = r"[\w-]{1,40}"

    def base_url(self, given: str | None) -> str:
        """Give the URL that endpoints are under: the given one, the environment's, or the vendor's.

        A given URL that has a path is taken as complete.
        """
        url = given or self._configured_address()
        if not url:
            raise ConfigError(f"Set {self.address_variable}, or pass base_url.")
        parts = urlsplit(url)
        path = parts.path.rstrip("/")
        has_given_path = given is not None and path != ""
        if not has_given_path and not path.endswith(self.path):
            path += self.path
        return parts._replace(path=path).geturl()

    def key(self, given: str | None, base_url: str | None) -> str | None:
        """Give the key to send: the given one, or the environment's if the request goes to this service.

        Only the vendor's own address insists on a key. Any other server may well need none.
        """
        key = given
        if key is None and self.key_variable is not None:
            if self._is_own_address(base_url):
                key = os.environ.get(self.key_variable)
            if not key and self._needs_key(base_url):
                raise ConfigError(f"There is no API key. Set {self.key_variable}, or pass api_key.")
        return checked_key(key or "") or None

    def _is_own_address(self, base_url: str | None) -> bool:
        """Whether a base URL is the vendor's, or the one that the environment sets for this service."""
        origins = {_origin(url) for url in (self.address, self._configured_address()) if url}
        if base_url is None or not origins:  # Azure has none until its variable is set
            return True
        return _origin(base_url) in origins

    def _needs_key(self, base_url: str | None) -> bool:
        return self.address is None or _origin(self.base_url(base_url)) == _origin(self.address)

    def _configured_address(self) -> str | None:
        """Give the address in the environment, or else the vendor's."""
        url = os.environ.get(self.address_variable or "", "").strip()
        if not url:
            return self.address
        if "://" in url:
            return url
        # OLLAMA_HOST is often a bare host.
        default_port = urlsplit(self.address or "").port
        if not default_port:
            return f"https://{url}"
        return f"http://{url}" if ":" in url else f"http://{url}:{default_port}"


def checked_key(given: str) -> str:
    """Give a key without the space around it, or raise `ConfigError` if no header could carry it."""
    if not (given.isascii() and given.strip().isprintable()):
        raise ConfigError("The API key has a line break or a character outside ASCII.")
    return given.strip()


def _origin(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return parts.scheme, parts.netloc.lower()


ANTHROPIC = Preset("https://api.anthropic.com", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL")
CHAT_PRESETS = {
    "openai": Preset(
        "https://api.openai.com/v1",
        "OPENAI_API_KEY",
        "OPENAI_BASE_URL",
        max_tokens_field="max_completion_tokens",
    ),
    "azure": Preset(
        None,
        "AZURE_OPENAI_API_KEY",
        "AZURE_OPENAI_ENDPOINT",
        path="/openai/v1",
        max_tokens_field="max_completion_tokens",
    ),
    "ollama": Preset("http://127.0.0.1:11434", None, "OLLAMA_HOST", path="/v1"),
    "openrouter": Preset("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    "groq": Preset(
        "https://api.groq.com",
        "GROQ_API_KEY",
        "GROQ_BASE_URL",
        path="/openai/v1",
        max_tokens_field="max_completion_tokens",
    ),
    "deepseek": Preset("https://api.deepseek.com", "DEEPSEEK_API_KEY"),
    "mistral": Preset("https://api.mistral.ai/v1", "MISTRAL_API_KEY", call_id_pattern="[a-zA-Z0-9]{9}"),
    "gemini": Preset("https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY"),
}
