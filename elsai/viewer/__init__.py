"""The debugger page, behind `elsai view`. Private."""

from elsai.viewer._page import render

__all__ = ["render"]
