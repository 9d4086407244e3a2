"""A pipeline for one invoice: extract its fields, ask a person about a large one, and book it once."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from elsai import Agent, Flow, ToolContext, tool


@dataclass
class Invoice:
    number: int
    total: float


extractor = Agent(name="extractor", system_prompt="Extract the invoice's fields.", output_type=Invoice)


def read(path: str) -> list[dict]:
    """Give a file as a prompt of one document."""
    file = Path(path)
    return [
        {"document": {"format": file.suffix[1:], "name": file.name, "source": {"bytes": file.read_bytes()}}}
    ]


@tool(on_crash="rerun")  # which is safe, since the table takes each key once
def book(invoice: Invoice, context: ToolContext) -> None:
    """Write an invoice into the books. Another with a number that is there already fails."""
    with closing(sqlite3.connect("books.db")) as books, books:
        books.execute("CREATE TABLE IF NOT EXISTS invoices (key PRIMARY KEY, number UNIQUE, total)")
        row = (context.idempotency_key, invoice.number, invoice.total)
        books.execute("INSERT INTO invoices VALUES (?, ?, ?) ON CONFLICT (key) DO NOTHING", row)


async def process(flow: Flow, path: str) -> str:
    invoice = await flow.step("extract", extractor, await flow.step("read", read, path))
    if invoice.total > 1000 and not await flow.ask("approve", f"Book {invoice.total:.2f} from {path}?"):
        return "Refused."
    await flow.step("book", book, invoice)
    return "Booked."
