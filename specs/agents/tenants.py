"""The shops that support.yaml serves, each with its own database, plan, customers and staff."""

import os
import secrets
import sqlite3
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from elsai import ToolContext
from elsai.errors import ConfigError
from elsai.hooks import BeforeModelCallEvent, Configure, HookContext

TENANTS = {
    "acme": {"title": "Acme Kettles", "dollars": 200, "may_refund": True, "status": "shipped"},
    "globex": {"title": "Globex Toasters", "dollars": 20, "may_refund": False, "status": "being packed"},
}


class Shop:
    """One tenant's database."""

    def __init__(self, tenant: str) -> None:
        self.status = TENANTS[tenant]["status"]
        self._path = Path(".elsai", f"{tenant}.db")
        self._path.parent.mkdir(exist_ok=True)
        self.execute("CREATE TABLE IF NOT EXISTS refunds (key TEXT PRIMARY KEY, number INTEGER, amount REAL)")

    def execute(self, statement: str, *values: object) -> None:
        """Run a statement, and commit it."""
        with closing(sqlite3.connect(self._path)) as connection, connection:
            connection.execute(statement, values)


def tenant_of(labels: Mapping[str, str]) -> str:
    """Give the log's tenant, which must be a known one."""
    tenant = labels.get("tenant")
    if tenant not in TENANTS:
        raise ConfigError(f"Give the label tenant={' or tenant='.join(TENANTS)}.")
    return tenant


def monthly_dollars(labels: Mapping[str, str]) -> float:
    """Say what the tenant's plan may spend on the model."""
    return TENANTS[tenant_of(labels)]["dollars"]


def authenticate(request):
    """Say who is asking, from SHOP_KEYS="KEY=TENANT/ROLE/NAME ...". Put your own login here."""
    from elsai.server import Operator  # only a server needs that extra

    given = request.headers.get("authorization", "").removeprefix("Bearer ").encode()
    for key, person in (pair.rsplit("=", 1) for pair in os.environ["SHOP_KEYS"].split()):
        if secrets.compare_digest(key.encode(), given):
            tenant, role, name = person.split("/")
            if role == "staff":
                return Operator(name, labels={"tenant": tenant})
            return {"tenant": tenant, "caller": f"{name}@{tenant}"}  # which must be unique across tenants
    return None


def open_shop(context: HookContext) -> dict:
    """Build the live objects of one run. This is called again after a crash, wherever the run goes on."""
    return {"shop": Shop(tenant_of(context.labels))}


def introduce(context: HookContext) -> str:
    """Write the tenant's part of the system prompt."""
    return f"You help the customers of {TENANTS[tenant_of(context.labels)]['title']}."


def follow_the_plan(event: BeforeModelCallEvent, context: HookContext) -> Configure | None:
    """Hide refunds from a tenant whose plan has none."""
    if TENANTS[tenant_of(context.labels)]["may_refund"]:
        return None
    return Configure(hide_tools=["refund"], add_prompt="You cannot give refunds.")


def order_status(order: int, context: ToolContext) -> str:
    """Say where an order is."""
    return f"Order {order} is {context.invocation_state['shop'].status}."


def refund(order: int, amount: float, context: ToolContext) -> str:
    """Pay money back to a customer."""
    statement = "INSERT OR IGNORE INTO refunds VALUES (?, ?, ?)"
    context.invocation_state["shop"].execute(statement, context.idempotency_key, order, amount)
    return f"Refunded {amount:.2f} euros on order {order}."
