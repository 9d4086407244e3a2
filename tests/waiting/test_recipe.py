"""The recipe for paying invoices, a week at a time."""

import hmac
import json
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
from fastapi.testclient import TestClient

from elsai.hooks import ToolStartedEvent
from tests.support import ROOT, of_type
from tests.waiting.support import DAY, HOUR, assert_sound, status, stored_result, work


@pytest.fixture
def office(folder, monkeypatch, clock):
    monkeypatch.setenv("BANK_SECRET", "a dummy")
    recipe = SimpleNamespace(**runpy.run_path(str(ROOT / "specs" / "agents" / "payables.py")))
    Path("inbox").mkdir()
    Path("inbox/7.json").write_text('{"number": 7, "euros": 40}')

    def let_pass(duration):
        for _ in range(duration // (6 * HOUR)):
            clock.shift(6 * HOUR)
            work(recipe.payables, recipe.clerk)

    def notify(secret=b"a dummy", **notice):
        body = json.dumps({"id": "n-1", "invoice": 7, "euros": 40} | notice).encode()
        headers = {"X-Signature": hmac.new(secret, body, "sha256").hexdigest()}
        return TestClient(recipe.app).post("/bank", content=body, headers=headers).status_code

    work(recipe.payables, recipe.clerk)
    with recipe.payables:
        yield SimpleNamespace(invoice=recipe.payables.session("invoice-7"), let_pass=let_pass, notify=notify)


def approve(invoice):
    [asked] = stored_result(invoice).interrupts
    invoice.submit(answers={asked.id: True})
    return asked.tool_use["step"]


def test_an_invoice_is_escalated_and_paid_once_though_the_bank_was_down(office):
    invoice = office.invoice
    office.let_pass(4 * DAY)
    assert approve(invoice) == "director"
    office.let_pass(36 * HOUR)
    Path("bank").mkdir()
    office.let_pass(DAY)
    assert status(invoice) == "sleeping"

    assert [office.notify(b"a guess"), office.notify(euros="all"), office.notify(invoice=8)] == [
        401,
        422,
        422,
    ]
    assert [office.notify(), office.notify()] == [204, 204]
    office.let_pass(12 * HOUR)
    assert str(stored_result(invoice)) == "Paid 40 euros."
    tries = [each for each in of_type(invoice, ToolStartedEvent) if each.tool_use["name"] == "transfer"]
    assert len(tries) == 3
    assert [each.name for each in Path("bank").iterdir()] == [tries[0].idempotency_key]
    assert len(invoice.store.find(labels={"schedule": "nightly"}, status="end_turn")) == 7
    assert invoice.log[-1].invocation == 1
    assert_sound(invoice)


def test_an_invoice_fails_if_the_bank_says_nothing_for_a_week(office):
    Path("bank").mkdir()
    office.let_pass(DAY)
    assert approve(office.invoice) == "manager"
    office.let_pass(9 * DAY)
    assert stored_result(office.invoice).error.type == "ExpiredError"
