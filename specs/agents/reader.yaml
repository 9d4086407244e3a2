# yaml-language-server: $schema=../agent.schema.json
name: reader
description: Answers one question from elsai's manual.
system_prompt: Search the manual, and answer from what you find.
tools: ["./manual.py:search"]
limits: {turns: 3}
