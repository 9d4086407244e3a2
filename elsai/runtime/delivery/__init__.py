"""Durable subscribers. An `outbox` notes what is owed, and a `courier` delivers it under a `lease`."""
