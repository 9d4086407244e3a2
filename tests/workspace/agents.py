"""Agents with workspaces, and ways to look at their files."""

import os
import stat

from elsai import Agent
from elsai.hooks import AfterToolCallEvent, FilesChangedEvent
from elsai.testing import ScriptedModel, tool_call
from tests.support import of_type


def write(path, content):
    return tool_call("write_file", path=path, content=content)


def edit(path, old, new):
    return tool_call("edit_file", path=path, old=old, new=new)


def read(path):
    return tool_call("read_file", path=path)


def shell(command, **options):
    return tool_call("shell", command=command, **options)


class Obedient:
    """A model that follows the script which it has last been given."""

    def __init__(self):
        self.script = ScriptedModel([])

    def stream(self, request):
        return self.script.stream(request)


class Coder:
    """An agent on one log, that can be told what calls to make."""

    def __init__(self, *tools, agent=None, model=None, **options):
        self.model = model or Obedient()
        self.agent = agent or Agent(self.model, tools=tools, **options)

    def does(self, *calls):
        """Make the calls in one invocation, and give the text of their results."""
        self.model.script = ScriptedModel([*calls, "Done."])
        seq = len(self.agent.log)
        assert str(self.agent("Go.")) == "Done."
        return texts_of(self.agent.log[seq:])

    def resumes(self):
        self.model.script = ScriptedModel(["Done."])
        seq = len(self.agent.log)
        self.agent.resume()
        return texts_of(self.agent.log[seq:])

    def fork(self, *arguments, **options):
        return Coder(agent=self.agent.fork(*arguments, **options), model=self.model)

    def changes(self):
        return [(event.cause, *event.paths) for event in of_type(self.agent, FilesChangedEvent)][1:]


def texts_of(events):
    results = (event.result for event in of_type(events, AfterToolCallEvent))
    return ["\n".join(block["text"] for block in result["content"]) for result in results]


def make(folder, files):
    """Write files, with their folders."""
    folder.mkdir(parents=True, exist_ok=True)
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def on_disk(folder):
    """All that is in a folder: each path's kind, mode, and content or target."""
    found = {}
    for parent, folders, files in os.walk(folder):
        for name in (*folders, *files):
            place = os.path.join(parent, name)
            mode = os.lstat(place).st_mode
            if stat.S_ISLNK(mode):
                what = ("link", os.readlink(place))
            elif stat.S_ISREG(mode):
                with open(place, "rb") as file:
                    what = ("file", mode & 0o777, file.read())
            else:
                what = ("folder" if stat.S_ISDIR(mode) else "special", mode & 0o777)
            found[os.path.relpath(place, folder)] = what
    return found


def contents_in(folder):
    return {path: what[2] for path, what in on_disk(folder).items() if what[0] == "file"}
