"""What the Runs screen asks for: runs with their totals, and logs, of which some have no run."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from itertools import islice, pairwise
from typing import Any, Literal, get_args
from zoneinfo import ZoneInfo

import attrs
from starlette.datastructures import QueryParams
from starlette.responses import Response

from elsai._util.text import brief
from elsai.core import events as e
from elsai.core.summary import Overview
from elsai.errors import ConfigError, LogFormatError
from elsai.runtime.definition.cron import check_timezone
from elsai.server._conversations.attachments import words_of
from elsai.server._conversations.service import Service
from elsai.server._http.exchange import Exchange
from elsai.server._http.openapi import Endpoint
from elsai.server._http.responses import json_response
from elsai.server._protocols.console.filters import FILTERS, choice_in, filter_in, number_in, text_in
from elsai.server._protocols.console.periods import periods_between
from elsai.server._protocols.console.routes import AN_OBJECT, in_query, route, row_of
from elsai.stores import Store
from elsai.stores._query.catalog import catalog_of, no_progress
from elsai.stores._query.entries import Entry
from elsai.stores._query.families import Found
from elsai.stores._query.filter import LogFilter, origin_of
from elsai.stores._query.report import RunReport, figures_of
from elsai.stores._query.runs import RunSearch, says
from elsai.stores._query.tally import Figures, SortKey

PAGE = 50

_LAST_PAGE = 10**6
_GROUPS = 6
_SEARCH_DEPTH = 250  # runs, each of which is read. The page can ask for more
_MAX_WORDS = 200
_BY_LABEL = "label:"
_LIKELY_OWNERS = ("tenant", "caller", "user")
_ORIGINS: tuple[Literal["fork", "trial"], ...] = ("fork", "trial")


def endpoints(service: Service) -> list[Endpoint]:
    """List the routes."""
    for_runs = in_query(
        *FILTERS, "text", "depth", "max_score", "forks", "zone", "by", "sort", "order", "page"
    )
    return [
        route("GET", "/console/runs", runs, AN_OBJECT, options=for_runs),
        route("GET", "/console/logs", logs, AN_OBJECT, options=in_query(*FILTERS, "text", "origin", "page")),
    ]


async def runs(exchange: Exchange) -> Response:
    """Give a page of the runs that pass the filters, and the figures of them all, over time and by group."""
    return json_response(await exchange.service.searches.run(_runs, exchange))


def _runs(exchange: Exchange) -> dict[str, Any]:
    query, store = exchange.request.query_params, exchange.service.store
    asked_for = attrs.evolve(filter_in(query), max_score=_score_in(query), forks="forks" in query)
    if asked_for.since and asked_for.before and asked_for.since >= asked_for.before:
        raise ConfigError("The period must begin before it ends.")
    search = RunSearch(store, exchange.sight.narrowed(asked_for), no_progress)
    report, searched_only = _report_of(store, search, query)

    found = report.page(
        choice_in(query, "sort", get_args(SortKey)) or "started",
        descending=choice_in(query, "order", ("ascending", "descending")) != "ascending",
        skip=_rows_before_the_page(query),
        count=PAGE,
    )
    unit, periods = _over_time(report, asked_for, _zone_in(query))
    total = Figures()
    for period in periods:
        total.add(period["figures"])
    settled = {**exchange.person.labels, **(asked_for.labels or {})}
    return {
        "runs": [_row_of_run(store, each) for each in found],
        "page_size": PAGE,
        "total": total,
        "unit": unit,
        "periods": periods,
        "breakdown": _breakdown(report, query.get("by") or _likely_grouping(found, settled)),
        "searched_only": searched_only,
    }


def _report_of(store: Store, search: RunSearch, query: QueryParams) -> tuple[RunReport, int | None]:
    """A search for text reads each run, so it stops at some depth. That is given too, if any lie beyond."""
    text = text_in(query)
    if text is None:
        return RunReport.of(search), None
    depth = number_in(query, "depth", _SEARCH_DEPTH, 10**9)
    latest = search.runs(page=depth + 1)
    matches = [
        found
        for found in islice(latest, depth)
        if _is_named(text, found.session_id, found.overview) or says(store, found, text)
    ]
    return RunReport(search, matches), None if next(latest, None) is None else depth


def _is_named(text: str, name: str, overview: Overview) -> bool:
    return any(text.casefold() in each.casefold() for each in (name, *overview.labels.values()))


def _over_time(report: RunReport, wanted: LogFilter, zone: tzinfo) -> tuple[str, list[dict[str, Any]]]:
    now = datetime.now(UTC)
    first, last = report.span() or (now, now)
    before = wanted.before or max(now, last, wanted.since or now) + timedelta(microseconds=1)
    since = wanted.since or min(first, before - timedelta(hours=1))
    unit, edges = periods_between(since, before, zone)
    return unit, [
        {"since": start, "before": end, "figures": figures}
        for (start, end), figures in zip(pairwise(edges), report.over_time(edges), strict=True)
    ]


def _likely_grouping(found: list[Found], settled: Mapping[str, str]) -> str:
    """Go by whom the runs are for, unless they are all for the same."""
    in_use = {key for each in found for key in each.overview.labels} - settled.keys()
    return next((_BY_LABEL + key for key in _LIKELY_OWNERS if key in in_use), "agent")


def _breakdown(report: RunReport, by: str) -> dict[str, Any]:
    """Give the groups that have failed most, or else cost most, and the `rest` as one."""
    if by != "agent" and not by.startswith(_BY_LABEL):
        raise ConfigError(f"by is agent or label:KEY, not {by!r:.60}.")
    groups = report.by_group(None if by == "agent" else by.removeprefix(_BY_LABEL))
    names = sorted(
        groups, key=lambda name: (-groups[name].failed, -groups[name].cost, -groups[name].runs, name)
    )
    shown = names if len(names) <= _GROUPS else names[: _GROUPS - 1]
    rest = Figures()
    for name in names[len(shown) :]:
        rest.add(groups[name])
    return {
        "by": by,
        "groups": [{"name": name, "figures": groups[name]} for name in shown],
        "rest": {"count": len(names) - len(shown), "figures": rest},
    }


def _row_of_run(store: Store, found: Found) -> dict[str, Any]:
    opening = _event_at(store, found.session_id, found.run.first_seq)
    ending = _event_at(store, found.session_id, found.run.last_seq) if found.status == "error" else None
    error = ending.error if isinstance(ending, e.AfterInvocationEvent) else None
    return attrs.asdict(found.info(), recurse=False) | {
        "known_cost": figures_of(found).cost,
        "origin": origin_of(found.overview),
        "prompt": _prompt_of(opening),
        "error": None if error is None else brief(str(error), _MAX_WORDS),
    }


def _event_at(store: Store, name: str, seq: int | None) -> e.Event | None:
    """A damaged log is still listed."""
    with suppress(LogFormatError):
        return next(store.read(name, seq - 1), None) if seq else None
    return None


def _prompt_of(opening: e.Event | None) -> str | None:
    if not isinstance(opening, e.BeforeInvocationEvent):
        return None
    prompts = [words_of(message["content"]) for message in opening.messages if message["role"] == "user"]
    return brief(" ".join(prompts), _MAX_WORDS) or None


def _score_in(query: QueryParams) -> float | None:
    try:
        return float(query["max_score"]) if "max_score" in query else None
    except ValueError:
        raise ConfigError(f"max_score is a number from 0 to 1, not {query['max_score']!r:.60}.") from None


def _zone_in(query: QueryParams) -> tzinfo:
    name = query.get("zone", "UTC")
    check_timezone(name)
    return ZoneInfo(name)


def _rows_before_the_page(query: QueryParams) -> int:
    return (number_in(query, "page", 1, _LAST_PAGE) - 1) * PAGE


async def logs(exchange: Exchange) -> Response:
    """Give a page of logs, the latest to be created first. `text` is looked for in names and labels."""
    return json_response(await exchange.service.searches.run(_page_of_logs, exchange))


def _page_of_logs(exchange: Exchange) -> dict[str, Any]:
    skip = _rows_before_the_page(exchange.request.query_params)
    found = list(islice(_logs(exchange), skip, skip + PAGE + 1))
    of_forks = RunSearch(exchange.service.store, LogFilter(forks=True, children=True), no_progress)
    return {"logs": [_row_of_log(each, of_forks) for each in found[:PAGE]], "more": len(found) > PAGE}


def _row_of_log(entry: Entry, of_forks: RunSearch) -> dict[str, Any]:
    """A fork's own line counts what it has copied too, which would seem to have been paid for twice."""
    row = row_of(entry.info) | {"origin": origin_of(entry.overview)}
    if entry.overview.sources:
        own = [found.info() for found in of_forks.in_log(entry.session_id)]
        costs = [run.cost for run in own if run.cost is not None]
        row["turns"] = sum(run.turns for run in own)
        row["tokens"] = sum(run.tokens for run in own)
        row["cost"] = sum(costs) if len(costs) == len(own) else None
    return row


def _logs(exchange: Exchange) -> Iterator[Entry]:
    query = exchange.request.query_params
    text = text_in(query)
    wanted = exchange.sight.narrowed(
        attrs.evolve(filter_in(query), origin=choice_in(query, "origin", _ORIGINS))
    )
    for entry in catalog_of(exchange.service.store).candidates(wanted, None, None if text else PAGE + 1):
        is_a_match = text is None or _is_named(text, entry.session_id, entry.overview)
        if is_a_match and wanted.passes(entry.info, entry.overview):
            yield entry
