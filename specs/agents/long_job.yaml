# A long job with more tools and more text than any request could hold.
name: auditor
model: ${ELSAI_MODEL:-local}
system_prompt: You audit a warehouse. Use your tools.
tools:
  - ./warehouse.py:stock_ledger
  - {mcp: {command: python, args: [orders_server.py]}, optional: true}
  - ./warehouse.py:AISLES
skills: ./skills
max_result_chars: 2000
conversation_manager: {type: sliding_window, window_size: 20, trim_to: 8, keep_first: 1}
limits: {turns: 400}
