"""The tools of long_job.yaml: one with a result of 5 MB, and 500 that are deferred."""

from functools import partial

from elsai.tools import Tool

_SHELF = {"properties": {"shelf": {"type": "integer", "default": 1}}, "additionalProperties": False}


def stock_ledger() -> str:
    """Give the whole stock ledger."""
    lines = [f"Item {number:06}: in stock, and counted last Friday." for number in range(106_000)]
    lines[71_234] = "Item 071234: MISSING since the flood."
    return "\n".join(lines)


def count(aisle: int, shelf: int) -> str:
    """Count one shelf."""
    return f"Aisle {aisle}, shelf {shelf}: {aisle * shelf} boxes."


AISLES = [
    Tool.from_schema(
        f"count_aisle_{aisle}",
        f"Count the boxes in aisle {aisle}.",
        _SHELF,
        partial(count, aisle),
        defer=True,
    )
    for aisle in range(1, 501)
]
