"""The tests by which graded_by_tests.py grades a trial."""

import unittest

from slug import slug


class Slugs(unittest.TestCase):
    """What the docstring of `slug` promises."""

    def test_a_title_loses_its_capitals_and_punctuation(self) -> None:
        """Two spaces make one hyphen."""
        assert slug("Hello,  World!") == "hello-world"
