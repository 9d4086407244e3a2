"""The help desk's tool, and a made-up week of chats with their ratings."""

from elsai import load_agent


def delivery_date(order: int) -> str:
    """Give the day on which an order arrives."""
    return f"{order % 28 + 1} March"


if __name__ == "__main__":
    with load_agent("agent.yaml", store=".elsai/log.db") as helpdesk:
        for order in range(1, 31):
            chat = helpdesk.session(f"chat-{order}")
            chat(f"Where is order {order}?")
            if order % 3:
                chat.feedback(0, comment="It did not say when.")
