"""Commands that measure an agent."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from elsai.cli._app import AsJson, Exit, File, LogName, ModelName, Where, command, note
from elsai.cli._filters import with_filters
from elsai.errors import ConfigError

if TYPE_CHECKING:
    from elsai.stores._query.filter import LogFilter

TRIAL_STORE = ".elsai/evals.db"  # as in stores/_query/trials.py, which is too slow to import for --help

Names = list[str] | None
Expected = Annotated[Names, typer.Option(metavar="TEXT", help="The answer must contain this.")]
Called = Annotated[Names, typer.Option(metavar="TOOL", help="This tool must be called.")]
NeverCalled = Annotated[Names, typer.Option(metavar="TOOL", help="This tool must not be called.")]
Rubric = Annotated[Names, typer.Option(metavar="TEXT", help="A judge must find that this holds.")]
Graders = Annotated[Names, typer.Option(metavar="FILE.py:NAME", help="A grader of your own.")]
JudgeModel = Annotated[str | None, typer.Option(help="The judge's model. [default: the agent's]")]
UserModel = Annotated[str | None, typer.Option(help="The simulated users' model. [default: the agent's]")]
CasesFile = Annotated[Path, typer.Argument(help="YAML, JSON Lines or CSV, with name, prompt and expected.")]
Trials = Annotated[int, typer.Option(min=1, metavar="N", help="How often to run each case.")]
TrialStore = Annotated[str, typer.Option("--store", help="Where the trials' logs go.")]
LiveTools = Annotated[Names, typer.Option(metavar="TOOL", help="Really run this tool, also for a log.")]
Approve = Annotated[bool, typer.Option("--approve", help="Let tools that need approval really run.")]
AllowGaps = Annotated[
    bool, typer.Option("--allow-gaps", help="Do not fail only for what could not be scored or compared.")
]
AllowUnanswered = Annotated[
    bool, typer.Option("--allow-unanswered", help="Grade a run that gave no answer, and do not score it 0.")
]
MaxConcurrency = Annotated[int, typer.Option(min=1, metavar="N", help="How many run at once.")]
MaxCost = Annotated[float | None, typer.Option(metavar="DOLLARS", help="Begin no model call past this.")]
JUnit = Annotated[Path | None, typer.Option("--junit", metavar="FILE", help="Write JUnit XML here.")]
SaveFailures = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Export the logs that failed to here.")
]


@command("eval")
def eval_(
    file: File,
    cases: CasesFile,
    trials: Trials = 1,
    expected: Expected = None,
    called: Called = None,
    never_called: NeverCalled = None,
    rubric: Rubric = None,
    grader: Graders = None,
    judge_model: JudgeModel = None,
    user_model: UserModel = None,
    approve: Approve = False,
    live_tool: LiveTools = None,
    min_score: Annotated[float | None, typer.Option(min=0, max=1, help="Exit 1 below this score.")] = None,
    baseline: Annotated[
        Path | None,
        typer.Option(metavar="REPORT.json", help="Exit 1 if worse than this --json report."),
    ] = None,
    allow_gaps: AllowGaps = False,
    allow_unanswered: AllowUnanswered = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Keep the last such eval's finished trials.")
    ] = False,
    html: Annotated[
        Path | None,
        typer.Option(
            "--html",
            metavar="PAGE",
            help="Write the report as a page, and beside it one with the trials' logs.",
        ),
    ] = None,
    junit: JUnit = None,
    save_failures: SaveFailures = None,
    max_concurrency: MaxConcurrency = 4,
    max_cost: MaxCost = None,
    model: ModelName = None,
    store: TrialStore = TRIAL_STORE,
    as_json: AsJson = False,
) -> Exit:
    """Run an agent on cases, and score it.

    The file may be gzipped, and has up to 64 MiB, or 1 MiB of YAML. Every bad row is named before anything
    runs. Its keys or columns are: name, by which baselines are paired; prompt, as text or a list of turns;
    log, the path of an export, perhaps with an invocation; user, a simulated user's goal, or a mapping with
    goal and max_prompts; expected; called; never_called; rubric; labels; and signals, which maps names to
    values. Any other becomes a label, if it fits in one in every row.

    A row with no prompt or log is read as a dataset's. Its question, problem, query, input or instruction is
    the prompt, and its answer or target is expected, from after any "####". Its choices, options, or columns
    A, B and so on become lettered lines, and then the answer is a letter or an index from 0.

    With --allow-gaps, a trial with no score counts as 0 here and is left out of the baseline. A baseline that
    shares under half of the cases is refused.
    """
    from elsai.cli._eval_inputs import Bench
    from elsai.cli._eval_outputs import Outputs
    from elsai.cli._named_agents import NamedAgent
    from elsai.evals import evaluate
    from elsai.evals._compare import as_report, name_to_pair
    from elsai.evals._gate import Gate

    named = NamedAgent(file)
    outputs = Outputs(named.path.stem, junit, save_failures, html, as_json=as_json)
    before = None if baseline is None else as_report(baseline)
    with Bench(named, None, model, judge_model, "Trials") as bench:
        graders = bench.graders(expected, called, never_called, rubric, grader)
        suite = bench.cases(cases, user_model, has_graders=bool(graders), allow_gaps=allow_gaps)
        if before is not None:
            known = set(map(name_to_pair, before.cases))
            paired = sum(name_to_pair(case.name) in known for case in suite)
            if not paired or 2 * paired < min(len(suite), len(before.cases)):
                raise ConfigError(
                    f"{baseline} has {paired or 'none'} of these cases. They are paired by name."
                )
        outputs.prepare(inputs=[named.path, cases, baseline])
        try:
            report = evaluate(
                bench.agent,
                suite,
                graders,
                trials=trials,
                approve=approve,
                live_tools=live_tool or (),
                store=store,
                resume=resume,
                allow_unanswered=allow_unanswered,
                max_concurrency=max_concurrency,
                max_cost=max_cost,
                on_progress=bench.on_progress,
            )
        except KeyboardInterrupt:
            note("\nTo go on without paying for the finished trials again, add --resume.")
            raise
    gate = Gate.of(report, min_score, before, allow_gaps=allow_gaps)
    outputs.write_eval(gate)
    if verdict := gate.verdict():
        note(verdict)
    if report.errors:
        note("To run only the trials that have no score, add --resume.")
    return Exit.FAILED if gate.objections else Exit.DONE


@command()
@with_filters
def backtest(
    wanted: "LogFilter",
    file: File,
    logs: Annotated[
        Names, typer.Argument(help="Logs or exports. Left out, this agent's logs that pass the filters.")
    ] = None,
    control: Annotated[
        str | None, typer.Option(metavar="FILE", help="The old agent, as the control.")
    ] = None,
    same: Annotated[
        str | None, typer.Option(metavar="FILE.py:NAME", help="A function that lets two actions pass as one.")
    ] = None,
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the newest N logs.")] = None,
    allow_gaps: AllowGaps = False,
    junit: JUnit = None,
    save_failures: SaveFailures = None,
    max_concurrency: MaxConcurrency = 4,
    max_cost: MaxCost = None,
    model: ModelName = None,
    store: Where = None,
    as_json: AsJson = False,
) -> Exit:
    """Find the recorded runs that today's agent would change. No tool runs."""
    from elsai import evals
    from elsai.cli._eval_inputs import Bench, ChosenLogs
    from elsai.cli._eval_outputs import Outputs
    from elsai.cli._named_agents import NamedAgent

    if logs and not wanted.is_for_everything:
        raise ConfigError("Give either logs or filters.")
    named = NamedAgent(file)
    outputs = Outputs(named.path.stem, junit, save_failures, as_json=as_json)
    old = None if control is None else NamedAgent(control)
    with Bench(named, store, model, None, "Logs") as bench:
        sources = ChosenLogs(bench.agent, logs, wanted, limit)
        outputs.prepare(inputs=[named.path, None if old is None else old.path, *map(Path, logs or ())])
        found = evals.backtest(
            bench.agent,
            sources,
            control=None if old is None else bench.load(old),
            same=None if same is None else bench.resolve(same),
            allow_gaps=allow_gaps,
            max_concurrency=max_concurrency,
            max_cost=max_cost,
            on_progress=bench.on_progress,
        )
    outputs.print(found)
    outputs.write_backtest(found, sources)
    return Exit.FAILED if found.is_significant else Exit.DONE


