# One support agent for many shops. Its prompt, tools, database and budget come from the log's label `tenant`.
name: support
model: ${ELSAI_MODEL:-local}
system_prompt:
  - Use a tool to answer.
  - {use: "./tenants.py:introduce"}
invocation_state: ./tenants.py:open_shop
tools:
  - ./tenants.py:order_status
  - {use: "./tenants.py:refund", on_crash: rerun, approval: {when: amount > 100}}
  - notes: {per: caller}
hooks: [./tenants.py:follow_the_plan]
limits: {turns: 6}
budgets:
  - {cost: {use: "./tenants.py:monthly_dollars"}, per: tenant, period: month}
# A budget needs prices. `local` is free, and the `prices` extra knows hosted models. List any other here.
prices:
  mock: {input: 3, output: 15}
