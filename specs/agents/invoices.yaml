# yaml-language-server: $schema=../agent.schema.json
name: invoices
workflow: ./invoices.py:process
limits: {total_tokens: 50000}
