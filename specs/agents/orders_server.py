"""The MCP server of orders.yaml."""

from mcp.server import MCPServer

server = MCPServer("orders", log_level="WARNING")
ORDERS = {7: "shipped", 8: "being packed"}


@server.tool()
def order_status(order: int) -> str:
    """Look up where an order is."""
    return ORDERS.get(order, "There is no such order.")


@server.tool()
def cancel_order(order: int) -> str:
    """Cancel an order that has not shipped."""
    if ORDERS.get(order) == "being packed":
        ORDERS[order] = "cancelled"
    return order_status(order)


if __name__ == "__main__":
    server.run()
