"""The model gateway's own process, which keeps prompts and replies off the supervisor's loop.

It stores nothing. The supervisor says whose a key is, and keeps the ledger.
"""
