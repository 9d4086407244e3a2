"""Each schedule: when it fires next, and what came of the last time."""

from contextlib import suppress
from typing import Any

from elsai.agent._agent import session_of
from elsai.errors import StoreError
from elsai.runtime.definition.cron import Cron
from elsai.runtime.definition.schedule import labels_for
from elsai.scheduling.firings import KIND, Progress, ScheduleRecord
from elsai.server._http.exchange import Exchange


def schedules_in_sight(exchange: Exchange) -> list[dict[str, Any]]:
    """List those whose logs an operator would see. With the token, other workers' too. This blocks."""
    service, person = exchange.service, exchange.person
    rows = []
    for agent_name, agent in service.agents.items():
        definition = session_of(agent).definition
        for schedule in definition.schedules:
            labels = {**definition.labels, **labels_for(schedule.name, schedule.labels)}
            if person.labels.items() <= labels.items():
                cron = Cron(" ".join(schedule.cron.split()), schedule.timezone)
                progress = _progress_of(exchange, agent_name, schedule.name) or Progress(
                    cron, service.store.now()
                )
                row = _row_of(exchange, agent_name, schedule.name, cron, progress)
                rows.append(row | {"labels": schedule.labels or {}})
    for record in service.store.records(KIND) if person.has_the_token else ():
        agent_name, _, name = record.key.rpartition("/")
        elsewhere = None if agent_name in service.agents else _progress_of(exchange, agent_name, name)
        if elsewhere is not None and elsewhere.removed is None:
            rows.append(_row_of(exchange, agent_name, name, elsewhere.cron, elsewhere))
    return rows


def _progress_of(exchange: Exchange, agent_name: str, name: str) -> Progress | None:
    with suppress(StoreError):  # a damaged record, of which the workers tell
        return ScheduleRecord(exchange.service.store, agent_name, name).read()
    return None


def _row_of(exchange: Exchange, agent_name: str, name: str, cron: Cron, progress: Progress) -> dict[str, Any]:
    """`next` is past if a firing is owed that no worker has made."""
    last: dict[str, Any] | None = None
    if progress.last is not None:
        head = exchange.sight.head(progress.last.log)
        last = {"due": progress.last.due, "log": None, "status": None}
        if head.exists:
            last |= {"log": head.session_id, "status": head.listed_status}
    return {
        "agent": agent_name,
        "name": name,
        "cron": cron.line,
        "timezone": cron.timezone,
        "labels": {},
        "next": next(progress.cron.times_after(progress.through), None),
        "last": last,
        "skipped_from": progress.skipped_from,
    }
