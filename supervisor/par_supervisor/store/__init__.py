"""What should be, in SQLite: agents, their packages and secrets, and tokens."""
