"""Takes a person's answer to a run's question: once, from someone who may give it, if it fits."""

import asyncio
import json
import time
from typing import Any

from par_supervisor.auth.policy import Policy
from par_supervisor.bodies import LARGE
from par_supervisor.bodies.offload import offload
from par_supervisor.features.runs.changes import Changes
from par_supervisor.features.runs.journal import Journal
from par_supervisor.features.runs.model import RunState, refusal_of
from par_supervisor.features.runs.queries import Queries
from par_supervisor.features.runs.values import as_json
from par_supervisor.features.runs.waits import end_wait
from par_supervisor.store.audit import Action, record
from par_wire.errors import AgentError
from par_wire.schemas import misfit

LARGEST_ANSWER = 64 * 1024
_CHECK_PATIENCE = 20.0


class Answers:
    def __init__(self, policy: Policy, journal: Journal, queries: Queries) -> None:
        self._policy = policy
        self._journal = journal
        self._queries = queries

    async def take(
        self, row: Any, principal: str, value: Any, name: str | None, question: int | None
    ) -> None:
        wait = self._choose(row, principal, name, question)
        answer = as_json(value, LARGEST_ANSWER)
        await _check_fit(json.loads(wait["input"])["schema"], answer, wait["name"])

        def store(changes: Changes) -> AgentError | None:
            now, run = time.time(), changes.row(row["seq"])
            still_open = (
                "SELECT 1 FROM run_waits WHERE id = ? AND ended IS NULL AND coalesce(until > ?, 1)"
            )
            is_open = changes.db.execute(still_open, (wait["id"], now)).fetchone()
            if not is_open or RunState(run["state"]).ended:
                raise _not_open(wait["name"])
            self._policy.check_answer(principal, run["principal"], run["agent"], wait["answerer"])
            if refusal := refusal_of(run, self._policy):
                changes.move(run["seq"], RunState.CANCELLED, refusal)
            else:
                end_wait(changes, wait, answer, principal)
                details = {"run": run["id"], "question": wait["name"], "by": wait["answerer"]}
                # A caller may be asked for a password. A yes or a no is never one.
                if wait["answerer"] == "approver" or isinstance(value, bool):
                    details["value"] = value
                record(changes.db, Action(principal, "run.answer", run["agent"], details))
            return refusal

        if refusal := await self._journal.write(store):
            raise refusal

    def has_asked_approver(self, row: Any) -> bool:
        """Now or earlier. So an approver who comes too late is told that, and not "no such run"."""
        return bool(
            self._queries.rows(
                "SELECT 1 FROM run_waits WHERE run = ?1 AND answerer = 'approver' UNION ALL"
                " SELECT 1 FROM run_steps WHERE run = ?1"
                " AND (answered_by IS NOT NULL OR form = 'timeout')"
                " AND json_extract(input, '$.by') = 'approver' LIMIT 1",
                (row["seq"],),
            )
        )

    def _choose(self, row: Any, principal: str, name: str | None, question: int | None) -> Any:
        """The one open question that fits, of those that this principal may answer."""
        waits = [] if RunState(row["state"]).ended else self._queries.open_waits(row["seq"])
        asked = [wait for wait in waits if wait["answerer"]]
        fitting = [w for w in asked if name in (None, w["name"]) and question in (None, w["id"])]
        if not fitting:
            raise _not_open(name)
        allowed = [
            wait
            for wait in fitting
            if self._policy.may_answer(principal, row["principal"], row["agent"], wait["answerer"])
        ]
        if not allowed:
            owner, by = row["principal"], fitting[0]["answerer"]
            self._policy.check_answer(principal, owner, row["agent"], by)
        if len(allowed) > 1:
            choices = ", ".join(f"{wait['name']!r} (id {wait['id']})" for wait in allowed[:20])
            message = f"Several questions are open: {choices}. Give the `name` or `id` of one."
            raise AgentError("invalid_input", message, 422)
        return allowed[0]


async def check_schema(schema: dict[str, Any], name: str) -> None:
    """Raises if no answer could be checked against it."""
    await _check_fit(schema, None, name)


async def _check_fit(schema: dict[str, Any], answer: bytes | None, name: str) -> None:
    # An agent wrote the schema, and a pattern or a reference in it can take any time. So all but
    # the simplest are checked in a helper process, which the timeout kills.
    simple = schema.keys() <= {"type", "title", "description", "enum", "const"}
    try:
        async with asyncio.timeout(_CHECK_PATIENCE):
            problem = await offload(misfit, schema, answer, size=0 if simple else LARGE + 1)
    except TimeoutError:
        problem = "checking it takes too long"
    if problem and answer is None:
        message = f"The schema of the question {name!r} is not valid: {problem}. Correct it."
        raise AgentError("invalid_schema", message, 500)
    if problem:
        message = f"The answer does not fit the question {name!r}: {problem}. Answer again."
        raise AgentError("invalid_input", message, 422, {"schema": schema})


def _not_open(name: str | None) -> AgentError:
    which = "no open question" if name is None else f"no open question {name[:200]!r}"
    message = (
        f"This run has {which}: it was answered already, timed out, or is not asked yet. "
        "See: par-supervisor runs show RUN_ID"
    )
    return AgentError("not_waiting", message, 409)
