"""The Model Context Protocol, in which each agent is a tool.

The `mcp` package's server keeps a client's session, and the key to its open questions, in one process. Here
all that a later message needs goes out to the client and comes back with it, so any server can take that.
"""
