"""What it takes to confine a workspace's commands in another way."""

from elsai._workspace.sandboxes import Command, Sandbox

__all__ = ["Command", "Sandbox"]
