system_prompt: Say in one sentence what a customer should know about the topic.
