"""A pipeline for one invoice: extract its fields, ask a person about a large one, and book it once."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from elsai import Agent, Flow, tool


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


@tool(on_crash="rerun")  # which is safe, since the table takes each number once
def book(invoice: Invoice) -> None:
    """Write an invoice into the books."""
    with closing(sqlite3.connect("books.db")) as books, books:
        books.execute("CREATE TABLE IF NOT EXISTS invoices (number PRIMARY KEY, total)")
        books.execute("INSERT OR IGNORE INTO invoices VALUES (?, ?)", (invoice.number, invoice.total))


async def process(flow: Flow, path: str) -> str:
    invoice = await flow.step("extract", extractor, await flow.step("read", read, path))
    if invoice.total > 1000 and not await flow.ask("approve", f"Book {invoice.total:.2f} from {path}?"):
        return "Refused."
    await flow.step("book", book, invoice)
    return "Booked."
