"""Metrics, history, recent requests, JSON logs and traces."""
