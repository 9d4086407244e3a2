"""The shell tool, and the sandbox that confines its commands."""
