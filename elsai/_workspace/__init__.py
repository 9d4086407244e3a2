"""A workspace's files: the model's tools for them, and snapshots of them. It knows nothing of logs."""
