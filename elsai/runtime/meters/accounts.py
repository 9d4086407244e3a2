"""What this process knows of the spending under each budget. All its threads share that.

The store's ledger has the truth. A process adds only what the ledger cannot know yet: its calls in flight,
and those that have ended and are about to be committed.

The ledger is read in two parts. The `_Past` of a period is read once in ten minutes, and a `Check` before
each call reads only the minutes since. So a check costs the same, however long the ledger is.

No process sees another's calls until they end. So each lets its own take only an eighth of what is left,
which near the end is one call at a time.
"""

from collections import OrderedDict
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary
from zoneinfo import ZoneInfo

from elsai._concurrency.fork import ForkSafeLock, reset_in_child
from elsai.runtime.meters.in_flight import CallsInFlight, Room
from elsai.stores import Store
from elsai.stores._expenses import Scope, spent_under
from elsai.stores._types import Reading

_RECENT = timedelta(minutes=5)
"""How late a commit may come, or how far behind a clock may be, for its cost to be seen at once."""
_PAST_IS_KEPT = timedelta(minutes=10)
_SHARE_OF_A_PROCESS = 1 / 8
"""How much of what is left its calls in flight may take. Others may have calls that it cannot see."""
_PATIENCE_SECONDS = 60
_IDLE_ACCOUNTS = 4096
_A_ROUNDING_ERROR = 1e-9  # so that ten calls of 0.1 reach a cap of 1

_lock = ForkSafeLock()


class Period(NamedTuple):
    """A "day" or a "month" in a time zone, or the "total"."""

    length: str
    timezone: str

    def around(self, now: datetime) -> tuple[datetime | None, datetime | None]:
        """Give the start and the end of the one that has this moment. The total has neither."""
        if self.length == "total":
            return None, None
        local = now.astimezone(ZoneInfo(self.timezone))
        start = local.replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
        end = start + timedelta(days=1)
        if self.length == "month":
            start = start.replace(day=1)
            end = (start + timedelta(days=31)).replace(day=1)
        return start.astimezone(UTC), end.astimezone(UTC)


class _Past(NamedTuple):
    """The `dollars` from a period's `start` to `until`, kept so that a check reads only the minutes since."""

    start: datetime | None
    until: datetime
    dollars: float
    read_at: datetime
    expires: datetime


class Check(NamedTuple):
    """A look at the ledger, which began when so many of this process's costs were stored."""

    reading: Reading
    past: _Past
    stored_charges: int


class Account:
    """The spending in one scope, in its current period."""

    def __init__(self, scope: Scope, period: Period) -> None:
        self.scope = scope
        self._in_flight = CallsInFlight(patience=_PATIENCE_SECONDS)
        self._period = period
        self._past: _Past | None = None
        self._spent = 0.0
        self._unstored_dollars = 0.0
        self._charges = 0  # how many costs this process has counted
        self._stored_charges = 0  # and how many of them are the ledger's affair by now

    def left_of(self, cap: float) -> float:
        """Give what a cap leaves, as far as this process knows."""
        left = cap - self._spent
        return left if left > _A_ROUNDING_ERROR else 0

    def room_under(self, cap: float) -> Room:
        """Give the room for a run with this cap. Other runs may have other caps."""
        return Room(self._in_flight, lambda: {"cost": self._for_calls_in_flight(cap)})

    def read(self, store: Store) -> None:
        """Learn what other processes have spent, and whether a new period has begun. This blocks."""
        check = self.begin_a_check() or self._check_after(self._read_the_past(store))
        check.reading.found = store.expenses(self.scope.per, self.scope.value, check.past.until, None)
        self.finish(check)

    def begin_a_check(self) -> Check | None:
        """Give a reading of the last minutes for the store to answer, unless only `read` will do."""
        past = self._past
        if past is None or not past.read_at <= datetime.now(UTC) < past.expires:
            return None
        return self._check_after(past)

    def finish(self, check: Check) -> bool:
        """Take in the answer to a check, and say whether it had one."""
        past = check.past
        if check.reading.found is None:
            return False
        in_the_ledger = past.dollars + spent_under(self.scope.name, check.reading.found)
        with _lock:
            is_the_same_period = self._past is not None and self._past.start == past.start
            may_lack_own_charges = is_the_same_period and check.stored_charges != self._charges
            self._spent = max(self._spent, in_the_ledger) if may_lack_own_charges else in_the_ledger
            self._past = past
        return True

    def charge(self, dollars: float) -> None:
        """Count a cost that is about to be committed."""
        with _lock:
            self._spent += dollars
            self._unstored_dollars += dollars
            self._charges += 1

    def leave_to_the_ledger(self, dollars: float) -> None:
        """Hear that one such cost has been committed, or never will be."""
        with _lock:
            self._unstored_dollars -= dollars
            self._stored_charges += 1

    def _for_calls_in_flight(self, cap: float) -> float:
        """Costs that wait for their commit use up the share too, since other processes cannot see them.

        It is 0 only for a budget that is spent, under which calls are refused and do not wait.
        """
        share = self.left_of(cap) * _SHARE_OF_A_PROCESS
        return max(share - self._unstored_dollars, _A_ROUNDING_ERROR) if share else 0

    def _check_after(self, past: _Past) -> Check:
        return Check(Reading(self.scope.per, self.scope.value, past.until), past, self._stored_charges)

    def _read_the_past(self, store: Store) -> _Past:
        now = datetime.now(UTC)
        start, end = self._period.around(now)
        until = (now - _RECENT).replace(second=0, microsecond=0)
        until = max(until, start or until)
        expires = min(now + _PAST_IS_KEPT, end or now + _PAST_IS_KEPT)
        name, per, value = self.scope
        return _Past(start, until, spent_under(name, store.expenses(per, value, start, until)), now, expires)


class Allowance(NamedTuple):
    """A budget, as it holds for one run."""

    account: Account
    cap: float


class _Accounts:
    """Those of one store. One is kept while a run uses it, or while it is among the last that were used."""

    def __init__(self) -> None:
        self._all: WeakValueDictionary[tuple[Scope, Period], Account] = WeakValueDictionary()
        self._last_used: OrderedDict[Account, None] = OrderedDict()

    def get(self, scope: Scope, period: Period) -> Account:
        account = self._all.get((scope, period))
        if account is None:
            account = self._all[scope, period] = Account(scope, period)
        self._last_used[account] = None
        self._last_used.move_to_end(account)
        if len(self._last_used) > _IDLE_ACCOUNTS:
            self._last_used.popitem(last=False)
        return account


_by_identity: WeakValueDictionary[object, _Accounts] = WeakValueDictionary()
_by_store: WeakKeyDictionary[Store, _Accounts] = WeakKeyDictionary()  # which keeps them while a store lives


def account_for(store: Store, scope: Scope, period: Period) -> Account:
    """Give this process's one account of a scope."""
    with _lock:
        accounts = _by_store.get(store)
        if accounts is None:
            accounts = _by_store[store] = _by_identity.setdefault(store.identity, _Accounts())
        return accounts.get(scope, period)


def _forget_the_accounts() -> None:
    _by_identity.clear()
    _by_store.clear()


reset_in_child(_forget_the_accounts)
