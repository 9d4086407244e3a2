# yaml-language-server: $schema=../agent.schema.json
# Its tools come from an MCP server. It needs the mcp extra.
name: orders
model: ${ELSAI_MODEL:-local}
system_prompt: You answer questions about orders. Use your tools.
tools:
  - mcp: {command: python, args: [orders_server.py]}
    approval: [cancel_order]
limits: {turns: 5}
