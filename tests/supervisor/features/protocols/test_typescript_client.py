"""The official TypeScript MCP client, which checks results and cancels in its own ways."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.supervisor import Supervisor, write_agent

pytestmark = pytest.mark.heavy

MANIFEST = "name: meter\nversion: 1.0.0\nexports:\n" + "".join(
    f"  - {{name: {name}, handler: 'main:{name}'}}\n"
    for name in ("reading", "ratio", "times", "wait")
)
MAIN = """
import asyncio
from collections.abc import Iterator
from datetime import datetime, time, timedelta
from pydantic import BaseModel, Field, HttpUrl
from par_worker import Context

class Reading(BaseModel):
    at: datetime = datetime(2026, 1, 2, 3, 4)
    daily: time = time(5, 6)
    took: timedelta = timedelta(seconds=-1.5)
    link: HttpUrl = HttpUrl("http://127.0.0.1/a|b")
    value: float = Field(float("nan"), ge=0)
    pair: tuple[int, float] = (1, float("inf"))
    format: dict[datetime, list[float]] = {datetime(2026, 1, 2): [float("-inf")]}

def reading() -> Reading:
    return Reading()

def ratio() -> float:
    return float("nan")

def times() -> Iterator[datetime]:
    yield datetime(2026, 1, 2)

async def wait(gate: str, ctx: Context) -> str:
    (ctx.workspace / f"{gate}.begun").touch()
    try:
        while not (ctx.workspace / gate).exists():
            await asyncio.sleep(0.02)
    except asyncio.CancelledError:
        (ctx.workspace / f"{gate}.cancelled").touch()
        raise
    return "opened"
"""


@pytest.mark.timeout(600)
def test_results_are_accepted_and_an_aborted_call_is_cancelled(tmp_path):
    project = shutil.copytree(Path(__file__).parent / "typescript", tmp_path / "client")
    install = ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund"]
    subprocess.run(install, cwd=project, check=True, capture_output=True)
    with Supervisor(tmp_path, "--require-auth") as sup:
        sup.deploy(write_agent(tmp_path / "meter", MANIFEST, MAIN))
        arguments = [f"{sup.url}/agents/meter/mcp", sup.token, sup.workspace("meter")]
        for major in "12":
            command = ["node", project / "client.mjs", major, *arguments]
            ran = subprocess.run(command, capture_output=True, text=True, timeout=120)
            assert ran.returncode == 0, ran.stderr
            results = json.loads(ran.stdout)
            reading = results.pop("reading")
            assert (reading["at"], reading["value"]) == ("2026-01-02T03:04:00", None)
            assert results == {
                "aborted": "aborted",
                "kept": {"result": "opened"},
                "ratio": {"result": None},
                "times": {"items": ["2026-01-02T00:00:00"]},
            }
    assert "Traceback" not in sup.output()
