"""Durable steps beside DBOS, and what waiting runs and long replays cost."""
