"""A sample of random lives of an agent with every feature. `tools/together` runs many more."""

from hypothesis import settings

from tests.together import Together, TogetherOnSQLite

TestInMemory = Together.TestCase
TestInMemory.settings = settings(max_examples=25, stateful_step_count=30)

TestOnSQLite = TogetherOnSQLite.TestCase
TestOnSQLite.settings = settings(max_examples=5, stateful_step_count=25)
