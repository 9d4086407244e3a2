"""What it takes to confine a workspace's commands in another way."""

from elsai._workspace.commands.sandboxes import Sandbox, ShellCommand

__all__ = ["Sandbox", "ShellCommand"]
