"""Searching for a better system prompt, and testing it on cases that the search never saw."""
