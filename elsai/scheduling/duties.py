"""All that a worker does for some agents: it drives their logs, fires their schedules and delivers events."""

from collections.abc import Sequence

from elsai.agent._agent import session_of
from elsai.errors import ConfigError
from elsai.runtime import AgentDefinition, is_in_a_trial
from elsai.runtime.delivery.subscriber import Recipient
from elsai.scheduling.roster import Roster
from elsai.scheduling.scheduler import Scheduler
from elsai.scheduling.timetable import Timetable


def with_all_duties(roster: Roster, loop: Scheduler, all_rosters: Sequence[Roster] = ()) -> Scheduler:
    """Add schedules and deliveries to a roster's loop. `all_rosters` are the worker's, one for each store."""
    timetable = Timetable(roster, loop)
    recipients = [] if is_in_a_trial() else _recipients_for(roster, all_rosters)
    if not recipients:
        return timetable
    from elsai.scheduling.deliveries import DeliveryLoop  # most workers never need it

    return DeliveryLoop(recipients, roster.store, timetable)


def _recipients_for(roster: Roster, all_rosters: Sequence[Roster]) -> list[Recipient]:
    """List the durable subscribers whose backlogs may be in this roster's store.

    A workflow's function may call any agent, and that agent's log is then in the workflow's store. So where
    there is a workflow, the subscribers of the worker's other agents count too.
    """
    agents = _agents_of(roster)
    recipients = _recipients_of(agents)
    if any(agent.workflow is not None for agent in agents):
        of_the_worker = [each for other in all_rosters for each in _recipients_of(_agents_of(other))]
        recipients += _unambiguous(of_the_worker)
    by_kind: dict[str, Recipient] = {}
    for recipient in recipients:
        first = by_kind.setdefault(recipient.kind, recipient)
        if first is not recipient and first.subscriber is recipient.subscriber:
            by_kind[recipient.kind] = first.also_for(recipient)
    return list(by_kind.values())


def _agents_of(roster: Roster) -> list[AgentDefinition]:
    """List its agents, and all that they are known to call or hand off to."""
    found = [session_of(agent).definition for agent in roster.agents.values()]
    for definition in found:
        others = [*(each.definition for each in definition.sub_agents()), *definition.team()]
        found += [other for other in dict.fromkeys(others) if other not in found]
    return found


def _recipients_of(agents: list[AgentDefinition]) -> list[Recipient]:
    """List their durable subscribers. Two that their store could not tell apart are a mistake."""
    by_kind: dict[str, Recipient] = {}
    for agent in agents:
        for recipient in agent.recipients:
            first = by_kind.setdefault(recipient.kind, recipient)
            if first.subscriber is not recipient.subscriber:
                raise ConfigError(
                    f"Two agents named {agent.name!r} have a durable subscriber named "
                    f"{recipient.subscriber.name!r}. Rename one, or give both the same subscriber."
                )
    return [recipient for agent in agents for recipient in agent.recipients]


def _unambiguous(recipients: list[Recipient]) -> list[Recipient]:
    """Leave out those that a store could not tell apart, since one might get what is owed to the other."""
    by_kind: dict[str, Recipient] = {}
    ambiguous = set()
    for recipient in recipients:
        first = by_kind.setdefault(recipient.kind, recipient)
        if first.subscriber is not recipient.subscriber:
            ambiguous.add(recipient.kind)
    return [recipient for recipient in recipients if recipient.kind not in ambiguous]
