"""The benchmark's results, as the tables and the chart of docs/reference/performance.md."""

import re
from pathlib import Path

NAMES = {
    "elsai": "elsai",
    "agno": "Agno",
    "strands": "Strands",
    "pydantic_ai": "Pydantic AI",
    "langgraph": "LangGraph",
    "openai_agents": "OpenAI Agents",
}
STEPPERS = {"elsai": "elsai", "langgraph": "LangGraph, functional API", "dbos": "DBOS"}
# The title, the workload and its figure, and whether LangGraph is the peer to compare with.
ROWS = [
    ("CPU per everyday turn (µs)", "everyday 100", "cpu_us", False),
    ("CPU per plain turn (µs)", "turns 100", "cpu_us", False),
    ("The same at 10,000 turns (µs)", "turns 10000", "cpu_us", False),
    ("CPU per durable turn, sync call (µs)", "sync_durable 100", "cpu_us", True),
    ("CPU per durable turn, async (µs)", "durable 100", "cpu_us", True),
    ("Size on disk of that run (kB)", "durable 100", "kb", True),
    ("Reopening 1,000 turns that ended (ms)", "durable 1000", "reopen_ms", True),
    ("Reopening 1,000 turns that were cut off (ms)", "reopen 1000", "wall_ms", True),
    ("CPU per streamed delta (µs)", "deltas", "cpu_us", False),
    ("1,000 agents at once (ms)", "crowd", "wall_ms", False),
    ("Their peak memory (MB)", "crowd", "peak_mb", False),
    ("Process start to agent built (ms)", "start", "wall_ms", False),
    ("CPU per HTTP turn, as the history grows (µs)", "conversation 100", "cpu_us", False),
    ("CPU per HTTP request, 200 new messages (µs)", "request", "cpu_us", False),
]
HEADLINES = ("everyday", "durable turn, async", "cut off", "delta", "Process start", "HTTP turn")
WATCHING_ROWS = [
    ("From a commit to a watcher in the same process, median (ms)", "same_process", "median"),
    ("The same, 95th percentile (ms)", "same_process", "p95"),
    ("From a commit to a watcher in another process, median (ms)", "other_process", "median"),
    ("The same, 95th percentile (ms)", "other_process", "p95"),
    ("1,000 idle watchers of 1,000 logs (% of a core)", "idle", "percent"),
    ("The same, while other logs are being written (% of a core)", "idle_in_a_busy_store", "percent"),
]
SERVING_ROWS = [
    (
        "elsai's AG-UI route (runs a second)",
        "elsai",
        "throughput",
        "runs",
        "every step, synced to SQLite; another server finishes a run",
    ),
    ("Agno's AgentOS (runs a second)", "agno", "throughput", "runs", "the run, in SQLite, once it has ended"),
    (
        "Pydantic AI's AG-UI adapter (runs a second)",
        "pydantic_ai",
        "throughput",
        "runs",
        "nothing: the client has the history",
    ),
    ("elsai, a served prompt at 30 turns (ms)", "elsai", "long_conversation", "after_30_ms", ""),
    ("elsai, a served prompt at 3,000 turns (ms)", "elsai", "long_conversation", "after_3000_ms", ""),
    ("elsai, with 1,000 streams open in mid-reply (MB)", "elsai", "open_streams", "streams_mb", ""),
    ("elsai, after 1,000 sessions (MB)", "elsai", "sessions", "early_mb", ""),
    ("elsai, after 10,000 sessions (MB)", "elsai", "sessions", "late_mb", ""),
]
EVAL_ROWS = [
    ("elsai, each a log in memory (s)", "elsai", "memory", "wall_s"),
    ("elsai, each a log synced to SQLite (s)", "elsai", "sqlite", "wall_s"),
    ("pydantic-evals with Pydantic AI, which keeps no log (s)", "pydantic_ai", "memory", "wall_s"),
    ("`grade` on those SQLite logs (s)", "elsai", "sqlite", "grade_s"),
    ("The memory that it adds (MB)", "elsai", "sqlite", "grade_mb"),
]
SEARCHING_ROWS = {
    "label_ms": "A page of 50 by label (ms)",
    "status_ms": "By status (ms)",
    "tool_ms": "By tool (ms)",
    "stats_s": "`elsai stats`, with the process's start (s)",
    "index_s": "Making the index from nothing, once (s)",
}
WORKING_ROWS = {
    "percent": "Idle (% of a core)",
    "median": "From `submit` in another process until it is begun, median (ms)",
    "p95": "The same, 95th percentile (ms)",
}
IDLE_ROWS = {
    "percent": "An idle worker (% of a core)",
    "bare_percent": "The same, with none asleep (% of a core)",
    "mb": "Its memory (MB)",
    "bare_mb": "The same, with none asleep (MB)",
    "median": "From a timer's moment to the next step, median (ms)",
    "worst": "The same, worst (ms)",
}
COUNTING_ROWS = {
    "page_ms": "A page of 50",
    "tenant_ms": "Of one tenant, from the middle",
    "failed_ms": "Of its failed runs",
    "day_ms": "Its totals for a day",
    "failed_day_ms": "Those of its failed runs",
}
INDEXING_ROWS = {
    "cpu_us": "CPU for each log (µs)",
    "indexing_s": "A server's first listing of 20,000 logs comes after (s)",
    "listing_ms": "The longest wait for a 503 or a listing (ms)",
    "usual_run_ms": "A served run before that, median (ms)",
    "run_ms": "Meanwhile, median (ms)",
    "longest_run_ms": "Meanwhile, the longest (ms)",
}
DRAIN_ROWS = {
    "seconds": "Until all have run (s)",
    "at_once": "The most steps at once",
    "median": "From a new prompt's `submit` until it is begun, median (ms)",
    "worst": "The same, worst (ms)",
}
WAITING_ROWS = {
    "signal_ms": "From a signal in another process to the next step, median (ms)",
    "sleep_ms": "From the end of a sleep to the next step, median (ms)",
    "mb": "The memory that they add (MB)",
    "threads": "The process's threads",
    "percent": "The idle process (% of a core)",
}
SUBSCRIBED_ROWS = {
    "async": "A durable turn, async",
    "sync": "A durable turn, sync call",
    "async_subscriber": "A durable turn, async, with an async subscriber",
    "one_turn": "A whole async call of one turn",
}
BACKLOG_UNITS = {"seconds": "s", "peak_mb": "peak MB"}


