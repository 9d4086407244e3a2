system_prompt: Name the one or two topics of a customer's message.
output_schema:
  type: object
  properties:
    topics: {type: array, items: {type: string}}
  required: [topics]
