# One support agent for many shops. Its prompt, tools and database come from the log's label `tenant`.
name: support
model: ${ELSAI_MODEL:-local}
system_prompt:
  - Use a tool to answer.
  - {use: "./tenants.py:introduce"}
invocation_state: ./tenants.py:open_shop
tools:
  - ./tenants.py:order_status
  - {use: "./tenants.py:refund", on_crash: rerun, approval: {when: amount > 100}}
hooks: [./tenants.py:follow_the_plan]
limits: {turns: 6}
