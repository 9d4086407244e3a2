"""The guards that an invocation logs, so that nobody goes on with it who lacks one."""

from collections import Counter
from collections.abc import Collection, Iterator

from msgspec import Struct
from msgspec.structs import replace

from elsai.core import events as e
from elsai.core.data.revision import FIRST_REVISION
from elsai.core.state import State
from elsai.errors import TakeoverError
from elsai.hooks._registry import MODEL_CALL_EVENTS, HookTable
from elsai.runtime.definition.agent import SubAgent
from elsai.runtime.definition.team import Team


def guards_of(team: Team) -> tuple[e.Guard, ...]:
    """List the guards of every member and of its sub-agents, and those of the agents that it works for."""
    is_alone = len(team.known_agents) == 1 and not team.inherited_hooks
    if is_alone and not team.first.hooks:
        return ()
    return tuple(
        e.Guard(hook.name, kind.__name__, owner.member, hook.is_inherited, owner.sub_agent, hook.origin)
        for owner, hooks in _tables_of(team)
        for kind in hooks
        for hook in hooks.guards_on(kind)
    )


def added_guards(team: Team, state: State) -> tuple[e.Guard, ...]:
    """List the guards that the team has, and that the invocation has not logged yet."""
    added = Counter(guards_of(team)) - Counter(state.current.guards)
    logged = state.current.guards
    return tuple(
        guard for guard in added.elements() if not any(_may_have_moved(old, guard) for old in logged)
    )


def lacking_guards(team: Team, state: State) -> list[e.Guard]:
    """List the guards that the invocation needs, and the team does not have."""
    lacking = [*_lacking_named_guards(team, state), *_lacking_unnamed_guards(team, state)]
    return [guard for guard in lacking if guard.hook not in state.current.without_hooks]


def require_guards(team: Team, state: State, without_hooks: Collection[str]) -> None:
    """Refuse a team that lacks one of the invocation's guards, unless that is let go by name."""
    lacking = [guard for guard in lacking_guards(team, state) if guard.hook not in without_hooks]
    if not lacking:
        return
    described = "; ".join(dict.fromkeys(map(_describe, lacking)))
    names = list(dict.fromkeys(guard.hook for guard in lacking))
    raise TakeoverError(
        f"Log {state.session_id!r} ran under guards that this agent lacks: {described}. Is it the right "
        f"agent? If they are gone on purpose, resume with without_hooks={names!r}, or --without-hook NAME."
    )


class _Owner(Struct, frozen=True):
    """Whose a hook is, as a `Guard` says it."""

    member: str | None = None
    sub_agent: str | None = None


def _tables_of(team: Team) -> list[tuple[_Owner, HookTable]]:
    """List the hooks that a run can come to. A workflow in Python declares none of its steps' agents."""
    tables = [(_Owner(), team.inherited_hooks), (_Owner(), team.first.hooks)]
    definitions = [team.first.definition]
    for member in team.others():
        tables.append((_Owner(member.definition.name), member.hooks))
        definitions.append(member.definition)
    for definition in definitions:
        for tool in definition.sub_agents():
            if tool.definition not in definitions:
                tables += _tables_in(tool)
                definitions += tool.definition.team()
    return tables


def _tables_in(tool: SubAgent) -> list[tuple[_Owner, HookTable]]:
    tables = {_Owner(None, tool.name): tool.hooks}
    for member in tool.definition.all_members():
        tables[_Owner(member.definition.name, tool.name)] = member.hooks
    return list(tables.items())


def _lacking_named_guards(team: Team, state: State) -> list[e.Guard]:
    """Guards are counted, since one function may make several. An agent that has left needs none."""
    if not state.current.guards:
        return []
    owners = {owner for owner, _ in _tables_of(team)}
    logged = Counter(state.current.guards)
    today = Counter(guards_of(team))
    spare = list((today - logged).elements())
    lacking = []
    for guard in (logged - today).elements():
        moved = next((other for other in spare if _may_have_moved(guard, other)), None)
        if moved is not None:
            spare.remove(moved)
        elif _Owner(guard.member, guard.sub_agent) in owners:
            lacking.append(guard)
    return lacking


def _may_have_moved(logged: e.Guard, today: e.Guard) -> bool:
    """Whether two guards are alike, except that one's function is nested and the other's is not."""
    only_one_is_nested = (logged.origin is None) != (today.origin is None)
    return only_one_is_nested and replace(logged, origin=today.origin) == today


def _lacking_unnamed_guards(team: Team, state: State) -> Iterator[e.Guard]:
    """A log of the first revision says only which events had hooks, so such a guard goes by its event."""
    current = state.current
    if current.opening.revision != FIRST_REVISION or current.forked_at:
        return
    never_happen = {kind.__name__ for kind in MODEL_CALL_EVENTS} if current.opening.workflow else set()
    for name, logged in ((None, current.opening.guarded), (state.active, current.active_guarded)):
        if (member := team.member(name)) is not None:
            for event in sorted(set(logged) - set(member.hooks.hooked_events()) - never_happen):
                yield e.Guard(event, event, name)


def _describe(guard: e.Guard) -> str:
    hook = "a hook" if guard.hook == guard.event else guard.hook
    if guard.inherited:
        return f"{hook} on {guard.event}, of the agent that called it"
    owner = guard.member or guard.sub_agent
    return f"{hook} on {guard.event}" + ("" if owner is None else f", of {owner}")