@command()
def bisect(
    file: File,
    log: LogName,
    expected: Expected = None,
    called: Called = None,
    never_called: NeverCalled = None,
    rubric: Rubric = None,
    grader: Graders = None,
    judge_model: JudgeModel = None,
    trials: Annotated[int, typer.Option(min=3, metavar="N", help="How many forks a probe has.")] = 8,
    live_tool: LiveTools = None,
    approve: Approve = False,
    allow_unanswered: AllowUnanswered = False,
    junit: JUnit = None,
    save_failures: SaveFailures = None,
    max_concurrency: MaxConcurrency = 4,
    max_cost: MaxCost = None,
    model: ModelName = None,
    store: Where = None,
    trial_store: Annotated[str, typer.Option(help="Where the forks' logs go.")] = TRIAL_STORE,
    as_json: AsJson = False,
) -> Exit:
    """Find the reply with which a run went wrong. Exits 1 if it cannot tell."""
    from elsai import evals
    from elsai.cli._eval_inputs import Bench, named_log
    from elsai.cli._eval_outputs import Outputs
    from elsai.cli._named_agents import NamedAgent

    named = NamedAgent(file)
    outputs = Outputs(named.path.stem, junit, save_failures, as_json=as_json)
    with Bench(named, store, model, judge_model, "Forks") as bench:
        if not (graders := bench.graders(expected, called, never_called, rubric, grader)):
            raise ConfigError(
                "Say what a good run is: --expected, --called, --never-called, --rubric or --grader."
            )
        outputs.prepare(inputs=[named.path, Path(log)])
        found = evals.bisect(
            bench.agent,
            named_log(log, bench.agent.store),
            graders,
            trials=trials,
            approve=approve,
            live_tools=live_tool or (),
            store=trial_store,
            allow_unanswered=allow_unanswered,
            max_concurrency=max_concurrency,
            max_cost=max_cost,
            on_progress=bench.on_progress,
        )
    outputs.print(found)
    outputs.write_bisection(found, trial_store)
    return Exit.FAILED if found.seq is None else Exit.DONE
