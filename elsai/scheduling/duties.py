"""All that a worker does for some agents: it drives their logs, fires their schedules and delivers events."""

from collections.abc import Iterator

from elsai.agent._agent import session_of
from elsai.errors import ConfigError
from elsai.runtime import AgentDefinition, is_in_a_trial
from elsai.runtime.delivery.subscriber import Recipient
from elsai.scheduling.roster import Roster
from elsai.scheduling.scheduler import Scheduler
from elsai.scheduling.timetable import Timetable


def with_all_duties(roster: Roster, loop: Scheduler) -> Scheduler:
    """Add the others to a loop that drives logs."""
    timetable = Timetable(roster, loop)
    recipients = [] if is_in_a_trial() else _recipients_of(roster)
    if not recipients:
        return timetable
    from elsai.scheduling.deliveries import DeliveryLoop  # most workers never need it

    return DeliveryLoop(recipients, roster.store, timetable)


def _recipients_of(roster: Roster) -> list[Recipient]:
    """List the durable subscribers of these agents, and of all that they are known to call or hand off to.

    Each also stands for one of its name on an agent that has none, which no worker can be given.
    """
    by_kind: dict[str, Recipient] = {}
    for definition in _agents_under([session_of(agent).definition for agent in roster.agents.values()]):
        for recipient in definition.recipients:
            if by_kind.setdefault(recipient.kind, recipient).subscriber is not recipient.subscriber:
                raise ConfigError(
                    f"Two agents named {definition.name!r} have a durable subscriber named "
                    f"{recipient.subscriber.name!r}. Rename one, or give both the same subscriber."
                )
    for recipient in list(by_kind.values()):
        namesakes = {
            each.subscriber for each in by_kind.values() if each.subscriber.name == recipient.subscriber.name
        }
        nameless = Recipient(recipient.subscriber, None, recipient.subscribed.agent_labels)
        if len(namesakes) == 1:
            by_kind.setdefault(nameless.kind, nameless)
    return list(by_kind.values())


def _agents_under(definitions: list[AgentDefinition]) -> Iterator[AgentDefinition]:
    for definition in definitions:
        yield definition
        others = [*(each.definition for each in definition.sub_agents()), *definition.team()]
        definitions += [other for other in dict.fromkeys(others) if other not in definitions]
