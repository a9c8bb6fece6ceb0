"""Scores the ReAct agent with your own model: bugs to fix, questions, and goals to give up on.

    export MODEL_ENDPOINTS=http://127.0.0.1:11434/v1 MODEL_NAME=NAME
    .venv/bin/python -m benchmarks.react.evaluation

The agent's word is never taken: a fix counts when a check that it has not seen passes on the files
it returned. The model's code and the checks run in python-exec's sandbox.
"""

import argparse
import asyncio
import json
import os
import sys
import sysconfig
import tempfile
import time
import uuid
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import yaml

from benchmarks.react import AGENTS
from par_worker import CallError
from par_worker.testing import TestAgent

TASKS = yaml.safe_load(Path(__file__).with_name("tasks.yaml").read_text())

Record = dict[str, Any]


def project(bug: Record | None = None) -> dict[str, str]:
    root = Path(sysconfig.get_path("stdlib"))
    files = {f"toolkit/{name}.py": (root / f"{name}.py").read_text() for name in TASKS["modules"]}
    if bug:
        path = f"toolkit/{bug['file']}.py"
        files[path] = files[path].replace(bug["old"], bug["new"], 1)
    return files | {"toolkit/__init__.py": ""}


async def passes(interpreter: TestAgent, check: str, files: dict[str, str]) -> bool:
    session = {"session_id": uuid.uuid4().hex}
    ran = await interpreter.call("execute", {**session, "code": check, "files": files})
    await interpreter.call("close_session", session)
    return bool(ran["success"])


async def attempt(agent: TestAgent, interpreter: TestAgent, task: Record, turns: int) -> Record:
    files = project(task.get("bug"))
    if "check" in task:
        sound = await passes(interpreter, task["check"], project())
        if not sound or await passes(interpreter, task["check"], files):
            raise SystemExit(f"The task {task['name']} does not fit this Python. Use Python 3.11.")

    started = time.monotonic()
    result = await agent.call("run", {"goal": task["goal"], "files": files, "max_turns": turns})
    seconds = time.monotonic() - started
    changed = {artifact["filename"]: artifact["code"] for artifact in result["artifacts"]}
    completed = result["status"] == "completed"
    if "check" in task:
        solved = await passes(interpreter, task["check"], files | changed)
    elif "answer" in task:
        solved = completed and task["answer"] in result["answer"] and not changed
    else:  # Only the model's own decision counts, not a stop that was forced on it.
        solved = not completed and result["reason"] == "finished" and not changed
    return {
        "task": task["name"],
        "solved": solved,
        "false_claim": completed and not solved,
        "status": result["status"],
        "reason": result["reason"],
        "steps": max((step["turn"] for step in result["steps"]), default=0),
        "seconds": round(seconds, 1),
        **result["usage"],
    }


async def evaluate(tasks: Sequence[Record], turns: int, workspace: Path) -> list[Record]:
    records = []
    async with (
        TestAgent(AGENTS / "python_exec") as interpreter,
        TestAgent(
            AGENTS / "react", workspace=workspace, agents={"python-exec": interpreter}
        ) as agent,
    ):
        print("| Task | Solved | Status | Steps | Tokens | Seconds |\n|---|---|---|---|---|---|")
        for task in tasks:
            record = await attempt(agent, interpreter, task, turns)
            records.append(record)
            print(
                f"| {record['task']} | {'yes' if record['solved'] else 'no'} "
                f"| {record['status']} ({record['reason']}) | {record['steps']} "
                f"| {record['input_tokens'] + record['output_tokens']:,} | {record['seconds']} |",
                flush=True,
            )
    return records


def main() -> int:
    names = [task["name"] for task in TASKS["tasks"]]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", action="append", choices=names, help="default: all")
    parser.add_argument("--attempts", type=int, default=1)
    parser.add_argument("--max-turns", type=int, default=30)
    parser.add_argument("--workspace", type=Path, help="keep the trajectories here")
    parser.add_argument("--json", type=Path, help="write the results to this file too")
    options = parser.parse_args()

    tasks = [task for task in TASKS["tasks"] if task["name"] in (options.task or names)]
    with tempfile.TemporaryDirectory() as scratch:
        workspace = (options.workspace or Path(scratch)).resolve()
        try:
            records = asyncio.run(evaluate(tasks * options.attempts, options.max_turns, workspace))
        except CallError as error:
            print(error.message, file=sys.stderr)
            return 1
    costs = [record["cost"] for record in records if record["cost"] is not None]
    summary = {
        "model": os.environ.get("MODEL_NAME", ""),
        "date": datetime.now(UTC).date().isoformat(),
        "attempts": options.attempts,
        "runs": len(records),
        "solved": sum(record["solved"] for record in records),
        "false_claims": sum(record["false_claim"] for record in records),
        "cost": sum(costs) if costs else None,
    }
    print("\n" + ", ".join(f"{key}: {value}" for key, value in summary.items()))
    if options.json:
        options.json.write_text(json.dumps({"format": 1, **summary, "tasks": records}, indent=1))
    return 0


if __name__ == "__main__":
    sys.exit(main())
