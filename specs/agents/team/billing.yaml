name: billing
description: Invoices, charges and refunds.
system_prompt: You help with invoices, charges and refunds.
handoffs: [triage, ./tech.yaml]
