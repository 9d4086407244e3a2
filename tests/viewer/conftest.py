"""A real browser, in which any script error, or request for another host, fails the test."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from tests.server.desk import make_app, mounted
from tests.server.serving import client_of, in_a_thread
from tests.support import unavailable

OFFLINE = ("file:", "data:")
OWN = (*OFFLINE, "blob:", "http://127.0.0.1:")


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if program is None:
        unavailable("There is no Chromium. Install it to test the viewer.")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as browser:
        yield browser


@contextmanager
def watched_page(browser, **options):
    complaints = []

    def on_message(message):
        if (
            message.type != "verbose" and "Failed to load resource" not in message.text
        ):  # the console shows that
            complaints.append(message.text)

    with browser.new_context(viewport={"width": 1366, "height": 768}, **options) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("console", on_message)
        page.on("request", lambda request: request.url.startswith(OWN) or complaints.append(request.url))
        yield page
    assert not complaints


@pytest.fixture
def page(browser):
    with watched_page(browser) as page:
        yield page


@pytest.fixture
def other_page(browser):
    """A second operator's browser."""
    with watched_page(browser) as page:
        yield page


@pytest.fixture
def client(folder):
    """A client of the desk's agents, which are served under a prefix."""
    with in_a_thread(mounted(make_app("log.db"))) as url, client_of(f"{url}/api") as client:
        yield client
        Path("go").touch()


@pytest.fixture
def visit(page, tmp_path):
    """Opens a page offline. Unlike the console, it may log nothing and ask no server for anything."""
    page.context.set_offline(True)
    complaints = []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("request", lambda request: request.url.startswith(OFFLINE) or complaints.append(request.url))

    def visit(html, place=""):
        (tmp_path / "page.html").write_text(html, "utf-8")
        page.goto("about:blank")
        page.goto((tmp_path / "page.html").as_uri() + place)
        return page

    yield visit
    assert not complaints
