"""The tools that read, write, edit and search files."""
