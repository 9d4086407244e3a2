"""The debugger's page, behind `elsai view`, and the console that is made of the same files. Private."""

from elsai.viewer._changes import Diffs
from elsai.viewer._comparison import comparison_of
from elsai.viewer._page import render, render_in_pieces
from elsai.viewer._reading import Reading

__all__ = ["Diffs", "Reading", "comparison_of", "render", "render_in_pieces"]
