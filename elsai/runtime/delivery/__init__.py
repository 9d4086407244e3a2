"""Durable subscribers.

What a subscriber has yet to get of a log is its *backlog*, a record in the store. The log's writer has an
`outbox`, which adds that record to the commit that has the events. A `courier` then calls the subscriber,
under a `lease`, and removes the record once all has arrived and no run is under way.
"""
