"""How hooks are registered, and the order in which they run."""

import pytest

from elsai import Agent
from elsai import hooks as h
from elsai.errors import ConfigError
from tests.support import ADD, scripted


def test_the_event_type_comes_from_the_annotation_and_after_hooks_run_in_reverse():
    order = []

    class Provider:
        def register_hooks(self, registry):
            registry.add_callback(h.BeforeToolsEvent, lambda event: order.append("first before"))
            registry.add_callback(h.AfterToolsEvent, lambda event: order.append("first after"))

    agent, _ = scripted(ADD, "Done.", hooks=[Provider()])

    @agent.add_hook
    async def second(event: h.BeforeToolsEvent | h.AfterToolsEvent):
        order.append("second")

    agent("Go.")
    assert order == ["first before", "second", "second", "first after"]


def test_hooks_that_would_never_be_registered_are_refused():
    class Guards:
        async def register_hooks(self, registry): ...

    with pytest.raises(ConfigError, match="async"):
        Agent(hooks=[Guards()])
