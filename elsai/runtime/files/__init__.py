"""Workspaces, as part of a log.

Each change to a workspace is a `FilesChangedEvent` in the top-level log, whoever's call has made it. That
names a tree, whose blobs are stored in its commit. `places` has the two kinds of folder that a workspace may
be in, `open_workspace` keeps one in step with the log, `kit` has its tools, and `rewinding` takes it back.
"""
