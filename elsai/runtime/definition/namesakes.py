"""Telling whether two agents' tools of one name are the same tool.

A log names a tool by its path, as `core/loop/standing.py` describes. Only the definitions say what is there.
"""

from collections.abc import Sequence

from elsai.core.loop.standing import name_of_place
from elsai.runtime.definition.agent import AgentDefinition
from elsai.tools._tool import Origin, Toolset, origin_of


def is_the_same_tool(
    top: AgentDefinition, name: str, path: Sequence[str], other_path: Sequence[str]
) -> bool | None:
    """Give `None` if nothing tells: for a workflow's steps, or for one code that was set up twice."""
    ones = _origins_at(top, name, path)
    others = _origins_at(top, name, other_path)
    if not ones or not others:
        return None
    if ones == others:
        return True
    has_the_same_code = any(one.code == other.code for one in ones for other in others)
    return None if has_the_same_code else False


def _origins_at(agent: AgentDefinition, name: str, path: Sequence[str]) -> list[Origin]:
    """Give the tool's origin, or those of the servers that may offer it. With none, it was not found."""
    place, *rest = path
    for member in agent.team():
        for sub_agent in member.sub_agents():
            if rest and name_of_place(sub_agent.name, member.name) == place:
                return _origins_at(sub_agent.definition, name, rest)
        if not rest and name_of_place(name, member.name) == place:
            if (tool := member.own_tools().get(name)) is not None:
                return [origin_of(tool)]
            return [origin_of(entry) for entry in member.tools if isinstance(entry, Toolset)]
    return []
