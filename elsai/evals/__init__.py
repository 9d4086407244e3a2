"""Evals: measuring an agent, finding where a run went wrong, and improving its prompt."""

from elsai.evals._actions import Action, ToolCall
from elsai.evals._backtest import backtest, backtest_async
from elsai.evals._backtest_report import Backtest, Change
from elsai.evals._bisect import bisect, bisect_async
from elsai.evals._bisection import Bisection, Probe
from elsai.evals._case import Case
from elsai.evals._compare import Comparison, compare
from elsai.evals._evaluate import evaluate, evaluate_async, grade, grade_async
from elsai.evals._graders import Called, Contains, Equals, NeverCalled
from elsai.evals._judge import Judge
from elsai.evals._optimize.api import optimize, optimize_async
from elsai.evals._optimize.result import Optimization
from elsai.evals._report import Report, TrialOutcome
from elsai.evals._scorer import Scorer
from elsai.evals._trial import Score, Trial
from elsai.evals._user import SimulatedUser

__all__ = [
    "Action",
    "Backtest",
    "Bisection",
    "Called",
    "Case",
    "Change",
    "Comparison",
    "Contains",
    "Equals",
    "Judge",
    "NeverCalled",
    "Optimization",
    "Probe",
    "Report",
    "Score",
    "Scorer",
    "SimulatedUser",
    "ToolCall",
    "Trial",
    "TrialOutcome",
    "backtest",
    "backtest_async",
    "bisect",
    "bisect_async",
    "compare",
    "evaluate",
    "evaluate_async",
    "grade",
    "grade_async",
    "optimize",
    "optimize_async",
]
