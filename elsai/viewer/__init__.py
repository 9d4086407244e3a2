"""The debugger's page, behind `elsai view`, and the console that is made of the same files. Private."""

from elsai.viewer._changes import Diffs, without_folders
from elsai.viewer._page import data_in_pieces, empty_page_with, render

__all__ = ["Diffs", "data_in_pieces", "empty_page_with", "render", "without_folders"]
