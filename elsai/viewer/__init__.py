"""The debugger's page, behind `elsai view`, and the console that is made of the same files. Private."""

from elsai.viewer._changes import Diffs, without_folders
from elsai.viewer._comparison import comparison_of
from elsai.viewer._page import data_in_pieces, render, render_in_pieces

__all__ = ["Diffs", "comparison_of", "data_in_pieces", "render", "render_in_pieces", "without_folders"]
