# A team: whoever is handed the conversation keeps it, until they hand it on.
name: triage
description: Finds out who can help.
system_prompt: Hand each customer to whoever can help.
handoffs: [./billing.yaml, ./tech.yaml]
