"""What logs know workspaces and their tools by, and their one error. Others load only this."""

DEFAULT_NAME = "main"
"""The name of the top-level agent's workspace, unless it is given one."""

WORKSPACE = "workspace"
"""The `kit` of a tool that can change nothing but what snapshots have."""

OPEN_SHELL = "open shell"
"""The `kit` of a shell that can change more, as over a network."""

FILE_KITS = (WORKSPACE, OPEN_SHELL)
"""Those of all the tools that have a workspace."""


class FilesInConflictError(Exception):
    """Somebody else has changed files since the agent did. Its text names them."""
