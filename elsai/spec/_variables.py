"""`${NAME}` in an agent file."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from elsai.errors import ConfigError

VARIABLE = r"\$\{(\w+)(?::-([^}]*))?\}"

_REFERENCE = re.compile(rf"\$\$\{{|{VARIABLE}|(?P<other>\$\{{[^}}$]*+\}}+)")
_OF_AN_EDITOR = re.compile(r"\$\{(\w+):([A-Za-z_][^}]*)\}")  # as in the MCP files of VS Code and Cursor
_NEVER_LITERAL = ("headers", "url", "base_url", "api_key", "secret")  # `args` and `env` may be for a shell
_NUMERIC_PARAM = re.compile(
    r"temperature|top_?[pk]|min_p|seed|.*penalty|(max|min|budget).*tokens", re.IGNORECASE
)
_EXPANDING_KEYS = ("model", "mcp", "store")
_OF_A_WEBHOOK = re.compile(r"subscribers\[\d+\]\.(url|secret)")
_WHERE_THEY_COUNT = (
    "Variables are filled in only in model, mcp and store, in a webhook's url and secret, and for numbers."
)
_WORDS = {int: "a whole number", float: "a number", bool: "true or false"}


class Variables:
    """Fills in one file's variables, and remembers their values so that errors can leave them out."""

    def __init__(self) -> None:
        self._secrets: dict[str, str] = {}  # each value taken from the environment, and how it was written

    @property
    def has_secrets(self) -> bool:
        """Whether anything has been taken from the environment."""
        return bool(self._secrets)

    def hide(self, message: str) -> str:
        """Put each variable back in place of its value."""
        for secret in sorted(self._secrets, key=len, reverse=True):
            message = message.replace(secret, self._secrets[secret])
        return message

    def read(self, name: str) -> str | None:
        """Give a variable of the environment, and keep its value out of errors from now on."""
        value = os.environ.get(name)
        if value:
            for secret in (value, *value.split(":", 1)):
                if len(secret) > 3:
                    self._secrets.setdefault(secret, f"${{{name}}}")
        return value

    def expand(self, value: Any, keys: tuple[object, ...] = ()) -> Any:
        """Fill in the variables in a value, at any depth. `keys` are those that it is under."""
        if isinstance(value, dict):
            return {key: self.expand(item, (*keys, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self.expand(item, keys) for item in value]
        if not isinstance(value, str):
            return value
        is_a_numeric_param = "params" in keys and _NUMERIC_PARAM.fullmatch(str(keys[-1]))
        if is_a_numeric_param and re.fullmatch(VARIABLE, value):
            return self.scalar(value, [int, float])
        return _REFERENCE.sub(lambda match: self._replacement(match, keys), value)

    def scalar(self, written: str, kinds: list[type]) -> Any:
        """Give the number or the truth value that a variable holds, as the first of `kinds` that fits."""
        text = self.expand(written).strip()
        for kind in kinds:
            with suppress(ValueError):
                return msgspec.convert(text, bool, strict=False) if kind is bool else kind(text)
        raise ConfigError(f"The variable in {written} must hold {_WORDS[kinds[-1]]}.")

    def _replacement(self, match: re.Match[str], keys: tuple[object, ...]) -> str:
        name, default, other = match.groups()
        if other is not None:
            _refuse_if_meant_as_a_variable(other, keys)
            return other
        if name is None:  # the escape "$${"
            return "${"
        value = self.read(name)
        if value is None and default is None:
            raise ConfigError(f"The variable {name} is not set. Set it, or write ${{{name}:-default}}.")
        return value or default or ""


def _refuse_if_meant_as_a_variable(written: str, keys: tuple[object, ...]) -> None:
    of_an_editor = _OF_AN_EDITOR.fullmatch(written)
    if of_an_editor or any(key in _NEVER_LITERAL for key in keys):
        name = of_an_editor[2] if of_an_editor and of_an_editor[1] == "env" else "NAME"
        raise ConfigError(
            f"{written:.80} is not a form that elsai fills in. Write ${{{name}}} for a variable of the "
            "environment, or $${ for the text itself."
        )


def unexpanded(value: Any, path: str = "") -> Iterator[str]:
    """Warn of each variable in a checked file that stands where none is filled in."""
    if _OF_A_WEBHOOK.fullmatch(path):
        return
    if isinstance(value, dict):
        for key, item in value.items():
            if key not in _EXPANDING_KEYS:
                yield from unexpanded(item, f"{path}.{key}" if path else str(key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from unexpanded(item, f"{path}[{index}]")
    elif isinstance(value, str):
        found = [match[0] for match in _REFERENCE.finditer(value)]
        meant = [each for each in found if re.fullmatch(VARIABLE, each) or _OF_AN_EDITOR.fullmatch(each)]
        for written in dict.fromkeys(meant):
            yield f"{path}: {written:.80} stays as it is. {_WHERE_THEY_COUNT}"
