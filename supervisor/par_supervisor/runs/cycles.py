"""Runs an autonomous agent's export `run` again and again. The stored runs say when."""

import asyncio
import json
import time
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

from apkg_tools.manifest import Manifest
from apkg_tools.surfaces import WORKFLOW_EXPORT
from par_supervisor.runs.changes import Changes
from par_supervisor.runs.journal import Journal
from par_supervisor.runs.model import CYCLE, RunState, Submission
from par_supervisor.runs.queries import Queries
from par_supervisor.runs.schedules import LONGEST_SLEEP
from par_supervisor.runs.service import Runs
from par_supervisor.usage import UsageLedger
from par_worker.tickets import own_principal

_LONGEST_BACKOFF = 900.0
_REMEMBERED = 20
_DAY = 86400
_FAILURES = (RunState.FAILED, RunState.INTERRUPTED)


class NextCycle(NamedTuple):
    at: float
    out_of_budget: bool = False


class Cycles:
    def __init__(self, runs: Runs, journal: Journal, queries: Queries, ledger: UsageLedger) -> None:
        self._runs = runs
        self._journal = journal
        self._queries = queries
        self._ledger = ledger

    async def keep(self, manifest: Manifest) -> None:
        while True:
            coming = self.next(manifest)
            left = coming.at - time.time() if coming else 0
            if left > 0:
                await asyncio.sleep(min(max(left, 0.005), LONGEST_SLEEP))
            elif run_id := await self._journal.insist(partial(_open_cycle, agent=manifest.name)):
                await self._runs.until_ended(run_id)

    def next(self, manifest: Manifest) -> NextCycle | None:
        """None while a cycle is under way."""
        now, last = time.time(), self._queries.last_cycles(manifest.name, _REMEMBERED)
        if last and last[0]["finished"] is None:
            return None
        if self._out_of_budget(manifest, last[0] if last else None, now):
            return NextCycle((now // _DAY + 1) * _DAY, out_of_budget=True)
        if not last:
            return NextCycle(now)
        failures = len(list(takewhile(lambda row: row["state"] in _FAILURES, last)))
        pause = manifest.cycle_pause
        return NextCycle(
            last[0]["finished"] + max(pause, min(pause * 2**failures, _LONGEST_BACKOFF))
        )

    def _out_of_budget(self, manifest: Manifest, last: Any, now: float) -> bool:
        """The day's tokens are spent, or too few were left for the last cycle."""
        limit = manifest.budget.tokens_per_day
        if limit is None:
            return False
        today = self._ledger.summary(manifest.name)["today"]
        if today["input_tokens"] + today["output_tokens"] >= limit:
            return True
        if last is None or last["finished"] // _DAY != now // _DAY:
            return False
        match json.loads(last["error"] or "null"):
            case {"details": {"budget": "tokens_per_day", "limit": int(limit_then)}}:
                return limit_then >= limit
        return False


def _open_cycle(changes: Changes, agent: str) -> str | None:
    """The id of the cycle that is under way, begun now if there was none."""
    if not changes.open_in_lane(agent, CYCLE):
        changes.add(
            Submission(agent, WORKFLOW_EXPORT, b"{}", own_principal(agent), CYCLE, lane=CYCLE)
        )
    return changes.open_in_lane(agent, CYCLE)
