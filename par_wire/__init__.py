"""The contract between the supervisor and its workers, and the plumbing that both sides use.

The contract is `messages`, `link`, `spec`, `headers`, `tickets` and `errors`.
"""