def figure(value):
    if value is None:
        return ""
    return format(value, ",.0f" if value >= 20 else ".1f" if value >= 1 else ".2g")


def table(head, rows):
    first, *others = (f"| {' | '.join(line)} |\n" for line in (head, *rows))
    return "".join([first, "|---" * len(head) + "|\n", *others])


def best(results, workload, key):
    """Each framework in whichever of its variants does best."""
    found = {
        name: [r[key] for r in results.get(name, {}).get(workload, {}).values() if key in r] for name in NAMES
    }
    return {name: min(values) for name, values in found.items() if values}


def ratios(results):
    for title, workload, key, durable in ROWS:
        figures = best(results, workload, key)
        peers = [
            value
            for name, value in figures.items()
            if name != "elsai" and (name == "langgraph" or not durable)
        ]
        if "elsai" in figures:
            yield title, figures, min(peers) / figures["elsai"] if peers else None


def by_column(corner, rows, columns):
    lines = [
        [title, *(count_or_figure(each[key]) for each in columns.values())] for key, title in rows.items()
    ]
    return table([corner, *columns], lines)


def count_or_figure(value):
    return f"{value:,}" if isinstance(value, int) else figure(value)


def subscribed_table(by_call):
    rows = []
    for call, each in by_call.items():
        cpu = [figure(each["without_us"]), figure(each["with_us"])]
        rows.append([SUBSCRIBED_ROWS[call], *cpu, f"{each['cpu_ratio']:.2f}x", f"{each['wall_ratio']:.2f}x"])
    return table(["On SQLite", "CPU without (µs)", "CPU with one (µs)", "Ratio of CPU", "Of wall time"], rows)


def backlogs_table(by_title):
    sizes = next(iter(by_title.values()))
    head = [f"{size} events ({unit})" for unit in BACKLOG_UNITS.values() for size in sizes]
    rows = [
        [title, *(figure(by_size[size][key]) for key in BACKLOG_UNITS for size in sizes)]
        for title, by_size in by_title.items()
    ]
    return table(["Draining a backlog", *head], rows)


