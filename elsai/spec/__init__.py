"""Agent files: YAML, TOML or JSON."""

from elsai.spec._load import load_agent

__all__ = ["load_agent"]
