# yaml-language-server: $schema=../agent.schema.json
name: extractor
model: ${ELSAI_MODEL:-local}
system_prompt: Extract the order number and the customer's complaint.
output_schema:
  type: object
  properties:
    order: {type: integer}
    complaint: {type: string}
  required: [order, complaint]
