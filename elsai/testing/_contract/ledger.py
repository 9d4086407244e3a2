"""The ledger, in which budgets keep what was spent."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from elsai.errors import ConflictError
from elsai.stores import Store
from elsai.stores.contract import Change, Expense
from elsai.testing._contract.support import AWKWARD_IDS, any_event, writing

_NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
_ACME = Expense("tenant", "acme", "monthly", 1.5)


def _change(name: str, seq: int, *expenses: Expense, time: datetime = _NOON) -> Change:
    return Change([replace(any_event(seq, name), time=time)], "idle", expenses=expenses)


def _spend(store: Store, name: str, *expenses: Expense, time: datetime = _NOON) -> None:
    with writing(store, name) as claim:
        store.append(claim, _change(name, claim.head.seq + 1, *expenses, time=time))


def _total(store: Store, since: datetime | None = None, before: datetime | None = None) -> float:
    return sum(each.dollars for each in store.expenses("tenant", "acme", since, before))


class Ledger:
    """The tests of the ledger."""

    def test_expenses_add_up_by_label_value_and_budgets(self, store: Store) -> None:
        assert store.expenses("tenant", None, None, None) == []
        daily, other = _ACME._replace(budgets="daily"), _ACME._replace(value="other")
        _spend(store, "a", _ACME, daily, other, _ACME._replace(per=""))
        _spend(store, "b", _ACME, time=_NOON + timedelta(days=1))
        of_acme = [daily, _ACME._replace(dollars=3)]
        assert sorted(store.expenses("tenant", "acme", None, None)) == of_acme
        assert sorted(store.expenses("tenant", None, None, None)) == [*of_acme, other]
        assert store.expenses("", None, None, None) == [_ACME._replace(per="")]

    def test_any_text_may_be_a_value_in_the_ledger(self, store: Store) -> None:
        longest = "".join(chr(0x1F300 + number * 7 % 700) for number in range(1024))
        expenses = [_ACME._replace(value=value) for value in {*AWKWARD_IDS, longest, ""}]
        _spend(store, "a", *expenses)
        for expense in expenses:
            assert store.expenses("tenant", expense.value, None, None) == [expense]

    def test_a_minute_of_the_ledger_counts_whole_if_any_of_it_is_asked_for(self, store: Store) -> None:
        second = timedelta(seconds=1)
        _spend(store, "a", _ACME, time=_NOON + 30 * second)
        assert _total(store, since=_NOON + 59 * second) == _total(store, before=_NOON + second) == 1.5
        assert _total(store, since=_NOON + 60 * second) == _total(store, before=_NOON) == 0

    def test_an_expense_counts_once_and_only_with_its_events(self, store: Store) -> None:
        with writing(store, "a") as claim:
            change = _change("a", 1, _ACME)
            store.append(claim, change)
            store.append(claim, change)
            with pytest.raises(ConflictError):
                store.append(claim, _change("a", 3, _ACME))
        assert _total(store) == 1.5

    def test_expenses_outlive_their_log(self, store: Store) -> None:
        _spend(store, "a", _ACME)
        store.delete_all({"a": None})
        assert _total(store) == 1.5

    def test_no_expense_is_lost_among_many_writers(self, store: Store) -> None:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda number: _spend(store, str(number), _ACME), range(40)))
        assert _total(store) == 60
