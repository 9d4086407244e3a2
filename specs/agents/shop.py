"""The tool and the guard of refunds.yaml."""

import sqlite3
from contextlib import closing

from elsai import ToolContext
from elsai.hooks import BeforeToolCallEvent, Deny


def refund(order: int, amount: float, context: ToolContext) -> str:
    """Pay money back to a customer.

    Args:
        order: The order's number.
        amount: How much, in euros.
    """
    with closing(sqlite3.connect("refunds.db")) as books, books:
        books.execute("CREATE TABLE IF NOT EXISTS refunds (key PRIMARY KEY, order_number, amount)")
        # The key is the same when the call is run again after a crash, so it is paid once.
        books.execute(
            "INSERT OR IGNORE INTO refunds VALUES (?, ?, ?)", (context.idempotency_key, order, amount)
        )
    return f"Refunded {amount:.2f} euros on order {order}."


def guard(event: BeforeToolCallEvent) -> Deny | None:
    amount = event.tool_use["input"].get("amount", 0)
    return None if 0 <= amount <= 500 else Deny("A refund is at most 500 euros.")
