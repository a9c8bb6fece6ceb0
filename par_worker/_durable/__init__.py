"""The steps of a durable run: stored as they end, and replayed by each later attempt."""
