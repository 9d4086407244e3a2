"""What a program imports that only builds an agent and calls it."""

from tests.costs.counting import assert_costs_as_recorded
from tests.support import python

PROGRAM = """
import builtins, sys

imported = set()
real_import = builtins.__import__

def note(name, globals=None, locals=None, fromlist=(), level=0):
    package = name.partition(".")[0]
    is_from_c_code = fromlist == []
    if package != "elsai" and not is_from_c_code and (globals or {}).get("__name__", "").startswith("elsai"):
        imported.add(package)
    return real_import(name, globals, locals, fromlist, level)

builtins.__import__ = note

from elsai import Agent
from elsai.models import ModelResponse

def add(a: int, b: int) -> int:
    '''Add two numbers.'''
    return a + b

class Model:
    async def stream(self, request):
        call = {"toolUse": {"toolUseId": "1", "name": "add", "input": {"a": 1, "b": 2}}}
        block = call if len(request.messages) == 1 else {"text": "Done."}
        yield ModelResponse({"role": "assistant", "content": [block]})

assert Agent(Model(), tools=[add])("Go.").metrics.tools["add"].errors == 0
print(*(name for name in sys.modules if name.startswith("elsai")))
print(*imported)
"""


def test_its_modules_and_the_libraries_that_they_import():
    """What those libraries import in their turn is theirs to change."""
    own, libraries = python(PROGRAM).splitlines()
    assert_costs_as_recorded("modules", dict.fromkeys(own.split(), 1))
    assert_costs_as_recorded("libraries", dict.fromkeys(libraries.split(), 1))
