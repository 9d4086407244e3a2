"""What an agent's guards mean for its stream: nobody may read what a guard goes on to refuse."""

from msgspec import Struct

from elsai.core.events import AfterModelCallEvent, AfterToolCallEvent
from elsai.runtime.definition.agent import Member
from elsai.runtime.definition.team import Team
from elsai.runtime.output.outlet import Outlet


class StreamGuards(Struct, frozen=True):
    """How one run streams while one member answers."""

    holds_pieces: bool = False
    """Whether a reply's pieces wait until its hooks have run."""
    refuses_verdicts: bool = False
    """Whether a verdict on a reply is an error, once a stream's reader has had pieces of it."""
    shows_sub_agents: bool = True
    """Whether what sub-agents say is passed on, though guards will judge only what comes of it."""

    @classmethod
    def of(cls, team: Team, member: Member, outlet: Outlet) -> "StreamGuards":
        """Work it out from the hooks of those agents that have not asked to be streamed unguarded.

        A hook on every event is most often one that only looks, so it holds back no pieces from the run's own
        reader, who can be told of a verdict that came too late. Watchers and calling agents cannot.
        """
        tables = [each.hooks for each in (team.first, member) if not each.definition.stream_unguarded]
        if not any(tables):
            return _UNGUARDED
        names_replies = any(hooks.has_a_guard_that_names(AfterModelCallEvent) for hooks in tables)
        may_rule_on_results = any(hooks.guards_on(AfterToolCallEvent) for hooks in tables)
        may_rule_on_replies = any(hooks.guards_on(AfterModelCallEvent) for hooks in tables)
        holds_pieces = names_replies or (may_rule_on_replies and outlet.stream is None)
        sees_replies = any(AfterModelCallEvent in hooks for hooks in tables)
        return cls(
            holds_pieces=holds_pieces,
            refuses_verdicts=outlet.has_reader and sees_replies and not holds_pieces,
            shows_sub_agents=not (may_rule_on_replies or may_rule_on_results),
        )


_UNGUARDED = StreamGuards()
