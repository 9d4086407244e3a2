system_prompt: Judge a reply to a customer. It is ok if it is polite. If it is not, say what to change.
output_schema:
  type: object
  properties:
    ok: {type: boolean}
    remarks: {type: string}
  required: [ok, remarks]
