"""The manual's way to run tools in a browser, in Chromium."""

from tests.server.serving import in_a_thread
from tests.server.test_client_tools import make_app
from tests.server.walk import bundle
from tests.viewer.conftest import browser  # noqa: F401

PAGE = '<div></div><script type="module" src="/page.js"></script>'


def test_neither_a_reload_nor_a_second_tab_runs_a_call_again(browser, tmp_path):  # noqa: F811
    script = bundle(tmp_path, "tools-page.jsx")
    ran = []
    with in_a_thread(make_app()) as url, browser.new_context() as context:
        context.expose_function("ran", lambda name: ran.append(name))
        context.route(f"{url}/page", lambda route: route.fulfill(body=PAGE, content_type="text/html"))
        context.route(
            f"{url}/page.js", lambda route: route.fulfill(body=script, content_type="text/javascript")
        )
        first, second = context.new_page(), context.new_page()
        first.goto(f"{url}/page")
        first.click("button")
        first.get_by_text("Oslo").wait_for()  # which the SDK sends only once "paint" has a result too
        second.goto(f"{url}/page")
        second.get_by_text("Oslo").wait_for()
        first.reload()
        for tab in (first, second):
            tab.get_by_text("Done.").wait_for()
            shown = tab.inner_text("main")
            assert "Oslo" in shown and "outcome is unknown" in shown
    assert sorted(ran) == ["locate", "paint"]
