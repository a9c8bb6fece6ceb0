"""The agents' token counts, kept in the store so that replicas share them and restarts keep them.

A standalone worker keeps the same ledger in its workspace, so the code lives in par_worker.
"""

from par_worker.model.ledger import SCHEMA, UsageLedger

__all__ = ["SCHEMA", "UsageLedger"]
