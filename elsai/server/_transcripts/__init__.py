"""Conversations and their questions as an operator reads them, at a cost that does not grow with a log."""
