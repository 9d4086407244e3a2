"""What an optimization found."""

from typing import Any

import attrs
from attrs import frozen

from elsai._util.text import printable
from elsai.evals._compare import Comparison
from elsai.evals._report import Report, cost_sentence, counted


@frozen(kw_only=True, eq=False)
class Optimization:
    """`system_prompt` is the one to use: the new one if it `is_better`, and else the one that the agent had.

    `comparison` is the paired test on the held-out cases alone, whose trials are in `before` and `after`. The
    `candidate` is the prompt that was tested. It is `None` if none did better even in the search, and then
    those have no cases. `search` says how that went, and `cost` includes the tries before a resume.
    """

    system_prompt: str | None
    is_better: bool
    comparison: Comparison
    candidate: str | None
    before: Report
    after: Report
    search: str
    cost: float | None

    def to_dict(self) -> dict[str, Any]:
        """Give it as JSON data."""
        reports = {"before": self.before.to_dict(), "after": self.after.to_dict()}
        return attrs.asdict(self) | reports

    def __str__(self) -> str:
        lines = (
            ["No better prompt was found, so keep yours."] if self.candidate is None else self._on_the_test()
        )
        lines += [self.search, cost_sentence(self.cost)]
        if self.is_better:
            lines += ["", "Read it before you use it:", "", str(self.system_prompt)]
        return printable("\n".join(lines))

    def _on_the_test(self) -> list[str]:
        verdict = "The new prompt is better" if self.is_better else "No gain was shown, so keep your prompt"
        held_out = counted(len(self.before.cases), "held-out case")
        change = f"the score went from {self.before.score:.2f} to {self.after.score:.2f}"
        lines = [f"{verdict}: on {held_out}, {change}.", str(self.comparison)]
        if self.comparison.interval[0] > 0 and not self.is_better:
            lines.append("But too few more cases went up than down to rule out chance.")

        outcomes = (*self.before.outcomes, *self.after.outcomes)
        if unscored := [each for each in outcomes if each.score is None]:
            lines.append(
                f"Counted against the new prompt: {counted(len(unscored), 'trial')}. {unscored[0].reason}"
            )
        if missed := dict.fromkeys(name for each in outcomes for name in each.missed_tools):
            lines.append(
                f"Counted against it: trials with a call to {', '.join(missed)} that the recording lacks. "
                "If such a tool may really run, name it in live_tools, or --live-tool."
            )
        return lines
