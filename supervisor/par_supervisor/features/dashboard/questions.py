"""The inbox: the open questions of all runs, as far as a token may see them."""

import json
import sqlite3
from contextlib import closing
from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from par_supervisor.api.dependencies import Par, TokenHolder
from par_supervisor.features.runs.model import WaitingFor
from par_supervisor.features.runs.queries import utc_time

router = APIRouter(prefix="/v1", tags=["runs"])
# The first condition of the three in brackets is for admins. The policy has the last word.
_OPEN_QUESTIONS = """
    SELECT waits.id, name, answerer, input, waits.started, until,
        runs.id AS run_id, agent, export, principal,
        (SELECT label FROM tokens WHERE 'token:' || tokens.id = principal) AS label
    FROM run_waits AS waits CROSS JOIN runs ON seq = run
    WHERE answerer NOT NULL AND ended IS NULL AND state = 'waiting' AND coalesce(runs.id = ?, 1)
    AND (? OR principal = ? OR agent IN (SELECT value FROM json_each(?)))
    ORDER BY waits.id
"""


class Question(WaitingFor):
    run: str
    agent: str
    export: str
    principal: str = Field(description="Who started the run.")
    label: str | None = Field(description="The label of that token, if it has one.")
    asked_at: datetime
    may_answer: bool = Field(description="Whether this token may.")


class Questions(BaseModel):
    questions: list[Question]
    more: bool = Field(description="Whether `limit` left any out.")


@router.get("/questions")
async def list_questions(
    holder: TokenHolder,
    par: Par,
    run: str | None = None,
    limit: Annotated[int, Query(ge=1, le=500)] = 50,
) -> Questions:
    """The questions that runs wait on, oldest first. An approver sees those that it may answer."""
    policy = par.access.policy
    agents = json.dumps([*policy.approves(holder), *policy.managed(holder)])
    cursor = par.db.cursor()
    cursor.row_factory = sqlite3.Row
    questions: list[Question] = []
    with closing(cursor):
        for row in cursor.execute(_OPEN_QUESTIONS, (run, policy.is_admin(holder), holder, agents)):
            asker = holder, row["principal"], row["agent"]
            may_answer = policy.may_answer(*asker, row["answerer"])
            if may_answer or policy.may_read_run(*asker):
                if len(questions) == limit:
                    return Questions(questions=questions, more=True)
                questions.append(_question(row, may_answer))
    return Questions(questions=questions, more=False)


def _question(row: sqlite3.Row, may_answer: bool) -> Question:
    times = {"asked_at": utc_time(row["started"]), "until": utc_time(row["until"])}
    known = {"kind": "ask", "run": row["run_id"], "may_answer": may_answer}
    return Question.model_validate(dict(row) | json.loads(row["input"]) | times | known)
