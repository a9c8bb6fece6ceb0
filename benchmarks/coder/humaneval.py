"""HumanEval's problems, and a supervisor with the agents that work on them."""

import gzip
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from benchmarks.harness.supervisor import REPO, Supervisor

PROBLEMS = REPO / ".venv-human-eval/human_eval/data/HumanEval.jsonl.gz"
AGENTS = ("python-exec", "coder")

Problem = dict[str, str]


def read_problems(path: Path) -> list[Problem]:
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines if line.strip()]


@contextmanager
def coding_supervisor(settings: Mapping[str, str] | None = None) -> Iterator[Supervisor]:
    """A new one in an empty folder, so that no answer comes from the coder's cache."""
    with Supervisor(bundled=",".join(AGENTS)) as par:
        for agent in AGENTS:
            par.wait_for_state(agent, "running", timeout=600)
        if settings:
            par.configure("coder", {f"settings.{name}": value for name, value in settings.items()})
        yield par
