"""The helpers for an export that is durable only in runs."""

import pytest

from par_worker.testing import TestAgent
from tests.support.supervisor import write_agent

MANIFEST = """
name: both
version: 1
exports:
  - {name: count, handler: both:count, durable: runs}
  - {name: bare_session, handler: both:bare_session, durable: runs}
"""
CODE = """
from pydantic import BaseModel
from par_worker import Context
from par_worker.python_exec import Session
from par_worker.steps import in_step

class Ring(BaseModel):
    keys: list[str]

async def double(n):
    return 2 * n

async def count(ctx: Context):
    n = await in_step(ctx, "count", lambda ring: len(ring.keys), Ring(keys=["a", "b"]))
    return await in_step(ctx, "double", double, n)

async def bare_session(ctx: Context):
    async with Session(ctx) as session:
        await session.execute("1")
"""


@pytest.fixture
def agent(tmp_path):
    with TestAgent(write_agent(tmp_path, MANIFEST, files={"both.py": CODE})) as agent:
        yield agent.sync


def test_it_is_a_step_in_a_run_and_a_plain_call_elsewhere(agent):
    run = agent.start("count", crash_at="double")
    assert (run.output, run.steps) == (4, ["count", "double"])
    assert agent.call("count") == 4


def test_a_python_session_outside_a_step_is_refused(agent):
    assert "call that with `ctx.run.step`" in agent.start("bare_session").error.message
