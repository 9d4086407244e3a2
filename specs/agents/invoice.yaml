# yaml-language-server: $schema=../agent.schema.json
# A workflow that takes a week or two, and holds no process meanwhile. Its prompt is an invoice's number.
name: invoice
steps:
  - {id: approve, ask: "Pay invoice {{ input }}?", timeout: 3d, on_error: continue}
  - {id: escalate, ask: "Nobody has answered. Pay invoice {{ input }}?", if: errors.approve}
  - {id: cool_off, sleep: 24h, if: approve or escalate}
  - id: pay
    if: approve or escalate
    use: ./bank.py:transfer
    with: {invoice: "{{ input }}"}
    retry: {max_attempts: 5, initial_delay: 10m, max_delay: 2h, on: ConnectionError}
  - id: payment
    if: pay
    wait: paid
    output_schema: {type: object, properties: {euros: {type: number}}, required: [euros]}
    timeout: 7d
    on_error: continue
output: >-
  {% if payment %}Paid {{ payment.euros }} euros.
  {%- elif pay %}The bank has not confirmed {{ pay }}.
  {%- else %}Refused.{% endif %}
