# yaml-language-server: $schema=../agent.schema.json
# It hands questions to a sub-agent, which shares its model and its token budget.
name: researcher
model: ${ELSAI_MODEL:-local}
system_prompt: Split the question into parts, ask the reader about each, and combine the answers.
tools:
  - agent: ./reader.yaml
limits: {turns: 5, total_tokens: 50000}
