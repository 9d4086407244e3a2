system_prompt: Turn these notes into a short, kind reply to a customer.
