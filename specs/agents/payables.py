"""Pays invoices. Each night those in a folder are taken in, and each then has a run that lives for days.

It waits three days for a manager, then for a director, a day to cool off, and a week for the bank's webhook.
If the bank is down, the transfer is tried again under one key. Invoices are files such as inbox/7.json, with
{"number": 7, "euros": 40}. The bank is the folder `bank`, and is down until you make that. It needs FastAPI.

Run it with `BANK_SECRET=... uvicorn --app-dir specs/agents payables:app`.
"""

import hmac
import json
import os
from contextlib import asynccontextmanager
from datetime import timedelta
from pathlib import Path

from fastapi import FastAPI, Header, HTTPException, Request
from pydantic import BaseModel

from elsai import Agent, Flow, Schedule, ToolContext, Worker, tool
from elsai.errors import ConfigError, ExpiredError
from elsai.tools import ToolRetryStrategy

STORE = os.environ.get("ELSAI_STORE", "payables.db")
BANK_SECRET = os.environ["BANK_SECRET"].encode()


class Invoice(BaseModel):
    """What a file in the folder `inbox` holds."""

    number: int
    euros: int


class Payment(BaseModel):
    """What the bank reports once the money has arrived."""

    euros: int


@tool(retry_strategy=ToolRetryStrategy(initial_delay=60, max_delay=3600, on=OSError))
def transfer(invoice: Invoice, context: ToolContext) -> None:
    """Order a transfer. This bank is a folder, and like a real one it takes each key once."""
    Path("bank", context.idempotency_key).write_text(invoice.model_dump_json())


async def pay_invoice(flow: Flow, invoice: Invoice) -> str:
    """Have an invoice approved, pay it, and hear from the bank."""
    question = f"Pay {invoice.euros} euros for invoice {invoice.number}?"
    try:
        is_approved = await flow.ask("manager", question, timeout=timedelta(days=3))
    except ExpiredError:
        is_approved = await flow.ask("director", f"The manager has not answered. {question}")
    if not is_approved:
        return "Refused."
    await flow.sleep("cool-off", timedelta(hours=24))
    await flow.step("transfer", transfer, invoice)
    payment = await flow.wait("paid", output_type=Payment, timeout=timedelta(days=7))
    return f"Paid {payment.euros} euros."


@tool(on_crash="rerun")
def take_in(file: str) -> None:
    """Give an invoice a run of its own. Its key makes that happen once, on however many nights."""
    invoice = Invoice.model_validate_json(Path(file).read_bytes())
    session = payables.session(f"invoice-{invoice.number}")
    session.submit(invoice.model_dump_json(), idempotency_key="invoice")


def list_inbox() -> list[str]:
    """Name the files that have come in."""
    return sorted(map(str, Path("inbox").glob("*.json")))


async def empty_inbox(flow: Flow, text: str) -> None:
    """Take in every invoice."""
    await flow.map("take-in", take_in, await flow.step("list", list_inbox))


payables = Agent(workflow=pay_invoice, name="payables", store=STORE)
nightly = Schedule("nightly", "0 2 * * *", prompt="Go.", timezone="Europe/Berlin", missed="last")
clerk = Agent(workflow=empty_inbox, name="clerk", store=payables.store, schedules=[nightly])


@asynccontextmanager
async def working(app: FastAPI):
    """Have a worker run beside the routes."""
    async with Worker([payables, clerk]):
        yield


app = FastAPI(lifespan=working)


@app.post("/bank", status_code=204)
async def hear_from_the_bank(request: Request, x_signature: str = Header()) -> None:
    """Take the bank's webhook. It may come twice, or before the run waits for it."""
    body = await request.body()
    signature = hmac.new(BANK_SECRET, body, "sha256").hexdigest()
    if not hmac.compare_digest(signature.encode(), x_signature.encode()):
        raise HTTPException(401)
    notice = json.loads(body)
    session = payables.session(f"invoice-{notice['invoice']}")
    try:
        await session.signal_async("paid", {"euros": notice["euros"]}, idempotency_key=notice["id"])
    except ConfigError as error:  # no run is under way for it, or the value does not fit
        raise HTTPException(422, str(error)) from None
