"""Scanning a folder into a tree, comparing trees, and making a folder as one has it."""
