"""Puts HumanEval through the coder, with the model that MODEL_ENDPOINTS and MODEL_NAME name.

HumanEval is OpenAI's (Chen et al., 2021; MIT licence). Only its data is used: the hidden tests
run in python-exec, never on this machine unconfined. See docs/agents/coder.md.
"""

import argparse
import json
import os
import secrets
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from benchmarks.coder.humaneval import PROBLEMS, Problem, coding_supervisor, read_problems
from benchmarks.harness.client import Client, Refused
from benchmarks.harness.command import run
from benchmarks.harness.errors import BenchmarkError
from benchmarks.harness.supervisor import export_path

CHECKS = ("ruff_black_clean", "mypy_clean", "tests_passed")
REQUIREMENTS = "Write solution.py. Complete this code, and keep its names and parameters:\n\n"
HIDDEN_TEST_SECONDS = 10


@dataclass
class Outcome:
    task_id: str
    passed: bool = False
    failure: str | None = None
    checks: dict[str, Any] = field(default_factory=dict)
    attempts: int = 0
    usage: dict[str, Any] = field(default_factory=dict)
    seconds: float = 0


def solve(client: Client, problem: Problem, timeout: float) -> Outcome:
    request = {
        "goal_text": "implement_feature",
        "context": {"requirements": REQUIREMENTS + problem["prompt"]},
        "allow_question": False,
        "timeout_ms": round(timeout * 1000),
    }
    started = time.monotonic()
    outcome = Outcome(problem["task_id"])
    try:
        result = client.post(export_path("coder", "generate"), request)
    except Refused as refusal:
        error = json.loads(refusal.body)["error"]
        result = error["details"]
        # Only the coder's own refusals and timeouts count attempts. Anything else, such as a
        # model server that is down, says nothing of the model and must not lower its score.
        if not isinstance(result, dict) or "attempts" not in result:
            message = f"{outcome.task_id} could not be tried: {error['message']}"
            raise BenchmarkError(message) from None
        outcome.failure = error["code"]
    outcome.seconds = time.monotonic() - started
    if outcome.failure is None:
        if result["stop_reason"] in ("model_error", "tests_unavailable"):
            raise BenchmarkError(
                f"{outcome.task_id} was cut short: {result['model_error'] or result['findings']}"
            )
        outcome.checks = {name: result["checks"][name] for name in CHECKS}
        files = {artifact["filename"]: artifact["code"] for artifact in result["artifacts"]}
        outcome.failure = run_hidden_tests(client, problem, files)
        outcome.passed = outcome.failure is None
    outcome.attempts, outcome.usage = result["attempts"], result["usage"]
    return outcome


def run_hidden_tests(client: Client, problem: Problem, files: dict[str, str]) -> str | None:
    """None if they pass, or else how they failed."""
    # The prompt runs first because some tests call its helpers, which must be the originals.
    hidden = f"{problem['prompt']}\nfrom solution import {problem['entry_point']}\n"
    hidden += f"{problem['test']}\ncheck({problem['entry_point']})\n"
    finished = secrets.token_hex(8)  # So that a solution that exits early cannot pass.
    session = {"session_id": f"hidden-{finished}"}
    execution = {
        "code": f"import hidden_tests\n{finished!r}",
        "files": {**files, "hidden_tests.py": hidden},
        "timeout": HIDDEN_TEST_SECONDS,
    }
    ran = client.post(export_path("python-exec", "execute"), session | execution)
    client.post(export_path("python-exec", "close_session"), session)
    return None if ran["result"] == finished else f"hidden tests: {ran['error_type'] or 'exited'}"


def summarise(outcomes: list[Outcome]) -> dict[str, Any]:
    """Every rate is over all the problems, so a refused answer fails each check."""
    count = len(outcomes)
    tokens = [each.usage["input_tokens"] + each.usage["output_tokens"] for each in outcomes]
    costs = [each.usage["cost"] for each in outcomes if each.usage["cost"] is not None]
    return {
        "model": os.environ["MODEL_NAME"],
        "date": datetime.now(UTC).date().isoformat(),
        "problems": count,
        "pass_rate": sum(each.passed for each in outcomes) / count,
        "check_rates": {
            name: sum(each.checks.get(name, False) for each in outcomes) / count for name in CHECKS
        },
        "failures": dict(Counter(each.failure for each in outcomes if each.failure)),
        "mean_attempts": sum(each.attempts for each in outcomes) / count,
        "input_tokens": sum(each.usage["input_tokens"] for each in outcomes),
        "output_tokens": sum(each.usage["output_tokens"] for each in outcomes),
        "mean_tokens": sum(tokens) / count,
        "share_under_8000_tokens": sum(total < 8000 for total in tokens) / count,
        "cost": sum(costs) if costs else None,
        "mean_seconds": sum(each.seconds for each in outcomes) / count,
    }


def setting(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE, such as max_repairs=0")
    return name, value


def main() -> int:
    parser = argparse.ArgumentParser(prog="make eval-coder ARGS=", description=__doc__)
    parser.add_argument("--problems", type=Path, default=PROBLEMS, help="HumanEval.jsonl.gz")
    parser.add_argument("--limit", type=int, help="try only the first LIMIT problems")
    parser.add_argument("--timeout", type=float, default=120, help="seconds for each problem")
    parser.add_argument("--details", type=Path, help="write one JSON line for each problem here")
    parser.add_argument("--jobs", type=int, default=1, help="problems to try at once")
    parser.add_argument(
        "--set",
        type=setting,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a setting of the coder; max_repairs=0 turns its repair loop off",
    )
    options = parser.parse_args()
    if not (os.environ.get("MODEL_ENDPOINTS") and os.environ.get("MODEL_NAME")):
        parser.error("set MODEL_ENDPOINTS and MODEL_NAME to the model that you want to evaluate")
    if not options.problems.is_file():
        parser.error(f"{options.problems} is missing; `make eval-coder` installs it")
    if min(options.timeout, options.jobs) < 1 or (options.limit is not None and options.limit < 1):
        parser.error("--limit, --timeout and --jobs must be at least 1")

    outcomes, settings = [], dict(options.set)
    with (
        ThreadPoolExecutor(options.jobs) as pool,  # Exits last, once no call can still be waiting.
        coding_supervisor(settings) as par,
        open(options.details or os.devnull, "w", buffering=1) as details,
    ):

        def attempt(problem: Problem) -> Outcome:
            with closing(par.client(timeout=None)) as client:
                return solve(client, problem, options.timeout)

        for outcome in pool.map(attempt, read_problems(options.problems)[: options.limit]):
            outcomes.append(outcome)
            print(json.dumps(asdict(outcome)), file=details)
            print(f"{outcome.task_id}: {outcome.failure or 'passed'}", file=sys.stderr)
    print(json.dumps(summarise(outcomes) | {"settings": settings}, indent=2))
    return 0


if __name__ == "__main__":
    run(main)
