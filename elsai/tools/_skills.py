"""Skills: instructions that a model reads only when it needs them."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from elsai.errors import ConfigError
from elsai.tools._from_schema import OwnTool
from elsai.tools._pages import page_of
from elsai.tools._skill_files import Skill, find_skills
from elsai.tools._tool import Marked, SkillSource

_PAGE_CHARACTERS = 40_000
_INTRODUCTION = "You have these skills. When one fits the task, first read it with read_skill, and follow it."
_PROPERTIES = {
    "name": {"type": "string", "description": "The skill."},
    "path": {"type": "string", "description": "One of its files. Leave it out for its instructions."},
    "offset": {"type": "integer", "minimum": 0, "description": "The character to begin at, in a long file."},
}

logger = logging.getLogger("elsai")


class Skills(SkillSource):
    """Put it in `tools=`. `folder` holds a `SKILL.md`, or folders that do.

    Their names and descriptions are read now, and shown to the model. It reads the rest on demand, with
    `read_skill`. No script is ever run.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        if not isinstance(folder, str | os.PathLike):
            raise ConfigError(f"Skills takes the path of a folder, not {folder!r:.60}.")
        warnings: list[str] = []
        self._folder = Path(folder).expanduser()
        self._skills = list(find_skills(self._folder, warnings))
        if not self._skills:
            raise ConfigError(f"There is no SKILL.md in {self._folder}, or in the folders in it.")
        for warning in warnings:
            logger.warning("%s", warning)

    def __repr__(self) -> str:
        return f"Skills({str(self._folder)!r})"


def skills_tool(sources: Sequence[SkillSource]) -> OwnTool:
    """Make the one tool that reads all of an agent's skills."""
    skills: dict[str, Skill] = {}
    for source in sources:
        assert isinstance(source, Skills), "there is no other kind"
        for skill in source._skills:  # noqa: SLF001 (a function, so that the public class gains no name)
            if skills.setdefault(skill.name, skill).folder != skill.folder:
                raise ConfigError(
                    f"Two skills are named {skill.name!r}: {skills[skill.name].folder} and {skill.folder}."
                )

    def read_skill(name: str, path: str | None = None, offset: float | None = None) -> Marked:
        if name not in skills:
            raise ValueError(f"There is no skill {name!r}. The skills are {', '.join(skills)}.")
        text = skills[name].read(path) if path else _instructions_of(skills[name])
        what = f"the file {path} of the skill {name}" if path else f"the skill {name}"
        where = f", from character {int(offset)}," if offset else ""
        return Marked(page_of(text, int(offset or 0), _PAGE_CHARACTERS), keep_as=what + where)

    tool = OwnTool("read_skill", "Read a skill, or one of its files.", _PROPERTIES, ["name"], read_skill)
    lines = [f"- {skill.name}: {skill.description}" for skill in skills.values()]
    tool.instructions = "\n".join([_INTRODUCTION, *lines])
    return tool


def _instructions_of(skill: Skill) -> str:
    files = skill.files()
    listing = f"\n\nIts files, which read_skill takes as `path`: {', '.join(files)}" if files else ""
    return skill.body() + listing