def console_table(count, by_store):
    rows = [
        [title, *(f"{each[title]['ms']:.0f} ({each[title]['cpu_ms']:.0f})" for each in by_store.values())]
        for title in next(iter(by_store.values()))
    ]
    return table([f"Among {count} logs, ms (of the server's CPU)", *by_store], rows)


def workspace_tables(results):
    def times(each):
        if not each.get("has_ended", True):
            return "stopped at its limit"
        return f"{figure(each['ms'])} ({figure(each['cpu_ms'])})"

    snapshots = [[title, *map(times, pair)] for title, pair in results["snapshots"].items()]
    growth = [
        "The store's growth for a change to one file (kB)",
        *(figure(e["kb"]) for e in results["growth"]),
    ]
    searches = [
        [title, *map(times, (own, *peers)), f"{own['ms'] / peers[0]['ms']:.1f}x"]
        for title, (own, *peers) in results["searches"].items()
    ]
    first = table(["Milliseconds (of CPU)", "elsai", "A shadow git repository"], [*snapshots, growth])
    second = table(["A search, likewise", "`grep`", "ripgrep", "`git grep`", "`grep` over ripgrep"], searches)
    return f"{first}\n{second}"


def peers_tables(results):
    rows = [
        [title, *(figure(figures.get(name)) for name in NAMES), f"{ratio:.1f}x" if ratio else ""]
        for title, figures, ratio in ratios(results)
    ]
    stores = [
        [
            f"{NAMES[name]} {variant}".strip(),
            *(figure(run.get(key)) for key in ("cpu_us", "kb")),
            results[name]["crash"][variant].get("fate", "the resume fails"),
        ]
        for name in NAMES
        for variant, run in results.get(name, {}).get("durable 100", {}).items()
    ]
    return {
        "peers": table(["Less is better", *NAMES.values(), "Lead"], rows),
        "stores": table(
            ["Store", "CPU per turn (µs)", "On disk (kB)", "Finished calls after a kill"], stores
        ),
        "setting": results["setting"] + "\n",
    }


def steps_table(results):
    steps = []
    for variant, title in (("sync", "a plain function"), ("async", "an async function")):
        own, *peers = (
            results.get(name, {}).get("steps", {}).get(variant, {}).get("cpu_us") for name in STEPPERS
        )
        lead = f"{min(filter(None, peers)) / own:.1f}x" if any(peers) else ""
        steps.append([f"CPU per durable step, {title} (µs)", *map(figure, [own, *peers]), lead])
    return table(["Less is better", *STEPPERS.values(), "Lead"], steps)


def serving_table(results):
    serving = [
        [title, figure(results.get(name, {}).get("serving", {}).get(workload, {}).get(key)), kept]
        for title, name, workload, key, kept in SERVING_ROWS
    ]
    return table(["One server process", "Figure", "What it keeps"], serving)


def render_sections(results):
    """Those that can be measured alone, so each says when it was."""
    blocks = {}
    measured = results.get("elsai", {})
    if "steps" in measured:
        blocks["steps"] = steps_table(results)
    if "serving" in measured:
        blocks["serving"] = serving_table(results)
    if sleeping := results.get("sleeping"):
        idle = by_column("Runs asleep", IDLE_ROWS, sleeping["idle"])
        drain = by_column("Timers due at once", DRAIN_ROWS, sleeping["drain"])
        blocks["sleeping"] = f"{idle}\n{drain}"
    for count, by_name in results.get("waiting", {}).items():
        columns = {STEPPERS[name]: figures for name, figures in by_name.items()}
        blocks["waiting"] = by_column(f"With {count} runs waiting; less is better", WAITING_ROWS, columns)
    if subscribed := results.get("subscribed"):
        blocks["subscribed"] = subscribed_table(subscribed["turn"])
    if budgets := results.get("budgets"):
        rows = [
            [title, figure(each["without_us"]), figure(each["with_us"]), f"{each['cpu_ratio']:.2f}x"]
            for title, each in budgets["turn"].items()
        ]
        blocks["budgets"] = table(["On SQLite", "CPU without (µs)", "CPU with one (µs)", "Ratio"], rows)
    if backlogs := results.get("backlogs"):
        blocks["backlogs"] = backlogs_table(backlogs)
    if workspace := results.get("workspace"):
        blocks["workspace"] = workspace_tables(workspace)
    for count, columns in results.get("counting", {}).items():
        blocks["counting"] = by_column(f"Among {count} runs (ms)", COUNTING_ROWS, columns)
    for columns in results.get("indexing", {}).values():
        blocks["indexing"] = by_column("Making the index", INDEXING_ROWS, columns)
    for count, by_store in results.get("console", {}).items():
        blocks["console"] = console_table(count, by_store)
    if protocols := results.get("protocols"):
        rows = [
            [title, figure(each["runs"]), figure(each["ag_ui"]), f"{each['ratio']:.2f}x"]
            for title, each in protocols["throughput"].items()
        ]
        blocks["protocols"] = table(["More is better", "Runs a second", "AG-UI beside it", "Ratio"], rows)
    dated = {name: f"{text}\n{results['occasion']}.\n" for name, text in blocks.items()}
    return (peers_tables(results) | dated) if "start" in measured else dated


