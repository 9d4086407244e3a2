name: tech
description: Faults and repairs.
system_prompt: You help with faults and repairs.
handoffs: [./triage.yaml]
