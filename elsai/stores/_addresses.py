"""Telling a SQLite path from a PostgreSQL URL, and keeping the URL's password out of sight.

A mistyped URL must never be taken for a path: that would name a file after the password, and keep the
logs where no other machine finds them. No message here repeats what was given.
"""

import os
import re
from urllib.parse import unquote

from elsai.errors import ConfigError

_POSTGRES_SCHEME = re.compile(r"\s*postgres(ql)?://")
_ANY_SCHEME = re.compile(r"([\w+]{1,30})://")
_KEYWORD = r"(host|hostaddr|port|user|dbname|database|server|sslmode)\s*="
_NEAR_MISSES = (
    re.compile(r"://"),  # in quotes, or after "jdbc:" or "DATABASE_URL="
    re.compile(r"(?i)\bpostgres(ql)?(\+\w+)?:[/\\]"),  # pathlib has merged its two slashes
    re.compile(r"(?i)(^|[\s;?&\"'])(password|pwd)\s*="),
    re.compile(rf"(?i)^[\s\"']*{_KEYWORD}[^\s;]*[\s;]+{_KEYWORD}"),
    re.compile(r"^[\s\"']*(dbname|service)\s*=[^/]*$"),
    re.compile(r"(?i)^postgres(ql)?;?//"),  # the colon is missing
    re.compile(r"^[^/\\:]+:[^/\\]+@([\w.-]+(:\d+|/)|[\w-]+$|[\d.]+$)"),  # a login and a host, with no scheme
)

_HOST = r"(?:\[[^\]@/]*\]|[\w.%-]*)(?::\d*)?"
_HOSTS = rf"{_HOST}(?:,{_HOST})*"
_LOGIN_IN_QUERY = re.compile(rf"({_HOSTS})(\?(?:\w+=[^&@]*&)*(?:user|password|sslpassword)=.*)", re.DOTALL)
_PLAIN_URL = re.compile(
    rf"(?:(?P<user>[^:/@]*)(?::(?P<password>[^/@]*))?@)?(?P<place>{_HOSTS}(?:/[^?@]*)?)"
    r"(?:\?(?P<query>\w+=[^&]*(?:&\w+=[^&]*)*)?)?"
)
_MISPLACED_PASSWORD = re.compile(r"(?i)(password|pwd)\s*=")  # as after `&` or `;`, where `?` was due


def is_postgres_url(text: str) -> bool:
    """Whether the text is a PostgreSQL URL, with or without white space around it."""
    return _POSTGRES_SCHEME.match(text) is not None


def refuse_near_miss(text: str) -> None:
    """Raise `ConfigError` if what is to be used as a path looks like the address of a database server."""
    if not any(pattern.search(text) for pattern in _NEAR_MISSES) or os.path.isfile(text):
        return
    scheme = _ANY_SCHEME.match(text)
    if scheme and not is_postgres_url(text):
        raise ConfigError(f"There is no store for {scheme[1]}:// URLs. Give a path, or a postgresql:// URL.")
    raise ConfigError(
        "The store looks like a database server's address, so it is not taken for a SQLite path. For "
        "PostgreSQL, give text that starts with postgresql://, as in "
        "postgresql://USER:PASSWORD@HOST/DATABASE, with no quotes around it."
    )


def sqlite_path(path: object) -> str:
    """The absolute path of a SQLite store. Raises `ConfigError` for anything that is not a path."""
    if not isinstance(path, str | os.PathLike):
        raise ConfigError(f"A SQLite store needs a path, not {type(path).__name__}.")
    text = os.fsdecode(path)
    if "\0" in text:
        raise ConfigError("A SQLite store needs a path, and a path cannot hold a NUL character.")
    refuse_near_miss(text)
    return os.path.abspath(os.path.expanduser(text))


class PostgresUrl:
    """A URL as the driver should get it (`text`), and as people may see it (`shown`).

    When it is not plain where the password ends, `is_plain` is false, and no part of it is shown.
    """

    def __init__(self, given: object) -> None:
        if not (isinstance(given, str) and is_postgres_url(given)):
            raise ConfigError("A PostgreSQL store needs a URL that starts with postgresql://.")
        scheme, _, rest = given.strip().partition("://")
        rest = _spell_out_login(rest)
        self.text = f"{scheme}://{rest}"
        self.shown = f"{scheme}://***"
        self.secrets: list[str] = []

        parts = _PLAIN_URL.fullmatch(rest)
        if parts is not None and _MISPLACED_PASSWORD.search(f"{parts['user']} {parts['place']}"):
            parts = None
        self.is_plain = parts is not None
        if parts is not None:
            login = f"{parts['user']}@" if parts["user"] else ""
            self.shown = f"{scheme}://{login}{parts['place']}"
            passwords = [parts["password"] or "", *re.findall(r"password=([^&]*)", parts["query"] or "")]
            self.secrets = [*passwords, *map(unquote, passwords)]


def _spell_out_login(rest: str) -> str:
    """Mend what follows `://`, since the driver ends the login at the first `@` that precedes a slash."""
    if in_query := _LOGIN_IN_QUERY.fullmatch(rest):
        return f"{in_query[1]}/{in_query[2]}"
    authority, slash, path = rest.partition("/")
    if "?" in authority.partition("@")[2]:  # the later ones may belong to a query
        return rest
    login, at, hosts = authority.rpartition("@")
    return f"{login.replace('@', '%40')}{at}{hosts}{slash}{path}"
