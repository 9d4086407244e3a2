"""What a sub-agent's run has of the run that called it."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from elsai.core.data.policy import TopLevel
from elsai.core.data.prices import Price
from elsai.hooks._registry import HookTable
from elsai.runtime.definition.kit import Home
from elsai.runtime.meters.meter import Meter

if TYPE_CHECKING:
    from elsai.runtime.meters.accounts import Allowance


class Payer(Struct, frozen=True, eq=False, kw_only=True):
    """What it takes to charge a sub-agent's model calls to its caller, even while it is being cancelled."""

    allowances: "Sequence[Allowance]"
    """The budgets that it is charged to, besides its own."""
    fixed_labels: Mapping[str, str]
    """Those of the top-level log that never change. A sub-agent that is only cancelled has no `Caller`."""
    prices: Mapping[str, Price]


class Caller(Struct, frozen=True, eq=False, kw_only=True):
    """`hooks` are those that the sub-agent inherits, and `forward` takes its items for the stream."""

    meter: Meter
    """Its share of the caller's limits."""
    home: Home
    hooks: HookTable
    forward: Callable[[dict[str, Any]], None]
    has_reader: bool
    """Whether the sub-agent's pieces will reach the reader of a stream."""
    is_taken_up_later: bool
    top_level: TopLevel
