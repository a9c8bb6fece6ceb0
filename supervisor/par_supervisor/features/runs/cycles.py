"""Runs an autonomous agent's export `run` again and again. The stored runs decide when."""

import json
import time
from functools import partial
from itertools import takewhile

from apkg_tools.manifest import Manifest
from apkg_tools.manifest.surfaces import WORKFLOW_EXPORT
from par_supervisor.features.runs.changes import Changes
from par_supervisor.features.runs.journal import Journal
from par_supervisor.features.runs.model import CYCLE, RunState, Submission
from par_supervisor.features.runs.queries import Queries
from par_supervisor.features.runs.schedules import sleep_towards
from par_supervisor.features.runs.service import Runs
from par_wire.ledger import UsageLedger
from par_wire.scheduling import LastCycle, NextCycle, next_cycle
from par_wire.tickets import own_principal

_REMEMBERED = 20
_FAILURES = (RunState.FAILED, RunState.INTERRUPTED)


class Cycles:
    def __init__(self, runs: Runs, journal: Journal, queries: Queries, ledger: UsageLedger) -> None:
        self._runs = runs
        self._journal = journal
        self._queries = queries
        self._ledger = ledger

    async def keep(self, manifest: Manifest) -> None:
        while True:
            coming = self.next(manifest)
            if coming and coming.at > time.time():
                await sleep_towards(coming.at)
            elif run_id := await self._journal.write_with_retry(
                partial(_open_cycle, agent=manifest.name)
            ):
                await self._runs.until_ended(run_id)

    def next(self, manifest: Manifest) -> NextCycle | None:
        """When the next cycle begins, or None while one is under way."""
        rows, last = self._queries.last_cycles(manifest.name, _REMEMBERED), None
        if rows:
            if rows[0]["finished"] is None:
                return None
            failures = len(list(takewhile(lambda row: row["state"] in _FAILURES, rows)))
            error = json.loads(rows[0]["error"] or "null") or {}
            last = LastCycle(rows[0]["finished"], failures, error.get("details"))
        today = self._ledger.summary(manifest.name)["today"]
        spent = today["input_tokens"] + today["output_tokens"]
        limit = manifest.budget.tokens_per_day
        return next_cycle(last, manifest.cycle_pause, limit, spent, time.time())


def _open_cycle(changes: Changes, agent: str) -> str | None:
    """The id of the cycle that is under way, begun now if there was none."""
    if not changes.open_in_lane(agent, CYCLE):
        changes.add(
            Submission(agent, WORKFLOW_EXPORT, b"{}", own_principal(agent), CYCLE, lane=CYCLE)
        )
    return changes.open_in_lane(agent, CYCLE)
