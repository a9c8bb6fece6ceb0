"""What the manager and its workers share during one run."""

import hashlib
import json
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from par_react.config import Settings
from par_react.evidence import Evidence
from par_react.knowledge.cache import Cache
from par_react.prompting import Persona, Prompts
from par_react.replies import Action, one_line
from par_react.schema import Request, Step
from par_worker import Context
from par_worker.search import shared_embedder
from par_worker.settings import parse_settings
from par_worker.tools import Tool

MANAGER = "manager"
PYTHON_EXEC = "python-exec"
TRAJECTORY_FORMAT = 1

Emit = Callable[[dict[str, Any]], None]
logger = logging.getLogger(__name__)


class Trajectory:
    """The full record of a run, one JSON object a line, written as it happens."""

    def __init__(self, workspace: Path, name: str) -> None:
        self.name = name
        self._file = workspace / name
        with suppress(OSError):  # A replay writes all of an earlier attempt's lines again.
            self._file.unlink()

    def write(self, kind: str, **fields: object) -> None:
        now = datetime.now(UTC).isoformat()
        record = {"format": TRAJECTORY_FORMAT, "type": kind, "time": now, **fields}
        try:
            self._file.parent.mkdir(exist_ok=True)
            with self._file.open("a") as file:
                file.write(json.dumps(record) + "\n")
        except OSError as error:  # A full disk should not cost the caller the result as well.
            logger.warning("Could not write %s: %s", self.name, error)

    def remove_oldest(self, keep: int) -> None:
        for file in sorted(self._file.parent.glob("*.jsonl"))[:-keep]:
            file.unlink(missing_ok=True)


def read_setup(ctx: Context, persona: str) -> dict[str, Any]:
    """What a run starts from that could be different by the time of a replay, as JSON data."""
    settings, prompts = parse_settings(Settings, ctx.settings), Prompts(ctx.workspace)
    now = datetime.now(UTC)
    return {
        "settings": settings.model_dump(exclude={"personas"}),
        "persona": prompts.persona(persona, settings).model_dump(),
        "templates": prompts.sources(),
        "can_run_code": not {PYTHON_EXEC, "*"}.isdisjoint(ctx.agent.calls),
        "date": now.date().isoformat(),
        "trajectory": f"trajectories/{now:%Y%m%dT%H%M%S%f}-{os.urandom(4).hex()}.jsonl",
    }


class Run:
    def __init__(self, request: Request, ctx: Context, emit: Emit, setup: dict[str, Any]) -> None:
        self.ctx = ctx
        self.settings = Settings(**setup["settings"])
        self.prompts = Prompts(ctx.workspace, setup["templates"])
        self.persona = Persona(**setup["persona"])
        self.date: str = setup["date"]
        self.can_run_code: bool = setup["can_run_code"]
        self.is_durable = ctx.steps is not None
        self.max_turns = request.max_turns
        self.turns = 0
        self.workers = 0
        self.steps: list[Step] = []
        self.evidence = Evidence()
        self.trajectory = Trajectory(ctx.workspace, setup["trajectory"])
        self.mcp_tools: list[Tool] = []
        self.mcp_problems: list[str] = []
        caller = json.dumps([ctx.caller.agent, ctx.caller.principal]).encode()
        self.cache = Cache(ctx.workspace / "index" / hashlib.sha256(caller).hexdigest()[:16])
        self.embedder = shared_embedder(self.settings.embedding_model, ctx.workspace)
        self._emit = emit
        self._time_at_start = ctx.remaining

    @property
    def remaining(self) -> float | None:
        """Seconds to the deadline. A durable run has none: its timeout restarts at each step."""
        return None if self.is_durable else self.ctx.remaining

    @property
    def time_for_work(self) -> float | None:
        """Seconds left for actions, after reserving part of the deadline for the final report."""
        remaining = self.remaining
        if remaining is None or self._time_at_start is None:
            return None
        return max(0.0, remaining - min(60.0, self._time_at_start / 4))

    def record(self, step: Step, whole_output: str) -> None:
        self.steps.append(step)
        self.trajectory.write("step", **step.model_dump(), output=whole_output)
        did = str(Action(step.action, step.input)) if step.action else "no action"
        thought = f"{one_line(step.thought, 100)} → " if step.thought else ""
        result = f": {one_line(step.observation, 100)}" if step.observation else ""
        text = f"[{step.turn}/{self.max_turns}] {_by(step.agent)}{thought}{one_line(did, 120)}"
        self._emit({"type": "step", "text": text + result, **step.model_dump()})

    def note(self, agent: str, text: str) -> None:
        self.trajectory.write("note", agent=agent, text=text)
        self._emit({"type": "note", "text": _by(agent) + one_line(text, 300), "agent": agent})


def _by(agent: str) -> str:
    return "" if agent == MANAGER else f"({agent}) "
