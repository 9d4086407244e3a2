"""`useChat` and AG-UI's client, in a React page in Chromium. `tools/chat-walk` takes longer walks."""

import pytest

from tests.server.walk import Person, Shop, bundle, walk
from tests.viewer.conftest import browser  # noqa: F401

pytestmark = [pytest.mark.parametrize("protocol", ["ai-sdk", "ag-ui"]), pytest.mark.xdist_group("chat page")]


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    return bundle(tmp_path_factory.mktemp("page"))


@pytest.fixture
def shop(script, tmp_path):
    with Shop(script, tmp_path) as shop:
        yield shop


@pytest.fixture
def page(browser, shop):  # noqa: F811
    errors = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert not errors


def test_a_person_edits_regenerates_retries_and_types_past_a_question(page, shop, protocol):
    do = Person(page, shop, protocol, "s").do
    refunded = ["refund 1", "refund 1 closed", "Done with 1."]
    assert do("send", "refund 1") == ["refund 1", "refund 1"]
    assert do("approve") == refunded
    do("restart")
    do("reload")
    assert do("regenerate", 0) == refunded
    assert shop.paid == {1: 1}

    do("outage")
    assert do("attach", "say 2", 1) == [*refunded, "say 2"]
    assert do("retry") == [*refunded, "say 2", "Said 2."]
    do("edit", 0, "refund 3")
    assert do("send", "say 4") == ["refund 3", "refund 3 closed", "Done with 3.", "say 4", "Said 4."]
    assert (shop.model.prompts, shop.paid) == (["refund 3", "say 4"], {1: 1})

    do("edit", 0, "escalate 5")
    assert do("send", "say 6") == ["escalate 5", "say 6", "Queued."]
    assert do("go_on") == ["escalate 5", "Done with 5.", "say 6", "Said 6."]


def test_after_any_presses_the_page_shows_the_log_and_the_next_message_is_answered(page, shop, protocol):
    assert len(walk(page, shop, protocol, seed=5, steps=30)) > 5
