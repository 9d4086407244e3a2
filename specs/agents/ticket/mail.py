"""The last step of the ticket workflow."""


def send(body: str) -> str:
    """Print the reply, where a real one would mail it."""
    print(body)
    return "Sent."
