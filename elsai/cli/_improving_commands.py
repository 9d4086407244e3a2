"""Commands that turn runs into cases, and cases into a better prompt."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from elsai.cli import _eval_commands as flags
from elsai.cli._app import AsJson, Exit, File, Limit, ModelName, Where, command, emit, note, say
from elsai.cli._filters import with_run_filters
from elsai.errors import ConfigError

if TYPE_CHECKING:
    from elsai.stores._query.filter import LogFilter

_NAMES_SHOWN = 20


@command()
@with_run_filters
def cases(
    wanted: "LogFilter",
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="The folder for cases.yaml and its logs.")
    ],
    redact: Annotated[flags.Names, typer.Option(metavar="REGEX", help="Replace what matches it.")] = None,
    limit: Limit = None,
    store: Where = None,
    as_json: AsJson = False,
) -> None:
    """Turn runs, such as those with --max-score 0, into cases.

    Each is a row of cases.yaml, with an export of its log up to that run. The comment on a score under 0.5,
    or up to --max-score, becomes a rubric. Run again, it adds what is new, and keeps your edits.
    """
    from elsai._util.text import brief
    from elsai.cli._cases import CasesFolder
    from elsai.cli._find import store_at
    from elsai.cli._progress import Progress
    from elsai.cli._transfer import patterns_of
    from elsai.evals._report import counted
    from elsai.stores._query.runs import find_runs

    folder = CasesFolder(output, wanted.max_score, patterns_of(redact))
    opened = store_at(store)
    with Progress() as progress:
        runs = find_runs(opened, wanted, limit=limit, on_progress=progress)
    if not runs:
        raise ConfigError(f"There are no such runs in {opened}. `elsai runs` takes the same filters.")
    folder.add(opened, runs)

    added = [row["name"] for row in folder.added]
    ungraded = [row["name"] for row in folder.added if "rubric" not in row]
    if as_json:
        emit(
            {"file": str(folder.path), "added": added, "need_a_grader": ungraded, "left_out": folder.left_out}
        )
        return
    known = f" It had {folder.known:,} of them already." if folder.known else ""
    say(f"Added {counted(len(added), 'case')} to {folder.path}.{known}")
    for name, why in folder.left_out.items():
        note(f"Left out {brief(name)}: {why}")
    if ungraded:
        more = f" and {len(ungraded) - _NAMES_SHOWN:,} more" if len(ungraded) > _NAMES_SHOWN else ""
        names = ", ".join(map(brief, ungraded[:_NAMES_SHOWN]))
        say(f"These still need a grader, such as `expected` or `rubric`: {names}{more}.")


@command()
def optimize(
    file: File,
    cases: flags.CasesFile,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="A new file, for a prompt that is better."),
    ] = None,
    reflection_model: Annotated[
        str | None, typer.Option(help="The model that rewrites prompts. [default: the agent's]")
    ] = None,
    held_out: Annotated[float, typer.Option(metavar="SHARE", help="The cases to keep for the test.")] = 0.4,
    max_rounds: Annotated[int, typer.Option(min=1, metavar="N", help="How many rewrites to try.")] = 20,
    max_cost: Annotated[
        float | None, typer.Option(metavar="DOLLARS", help="Spend no more than this.")
    ] = None,
    trials: flags.Trials = 1,
    expected: flags.Expected = None,
    called: flags.Called = None,
    never_called: flags.NeverCalled = None,
    rubric: flags.Rubric = None,
    grader: flags.Graders = None,
    judge_model: flags.JudgeModel = None,
    user_model: flags.UserModel = None,
    approve: flags.Approve = False,
    live_tool: flags.LiveTools = None,
    allow_unanswered: flags.AllowUnanswered = False,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the last such search.")] = False,
    max_concurrency: flags.MaxConcurrency = 4,
    model: ModelName = None,
    store: flags.TrialStore = flags.TRIAL_STORE,
    as_json: AsJson = False,
) -> Exit:
    """Search for a better system prompt. Exits 1 unless cases that the search never saw show a gain."""
    from elsai import evals
    from elsai.cli._eval_inputs import Bench
    from elsai.cli._named_agents import NamedAgent

    if output is not None:
        if output.exists():
            raise ConfigError(f"{output} exists, and optimize never changes a file. Choose another name.")
        output.parent.mkdir(parents=True, exist_ok=True)
    with Bench(NamedAgent(file), None, model, judge_model, "Trials") as bench:
        graders = bench.graders(expected, called, never_called, rubric, grader)
        suite = bench.cases(cases, user_model, has_graders=bool(graders), allow_gaps=False)
        try:
            best = evals.optimize(
                bench.agent,
                suite,
                graders,
                reflection_model=reflection_model,
                held_out=held_out,
                max_rounds=max_rounds,
                trials=trials,
                approve=approve,
                live_tools=live_tool or (),
                store=store,
                resume=resume,
                allow_unanswered=allow_unanswered,
                max_concurrency=max_concurrency,
                max_cost=max_cost,
                on_progress=bench.on_progress,
                on_status=bench.on_status,
            )
        except KeyboardInterrupt:
            note("\nTo go on without paying for anything again, add --resume.")
            raise
    if as_json:
        emit(best.to_dict())
    else:
        say(str(best))
    if not best.is_better:
        return Exit.FAILED
    if output is not None:
        with output.open("x", encoding="utf-8") as new_file:
            new_file.write(f"{best.system_prompt}\n")
    return Exit.DONE
