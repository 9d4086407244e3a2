"""Skills: instructions that a model reads only when it needs them."""

import logging
import os
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from elsai.errors import ConfigError
from elsai.tools._own import OwnTool
from elsai.tools._pages import page_of
from elsai.tools._skills.files import Skill, SkillSearch
from elsai.tools._tool import Marked, SkillSource

_PAGE_CHARACTERS = 40_000
_MAX_LISTED_FILES = 100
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
    `read_skill`. No script is ever run. A broken skill is left out, with a warning.

    Skills may lie six levels down. Of two with one name the first is used, so list a project's folder before
    a user's. Only text files of up to 1 MiB are read, and no hidden ones. When a trim drops what was read,
    its latest 100,000 characters move to the system prompt.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        if not isinstance(folder, str | os.PathLike):
            raise ConfigError(f"Skills takes the path of a folder, not {folder!r:.60}.")
        self._folder = Path(folder).expanduser()
        search = SkillSearch()
        self._skills = list(search.skills_in(self._folder))
        if not self._skills:
            complaint = f"There is no SKILL.md that can be used in {self._folder}, or in the folders in it."
            raise ConfigError(" ".join([complaint, *search.warnings]))
        for warning in search.warnings:
            logger.warning("%s", warning)

    def instructions(self, name: str) -> str:
        """Give a skill's instructions, to put in a prompt when a person asks for that skill.

        That is the only way to one with `disable-model-invocation`.
        """
        for skill in self._skills:
            if skill.name == name:
                return skill.body()
        raise ConfigError(f"There is no skill {name!r:.80} in {self._folder}.")

    def __repr__(self) -> str:
        return f"Skills({str(self._folder)!r})"


def skills_tool(sources: Sequence[SkillSource]) -> OwnTool | None:
    """Make the one tool that reads all of an agent's skills, unless they are all hidden from the model."""
    skills = {skill.name: skill for skill in _first_of_each_name(sources) if skill.is_for_models}
    if not skills:
        return None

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


def _first_of_each_name(sources: Sequence[SkillSource]) -> list[Skill]:
    skills: dict[str, Skill] = {}
    for source in sources:
        assert isinstance(source, Skills), "there is no other kind"
        for skill in source._skills:  # noqa: SLF001 (a function, so that the public class gains no name)
            first = skills.setdefault(skill.name, skill)
            if first is not skill and first.folder.resolve() != skill.folder.resolve():
                logger.warning(
                    "Two skills are named %r. %s is used, and not %s.", skill.name, first.folder, skill.folder
                )
    return list(skills.values())


def _instructions_of(skill: Skill) -> str:
    files = list(islice(skill.files(), _MAX_LISTED_FILES + 1))
    if len(files) > _MAX_LISTED_FILES:
        files[-1] = "and more"
    listing = f"\n\nIts files, which read_skill takes as `path`: {', '.join(files)}" if files else ""
    return skill.body() + listing
