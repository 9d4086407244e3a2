# A help desk whose prompt is improved from its users' ratings. See docs/check/improving.md.
name: helpdesk
model: ./stand_in.py:StandIn  # so that it runs with no key. Put your own here, such as openai:ID.
system_prompt: {file: prompt.txt}
tools:
  - ./week.py:delivery_date
prices:
  stand-in: {input: 3, output: 15}
