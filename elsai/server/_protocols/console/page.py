"""The console's page, scripts and styles. They hold no data, and so need no login."""

from functools import cache
from hashlib import sha256
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import PurePosixPath

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from elsai.server._conversations.refusals import Refusal
from elsai.server._http.responses import HEADERS, refusal_response

_FOLDERS = ("shared", "console", "log")  # in the order in which their styles apply
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data: blob:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'self'"
)
_PAGE_HEADERS = {**HEADERS, "Content-Security-Policy": _POLICY, "Referrer-Policy": "no-referrer"}
_LASTING_HEADERS = {**HEADERS, "Cache-Control": "max-age=31536000, immutable"}


def page_response() -> Response:
    """Give the page. It names every file, so that the browser fetches them all at once."""
    folder = f"console/static/{_version()}"
    links = []
    for name in _static_files():
        relation = "stylesheet" if name.endswith(".css") else "modulepreload"
        links.append(f'<link rel="{relation}" href="{folder}/{name}">')
    links.append(f'<script type="module" src="{folder}/console/main.js"></script>')
    template = files("elsai.viewer").joinpath("console/index.html").read_text("utf-8")
    return HTMLResponse(template.replace("<!-- links -->", "\n".join(links)), headers=_PAGE_HEADERS)


def file_response(request: Request) -> Response:
    """Give a script or a style sheet. Its name never reaches the disk.

    A browser keeps it for good, unless it has asked for another version, as it may during an upgrade.
    """
    version, _, name = request.path_params["file"].partition("/")
    content = _static_files().get(name)
    if content is None:
        return refusal_response(Refusal(404, "The console has no such file."))
    headers = _LASTING_HEADERS if version == _version() else HEADERS
    return Response(content, headers=headers, media_type=_MEDIA_TYPES[PurePosixPath(name).suffix])


@cache
def _version() -> str:
    return sha256(repr(_static_files()).encode()).hexdigest()[:16]


@cache
def _static_files() -> dict[str, bytes]:
    found: dict[str, bytes] = {}
    for folder in files("elsai.viewer").iterdir():
        if folder.name in _FOLDERS:
            found |= _files_in(folder, folder.name)
    return dict(sorted(found.items(), key=lambda item: (_FOLDERS.index(item[0].partition("/")[0]), item[0])))


def _files_in(folder: Traversable, path: str) -> dict[str, bytes]:
    found: dict[str, bytes] = {}
    for entry in folder.iterdir():
        if entry.is_dir():
            found |= _files_in(entry, f"{path}/{entry.name}")
        elif PurePosixPath(entry.name).suffix in _MEDIA_TYPES:
            found[f"{path}/{entry.name}"] = entry.read_bytes()
    return found
