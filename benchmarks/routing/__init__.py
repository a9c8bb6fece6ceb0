"""The router, on labelled messages."""
