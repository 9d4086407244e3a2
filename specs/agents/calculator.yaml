# yaml-language-server: $schema=../agent.schema.json
name: calculator
model: local
system_prompt: Use the calculator for arithmetic.
tools:
  - elsai.tools.builtin:calculator
limits: {turns: 5}
