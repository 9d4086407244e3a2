"""The rules of the loop, one file for each phase: `model`, `tools`, `trim` and `retry`.

Each of those holds its part of the state, the `on_…` functions that fold its events, and its `decide`.
An `on_…` function raises `ValueError` for an event that breaks a rule, before it has changed anything.
"""
