"""The cases of an eval, checked before any money is spent."""

import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from elsai.agent._agent import Agent
from elsai.core.data.options import optional_list
from elsai.errors import ConfigError
from elsai.evals._case import Case, Grader, Prompt, RecordedCase, Step, checked_graders, steps_of
from elsai.evals._case_files import read_cases
from elsai.evals._graders import Contains
from elsai.evals._judge import Judge, agent_of, judges_for, users_for
from elsai.evals._recording import Recording
from elsai.evals._typos import check_names
from elsai.evals._user import agent_playing, version_of_user
from elsai.evals._wallet import Wallet

Cases: TypeAlias = Iterable[Case] | str | os.PathLike[str]


class Rules(NamedTuple):
    """What the trials of an eval may do, as `evaluate` has it."""

    live_tools: frozenset[str]
    approve: bool
    allow_unanswered: bool


class PreparedCase(NamedTuple):
    """A case, with all that its trials share. `number` is its place in the suite, from 1."""

    number: int
    case: Case
    steps: list[Step]
    graders: tuple[Grader, ...]
    recording: Recording | None

    def prompts(self) -> list[Prompt]:
        """List those of its steps that are prompts."""
        return [step for step in self.steps if isinstance(step, Prompt)]

    def identity(self) -> list[object]:
        """Give what a resume must find unchanged, to keep its trials."""
        case = self.case
        if isinstance(case, RecordedCase):
            version: object = [case.tree.session_id, case.tree.events[-1].time]
        else:
            version = case.signals or None
        of_its_user = [] if case.user is None else [version_of_user(case.user)]
        return [case.name, case.labels, self.prompts(), version, *of_its_user]


def prepare(
    agent: Agent[Any], cases: Cases, graders: Iterable[Grader], wallet: Wallet, rules: Rules
) -> list[PreparedCase]:
    """Read and check the cases, and all the agents that they need. This blocks."""
    shared = checked_graders(graders)
    if isinstance(cases, str | os.PathLike):
        cases = read_cases(Path(cases), judges_for(agent), users_for(agent), has_graders=bool(shared))
    suite = [_prepared(number, case, shared) for number, case in enumerate(_checked_cases(cases), 1)]
    graded_by = [grader for each in suite for grader in each.graders]
    require_usable(wallet, agent, graded_by)
    for user in {each.case.user for each in suite if each.case.user is not None}:
        wallet.require_usable(agent_playing(user))
    check_names(agent, graded_by, rules.live_tools)
    return suite


def require_usable(wallet: Wallet, agent: Agent[Any] | None, graders: Iterable[Grader]) -> None:
    """Find what is wrong with the agent or a judge, before any money is spent. This can block."""
    judges = {agent_of(grader) for grader in graders if isinstance(grader, Judge)}
    for each in judges if agent is None else (agent, *judges):
        wallet.require_usable(each)


def _checked_cases(cases: Iterable[Case]) -> list[Case]:
    listed = [cases] if isinstance(cases, Case) else list(optional_list("cases", cases))
    if not listed:
        raise ConfigError("There are no cases.")
    for case in listed:
        if not isinstance(case, Case):
            raise ConfigError(
                f"cases has Case(name, prompt, expected) or Case.from_log(log), not {case!r:.60}."
            )
    [(name, count)] = Counter(case.name for case in listed).most_common(1)
    if count > 1:
        raise ConfigError(f"{count} cases are named {name!r}. For more trials of one, use trials=.")
    return listed


def _prepared(number: int, case: Case, shared: tuple[Grader, ...]) -> PreparedCase:
    expected = () if case.expected is None else (Contains(case.expected),)
    if not (graders := (*expected, *case.graders, *shared)):
        raise ConfigError(f"Nothing grades the case {case.name!r}. Give it `expected`, or a grader.")
    recording = Recording(case.tree, case.after) if isinstance(case, RecordedCase) else None
    return PreparedCase(number, case, steps_of(case), graders, recording)
