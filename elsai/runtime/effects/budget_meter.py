"""Holding one run to its budgets, and writing its costs into the ledger."""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from msgspec.structs import replace

from elsai.core.data.limits import BUDGET_IS_SPENT
from elsai.core.events import BeforeModelCallEvent
from elsai.core.state import State
from elsai.runtime.definition.agent import AgentDefinition
from elsai.runtime.definition.budget import Budget, cap_of, has_its_label, scope_of
from elsai.runtime.definition.team import Team
from elsai.runtime.meters.accounts import Account, Allowance, Check, Period, account_for
from elsai.runtime.meters.in_flight import Room, dollars_in
from elsai.runtime.meters.meter import Billed, Meter
from elsai.runtime.stop import StopSignal
from elsai.stores import Store
from elsai.stores._expenses import blank_expenses
from elsai.stores.contract import Change, Expense

_FRESH_SECONDS = 0.05
"""How old a reading may be when the call is made. Its hooks may take longer than that."""


class _Budgets:
    """Those that hold while one agent answers. Where several have one account, the lowest cap holds."""

    def __init__(self, allowances: Iterable[Allowance]) -> None:
        self.caps: dict[Account, float] = {}
        for account, cap in allowances:
            self.caps[account] = min(cap, self.caps.get(account, cap))
        self.rooms = [account.room_under(cap) for account, cap in self.caps.items()]
        self.blank_expenses = blank_expenses(account.scope for account in self.caps)

    def read(self, store: Store) -> None:
        for account in self.caps:
            account.read(store)

    def begin_checks(self) -> dict[Account, Check] | None:
        """Give one for each account, unless some account must be read anew."""
        checks = {}
        for account in self.caps:
            if (check := account.begin_a_check()) is None:
                return None
            checks[account] = check
        return checks

    def is_any_spent(self) -> bool:
        return any(account.left_of(cap) <= 0 for account, cap in self.caps.items())


class BudgetMeter(Meter):
    """The budgets of a run's callers, of its first agent, and of the member that is answering.

    It is its writer's `Bookkeeper` too, so that a cost is stored once, in the commit of its event. And the
    commit that announces a call reads the ledger on the way, which saves a trip to the store.
    """

    def __init__(self, store: Store, state: State, stop: StopSignal, inherited: Iterable[Allowance]) -> None:
        self._store = store
        self._state = state
        self._stop = stop
        self._inherited = list(inherited)
        self._of_the_first = _Budgets(self._inherited)
        self._of_members: dict[str | None, _Budgets] = {}
        self._fresh_until = 0.0
        self._unstored: list[Expense] = []
        self._charged: list[tuple[Account, float]] = []
        self._checks: dict[Account, Check] | None = None  # in the commit that is being made

    def prepare(self, team: Team, labels: Mapping[str, str]) -> None:
        """Work out the caps for these fixed labels. This blocks."""
        self._find_budgets(team, partial(self._allowances_of, labels))

    def prepare_only_to_count(self, team: Team, labels: Mapping[str, str]) -> None:
        """Get ready for a run that makes no call. It asks for no cap, since nothing may hinder a cancel."""

        def without_caps(agent: AgentDefinition) -> list[Allowance]:
            budgets = [budget for budget in agent.budgets if has_its_label(budget, labels)]
            return [Allowance(self._account_of(budget, agent, labels), math.inf) for budget in budgets]

        self._find_budgets(team, without_caps)

    @property
    def counts_dollars(self) -> bool:
        """Whether any budget holds for this log itself, and not just for a sub-agent's."""
        return bool(self._budgets.caps)

    def allowances(self) -> list[Allowance]:
        """List those that hold now, as they do for a sub-agent that is called now."""
        return [Allowance(account, cap) for account, cap in self._budgets.caps.items()]

    async def admit(self) -> str | None:
        """Refuse a model call if any budget is spent. To make one or to refuse it takes a fresh reading."""
        budgets = self._budgets
        is_announced = self._state.current.model_call is not None
        is_spent = budgets.is_any_spent()
        if (is_announced or is_spent) and budgets.caps and time.monotonic() > self._fresh_until:
            await self._stop.call_store(self._store, partial(budgets.read, self._store))
            self._fresh_until = time.monotonic() + _FRESH_SECONDS
            is_spent = budgets.is_any_spent()
        return BUDGET_IS_SPENT if is_spent else None

    def count(self, event: Billed) -> None:
        """Charge every budget, and have the next commit say so."""
        self._fresh_until = 0
        dollars = dollars_in(event)
        if not dollars:
            return
        budgets = self._budgets
        for account in budgets.caps:
            account.charge(dollars)
            self._charged.append((account, dollars))
        for per, value, names, _ in budgets.blank_expenses:
            self._unstored.append(Expense(per, value, names, dollars))

    def rooms(self) -> list[Room]:
        """List the room that this process has under each budget."""
        return self._budgets.rooms

    def add_to(self, change: Change) -> Change:
        """Add the costs of its events, and if it announces a call, the readings for that."""
        if self._unstored:
            change = replace(change, expenses=self._unstored)
        self._checks = None
        if change.events and type(change.events[-1]) is BeforeModelCallEvent:
            self._fresh_until = 0
            self._checks = self._budgets.begin_checks()
        if self._checks is not None:
            change = replace(change, readings=[check.reading for check in self._checks.values()])
        return change

    def note_committed(self, change: Change) -> None:
        """Take in the readings, and leave the costs to the ledger."""
        if self._checks is not None:
            were_answered = [account.finish(check) for account, check in self._checks.items()]
            if all(were_answered):
                self._fresh_until = time.monotonic() + _FRESH_SECONDS
        if self._unstored:
            self.close()

    def close(self) -> None:
        """Forget the costs that wait. If they were never stored, a resume charges an estimate."""
        self._unstored = []
        while self._charged:
            account, dollars = self._charged.pop()
            account.leave_to_the_ledger(dollars)

    @property
    def _budgets(self) -> _Budgets:
        return self._of_members.get(self._state.active, self._of_the_first)

    def _find_budgets(self, team: Team, allowances_of: Callable[[AgentDefinition], list[Allowance]]) -> None:
        throughout = self._inherited + allowances_of(team.first.definition)
        self._of_the_first = _Budgets(throughout)
        for member in team.others():
            self._of_members[member.definition.name] = _Budgets(throughout + allowances_of(member.definition))

    def _allowances_of(self, labels: Mapping[str, str], agent: AgentDefinition) -> list[Allowance]:
        """This blocks, as may the user's function that gives a cap."""
        allowances = []
        for budget in agent.budgets:
            account = self._account_of(budget, agent, labels)
            account.read(self._store)
            allowances.append(Allowance(account, cap_of(budget, labels)))
        return allowances

    def _account_of(self, budget: Budget, agent: AgentDefinition, labels: Mapping[str, str]) -> Account:
        scope = scope_of(budget, agent.name, labels)
        return account_for(self._store, scope, Period(budget.period, budget.timezone))
