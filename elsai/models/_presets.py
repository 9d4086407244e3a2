"""Where each service is, and which key opens it. A key from the environment goes to no other address."""

import os
from collections.abc import Callable, Mapping
from enum import Enum, auto
from urllib.parse import urlsplit

from msgspec import Struct

from elsai.errors import ConfigError

_OLLAMA_PORT = 11434
_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}  # Windows cannot connect to "every interface"


class PdfForm(Enum):
    """The kind of part in which a Chat Completions service takes a PDF."""

    NONE = auto()
    FILE = auto()
    IMAGE_URL = auto()
    DOCUMENT_URL = auto()


def _with_https(address: str) -> str:
    return address if "://" in address else f"https://{address}"


def _ollama_address(host: str) -> str:
    """Read OLLAMA_HOST as Ollama's own client does. The server reads it too, as the address to listen on."""
    host = host.strip("\"' ")
    if host == "ollama.com":
        return "https://ollama.com"
    if host.count(":") > 1 and set(host).isdisjoint("[/"):  # a bare IPv6 address
        host = f"[{host}]"
    has_scheme = "://" in host
    try:
        parts = urlsplit(host if has_scheme else f"http://{host}")
        port = parts.port or (None if has_scheme else _OLLAMA_PORT)
    except ValueError as error:
        raise ConfigError(f"OLLAMA_HOST is not an address: {error}.") from None
    name = parts.hostname or "0.0.0.0"
    name = _LOOPBACK_FOR.get(name, f"[{name}]" if ":" in name else name)
    user, at, _ = parts.netloc.rpartition("@")
    return parts._replace(netloc=f"{user}{at}{name}" + (f":{port}" if port else "")).geturl()


class Preset(Struct, frozen=True):
    """One service's address, the environment variables that its vendor uses, and its dialect."""

    address: str | None
    key_variable: str | None
    address_variable: str | None = None
    path: str = ""  # what the vendor's convention leaves out of a base URL
    max_tokens_field: str = "max_tokens"
    call_id_pattern: str = r"[\w-]{1,40}"
    pdf_form: PdfForm = PdfForm.NONE
    constrains_beside_tools: bool = False  # elsewhere, a schema for the answer is refused, or stops all calls
    key_header: str | None = None  # where the key goes, if it is not a bearer token
    token_variable: str | None = None  # a bearer token, for when there is no key
    header_variables: Mapping[str, str] = {}
    complete_address: Callable[[str], str] = _with_https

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

    def constrains_beside_tools_at(self, base_url: str | None) -> bool:
        """Whether a request with tools may have a schema. Another server may only speak the vendor's API."""
        is_the_vendor = self.address is None or _origin(self.base_url(base_url)) == _origin(self.address)
        return self.constrains_beside_tools and is_the_vendor

    def credentials(self, given_key: str | None, base_url: str | None) -> dict[str, str]:
        """Give the headers that say who is asking. The environment's go only to this service."""
        headers = {name: self._read(variable, base_url) for name, variable in self.header_variables.items()}
        key = self.key(given_key, base_url)
        if key is not None and self.key_header is not None:
            headers[self.key_header] = key
        elif key is not None:
            headers["authorization"] = f"Bearer {key}"
        elif given_key is None and (token := self._read(self.token_variable, base_url)):
            headers["authorization"] = f"Bearer {token}"
        return {name: value for name, value in headers.items() if value}

    def key(self, given: str | None, base_url: str | None) -> str | None:
        """Give the key to send: the given one, or the environment's if the request goes to this service.

        Only the vendor's own address insists on a key or a token. Any other server may well need none.
        """
        if given is not None:
            return checked_key(given) or None
        key = self._read(self.key_variable, base_url)
        if not (key or self._read(self.token_variable, base_url)) and self._insists_on_a_key(base_url):
            raise ConfigError(f"There is no API key. Set {self.key_variable}, or pass api_key.")
        return key or None

    def _read(self, variable: str | None, base_url: str | None) -> str:
        """Give a variable's value if it may go to this address, and else nothing."""
        value = os.environ.get(variable, "") if variable else ""
        return checked_key(value) if value and self._is_own_address(base_url) else ""

    def _is_own_address(self, base_url: str | None) -> bool:
        """Whether a base URL is the vendor's, or the one that the environment sets for this service."""
        origins = {_origin(url) for url in (self.address, self._configured_address()) if url}
        if base_url is None or not origins:  # Azure has none until its variable is set
            return True
        return _origin(base_url) in origins

    def _insists_on_a_key(self, base_url: str | None) -> bool:
        if self.key_variable is None:
            return False
        return self.address is None or _origin(self.base_url(base_url)) == _origin(self.address)

    def _configured_address(self) -> str | None:
        """Give the address in the environment, or else the vendor's."""
        url = os.environ.get(self.address_variable or "", "").strip()
        return self.complete_address(url) if url else self.address


def checked_key(given: str) -> str:
    """Give a key without the space around it, or raise `ConfigError` if no header could carry it."""
    if not (given.isascii() and given.strip().isprintable()):
        raise ConfigError("The API key has a line break or a character outside ASCII.")
    return given.strip()


def _origin(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return parts.scheme, parts.netloc.lower()


ANTHROPIC = Preset(
    "https://api.anthropic.com",
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_BASE_URL",
    key_header="x-api-key",
    token_variable="ANTHROPIC_AUTH_TOKEN",
)
CHAT_PRESETS = {
    "openai": Preset(
        "https://api.openai.com/v1",
        "OPENAI_API_KEY",
        "OPENAI_BASE_URL",
        pdf_form=PdfForm.FILE,
        constrains_beside_tools=True,
        header_variables={"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"},
        max_tokens_field="max_completion_tokens",
    ),
    "azure": Preset(
        None,
        "AZURE_OPENAI_API_KEY",
        "AZURE_OPENAI_ENDPOINT",
        token_variable="AZURE_OPENAI_AD_TOKEN",
        constrains_beside_tools=True,
        path="/openai/v1",
        max_tokens_field="max_completion_tokens",
    ),
    "ollama": Preset(
        "http://127.0.0.1:11434",
        None,
        "OLLAMA_HOST",
        path="/v1",
        complete_address=_ollama_address,
        token_variable="OLLAMA_API_KEY",
    ),
    "openrouter": Preset("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", pdf_form=PdfForm.FILE),
    "groq": Preset(
        "https://api.groq.com",
        "GROQ_API_KEY",
        "GROQ_BASE_URL",
        path="/openai/v1",
        max_tokens_field="max_completion_tokens",
    ),
    "deepseek": Preset("https://api.deepseek.com", "DEEPSEEK_API_KEY"),
    "mistral": Preset(
        "https://api.mistral.ai/v1",
        "MISTRAL_API_KEY",
        call_id_pattern="[a-zA-Z0-9]{9}",
        pdf_form=PdfForm.DOCUMENT_URL,
    ),
    "gemini": Preset(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI_API_KEY",
        pdf_form=PdfForm.IMAGE_URL,
    ),
}
RESPONSES_PROVIDERS = {"openai-responses": "openai", "azure-responses": "azure"}
