"""The public ports: who may call, and how a call reaches a worker."""