def render(results):
    scales = [
        [title, *(f"{size:,}: {figure(value)}" for size, value in pair)]
        for title, pair in results.get("scaling", {}).items()
    ]
    watching = [
        [title, *(figure(figures[key]) for figures in results["watching"][workload].values())]
        for title, workload, key in WATCHING_ROWS
        if "watching" in results
    ]
    searches = {
        f"{store}, {count}": figures
        for store, by_count in results.get("searching", {}).items()
        for count, figures in by_count.items()
    }
    searching = [
        [title, *(figure(each[key]) for each in searches.values())] for key, title in SEARCHING_ROWS.items()
    ]
    workers = results.get("working", {}).get("worker", {})
    working = [
        [title, *(figure(each[key]) for each in workers.values())] for key, title in WORKING_ROWS.items()
    ]
    evals = [
        [
            title,
            *(
                figure(results.get(name, {}).get(f"evals {n}", {}).get(place, {}).get(key))
                for n in (1000, 10_000)
            ),
        ]
        for title, name, place, key in EVAL_ROWS
    ]
    return {
        "evals": table(["Trials", "1,000", "10,000"], evals),
        "searching": table(["Logs", *searches], searching),
        "working": table(["A worker beside 100,000 logs", *workers], working),
        "watching": table(["Watchers", "SQLite", "PostgreSQL"], watching),
        "scaling": table(["Workload", "Usual size", "Ten times it"], scales),
        **render_sections(results),
    }


def chart(results):
    bars = [(re.sub(r" \(.*", "", title), ratio) for title, _, ratio in ratios(results) if ratio]
    scale, parts = 330 / max(ratio for _, ratio in bars), []
    for row, (title, ratio) in enumerate(bars):
        y, colour = 44 + 26 * row, "#2f5fd8" if ratio >= 1 else "#c42b3c"
        parts.append(f'<text x="340" y="{y + 13}" text-anchor="end">{title}</text>')
        parts.append(
            f'<rect x="350" y="{y}" width="{ratio * scale:.0f}" height="17" rx="3" fill="{colour}"/>'
        )
        parts.append(
            f'<text x="{356 + max(ratio, 1) * scale:.0f}" y="{y + 13}" font-weight="bold">{ratio:.1f}x</text>'
        )
    height = 56 + 26 * len(bars)
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="740" height="{height}" '
            'font-family="sans-serif" font-size="13">',
            '<rect width="100%" height="100%" fill="white"/>',
            '<text x="370" y="22" text-anchor="middle" font-weight="bold">'
            "The best peer's cost over elsai's; the line is 1x</text>",
            *parts,
            f'<path d="M{350 + scale:.0f} 36V{height - 12}" stroke="#1b2130" stroke-dasharray="3"/>',
            "</svg>\n",
        ]
    )


def fill(page: Path, name: str, text: str):
    block = rf"(?s)(<!-- {name} -->\n).*?(<!-- end -->)"
    page.write_text(re.sub(block, lambda match: match[1] + text + match[2], page.read_text("utf-8")), "utf-8")


def publish_headlines(results, docs: Path):
    lead = {title: f"{ratio:.1f}x" for title, _, ratio in ratios(results) if ratio}
    own = {title: figure(figures["elsai"]) for title, figures, _ in ratios(results)}
    rows = [[title, own[title], lead[title]] for title in lead if any(w in title for w in HEADLINES)]
    fill(
        docs.parent / "README.md",
        "headline",
        table(["The framework's own cost", "elsai", "Lead over the best peer"], rows),
    )
    (docs / "reference" / "performance.svg").write_text(chart(results), "utf-8")
