# yaml-language-server: $schema=../agent.schema.json
# A person approves every refund, and a guard refuses large ones before anyone is asked.
name: refunds
model: ${ELSAI_MODEL:-local}
system_prompt: You settle refund requests. Use the refund tool.
tools:
  - {use: "./shop.py:refund", approval: true, on_crash: rerun}
hooks: ["./shop.py:guard"]
limits: {turns: 5}
