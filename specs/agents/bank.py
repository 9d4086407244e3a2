"""The tool of invoice.yaml. A table stands in for the bank, which is down while there is a file `outage`."""

import sqlite3
from contextlib import closing
from pathlib import Path

from elsai import ToolContext


def transfer(invoice: str, context: ToolContext) -> str:
    """Have the bank pay an invoice, and give the transfer's name. The bank confirms it days later."""
    if Path("outage").exists():
        raise ConnectionError("The bank is down.")
    with closing(sqlite3.connect("bank.db")) as bank, bank:
        bank.execute("CREATE TABLE IF NOT EXISTS transfers (key PRIMARY KEY, invoice)")
        # Every try has the same key, so the invoice is paid once.
        bank.execute("INSERT OR IGNORE INTO transfers VALUES (?, ?)", (context.idempotency_key, invoice))
    return f"transfer {invoice}"
