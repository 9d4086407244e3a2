# A workflow: classify, research, write until a reviewer is content, ask a person, and send.
name: ticket
steps:
  - {id: classify, agent: ./classifier.yaml}
  - {id: notes, agent: ./researcher.yaml, for_each: classify.topics, prompt: "Research {{ item }}"}
  - repeat:
      - {id: draft, agent: ./writer.yaml, prompt: "{{ notes | join('\n') }} {{ review.remarks }}"}
      - {id: review, agent: ./reviewer.yaml, prompt: "{{ draft }}"}
    until: review.ok
    max: 3
  - {id: approve, ask: "Send this? {{ draft }}"}
  - {id: send, use: "./mail.py:send", with: {body: "{{ draft }}"}, if: approve}
output: "{{ draft }}"
