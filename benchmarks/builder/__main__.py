"""Injects faults into HumanEval's reference solutions, and has the builder repair them.

HumanEval is OpenAI's (Chen et al., 2021; MIT licence). The builder gets the faulty code and one
input. It never gets an expected result, the tests, or the fault's kind or place. All of the code
runs in python-exec. Set MODEL_ENDPOINTS and MODEL_NAME to let a model help.
See docs/performance/builder.md.
"""

import argparse
import json
import os
import random
import secrets
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.builder.faults import Injector, Mutant
from benchmarks.coder.humaneval import PROBLEMS, Problem, coding_supervisor, read_problems
from benchmarks.harness.client import Client
from benchmarks.harness.command import run
from benchmarks.harness.errors import BenchmarkError
from benchmarks.harness.supervisor import REPO, Supervisor, export_path, package

COVERED = (
    "missing_import",
    "misspelt_name",
    "misspelt_attribute",
    "mismatched_key",
    "missing_await",
)
OTHERS = (
    *("wrong_operator", "off_by_one", "wrong_type"),
    *("dropped_argument", "dropped_assignment", "dropped_colon"),
)
_SECONDS = 5
_EXHAUSTED = ("TimeoutError", "CpuLimitError", "MemoryError")

# Runs HumanEval's tests on a program. It notes the first exception that the program itself
# raised, with the arguments of that call, and the first arguments that JSON carries unchanged.
_REFEREE = """
import asyncio, copy, inspect, json, random

def referee(program, function, keys, prompt, tests, entry):
    seen = {"passed": False, "raised": None, "input": None}
    def candidate(*arguments):
        given = [dict(zip(keys, arguments))] if keys else list(arguments)
        is_json = json.loads(json.dumps(given, default=repr)) == given
        if is_json:
            latest = copy.deepcopy(given)
            seen["input"] = seen["input"] or latest
        try:
            if function not in names:
                exec(compile(program, "program", "exec"), names)
            result = names[function](*given)
            return asyncio.run(result) if inspect.iscoroutine(result) else result
        except Exception as error:
            if is_json and not isinstance(error, TimeoutError):
                seen.update(raised=type(error).__name__, input=latest)
            raise
    names, helpers = {"__name__": "program"}, {}
    exec(prompt, helpers)
    helpers[entry] = candidate
    exec(tests, helpers)
    random.seed(0)
    try:
        helpers["check"](candidate)
        seen["passed"] = True
    except Exception:
        pass
    return seen

referee(*given)
"""


@dataclass
class Outcome:
    task_id: str
    kind: str
    effect: str  # raises, silent (the tests fail, with no exception), harmless, or endless
    detected: bool = False
    diagnosed: bool = False
    repaired: bool = False
    wrong: bool = False
    tokens: int = 0
    cost: float = 0


def call(client: Client, agent: str, export: str, given: dict[str, Any]) -> Any:
    return client.post(export_path(agent, export), given)


def referee(client: Client, problem: Problem, mutant: Mutant, program: str) -> Any:
    """None if the program does not end."""
    given = [program, mutant.function, mutant.record_keys]
    given += [problem["prompt"], problem["test"], problem["entry_point"]]
    session = {"session_id": secrets.token_hex(8)}
    execution = {"code": _REFEREE, "context": {"given": given}, "timeout": _SECONDS}
    reply = call(client, "python-exec", "execute", session | execution)
    call(client, "python-exec", "close_session", session)
    if not reply["success"] and reply["error_type"] not in _EXHAUSTED:
        raise BenchmarkError(f"{problem['task_id']} could not be refereed: {reply['error']}")
    return reply["result"] if reply["success"] else None


def try_fault(client: Client, problem: Problem, kind: str) -> Outcome | None:
    source, task = problem["prompt"] + problem["canonical_solution"], problem["task_id"]
    injector = Injector(source, problem["entry_point"], random.Random(f"{task} {kind}"))
    mutant: Mutant | None = getattr(injector, kind)()
    if mutant is None:
        return None
    if mutant.sound != source and not _passed(referee(client, problem, mutant, mutant.sound)):
        return None
    before = referee(client, problem, mutant, mutant.faulty)
    if before is None or before["passed"]:
        return Outcome(task, kind, "harmless" if before else "endless")
    if before["input"] is None:
        return None
    outcome = Outcome(task, kind, "raises" if before["raised"] else "silent")
    call(client, "builder", "clear_history", {})  # Each fault is met for the first time.
    request = {"code": mutant.faulty, "function": mutant.function, "input": before["input"]}
    answer = call(client, "builder", "execute_with_recovery", request)
    usage = answer["usage"]
    outcome.tokens = usage["input_tokens"] + usage["output_tokens"]
    outcome.cost = usage["cost"] or 0
    if not answer["errors"]:
        return outcome
    first = answer["errors"][0]
    if "could not be asked" in (answer["errors"][-1]["reason"] or ""):
        raise BenchmarkError(f"{task}: {answer['errors'][-1]['reason']}")
    outcome.detected = True
    located = first["line"] == mutant.line and first["fault"] == "code"
    outcome.diagnosed = first["kind"] == kind if kind in COVERED else located
    if answer["success"]:
        outcome.repaired = _passed(referee(client, problem, mutant, answer["code"]))
        outcome.wrong = not outcome.repaired
    return outcome


def try_faults(par: Supervisor, problem: Problem, token: str) -> list[Outcome]:
    """Under a token of its own, so that it shares no history with a problem tried beside it."""
    print(problem["task_id"], file=sys.stderr)
    with closing(par.client(token, timeout=None)) as client:
        return [it for kind in (*COVERED, *OTHERS) if (it := try_fault(client, problem, kind))]


def _passed(verdict: Any) -> bool:
    return bool(verdict and verdict["passed"])


def tally(outcomes: list[Outcome]) -> dict[str, int]:
    raising = [each for each in outcomes if each.effect == "raises"]
    silent = [each for each in outcomes if each.effect == "silent"]
    return {
        "injected": len(outcomes),
        "raises": len(raising),
        "detected": sum(each.detected for each in raising),
        "diagnosed": sum(each.diagnosed for each in raising),
        "repaired": sum(each.repaired for each in raising),
        "wrong": sum(each.wrong for each in outcomes),
        "silent": len(silent),
        "silent_detected": sum(each.detected for each in silent),
        "silent_repaired": sum(each.repaired for each in silent),
    }


def summarise(outcomes: list[Outcome]) -> dict[str, Any]:
    groups = {kind: (kind,) for kind in (*COVERED, *OTHERS)} | {
        "covered": COVERED,
        "others": OTHERS,
    }
    kinds = {
        name: tally([each for each in outcomes if each.kind in members])
        for name, members in groups.items()
    }
    shares = {
        name: {
            key: round(counts[key] / counts["raises"], 3)
            for key in ("detected", "diagnosed", "repaired")
        }
        for name, counts in kinds.items()
        if counts["raises"]
    }
    return {
        "model": os.environ.get("MODEL_NAME") if os.environ.get("MODEL_ENDPOINTS") else None,
        "date": datetime.now(UTC).date().isoformat(),
        "tokens": sum(each.tokens for each in outcomes),
        "cost": sum(each.cost for each in outcomes),
        "counts": kinds,
        "shares_of_raising_faults": shares,
    }


def main() -> int:
    parser = argparse.ArgumentParser(prog="make bench-builder ARGS=", description=__doc__)
    parser.add_argument("--problems", type=Path, default=PROBLEMS, help="HumanEval.jsonl.gz")
    parser.add_argument("--limit", type=int, help="use only the first LIMIT problems")
    parser.add_argument("--details", type=Path, help="write one JSON line for each fault here")
    parser.add_argument("--jobs", type=int, default=3, help="problems to try at once")
    options = parser.parse_args()
    if not options.problems.is_file():
        parser.error(f"{options.problems} is missing; `make bench-builder` installs it")
    if options.jobs < 1 or (options.limit is not None and options.limit < 1):
        parser.error("--limit and --jobs must be at least 1")

    outcomes: list[Outcome] = []
    with (
        coding_supervisor() as par,
        open(options.details or os.devnull, "w", buffering=1) as details,
    ):
        par.deploy(package(REPO / "agents/builder"))
        par.configure("builder", {"settings.run_timeout": str(_SECONDS)})
        problems = read_problems(options.problems)[: options.limit]
        tokens = [par.create_token(secrets.token_hex(8)) for _ in problems]
        with ThreadPoolExecutor(options.jobs) as pool:
            for found in pool.map(partial(try_faults, par), problems, tokens):
                outcomes += found
                details.writelines(f"{json.dumps(asdict(each))}\n" for each in found)
    print(json.dumps(summarise(outcomes), indent=2))
    return 0


if __name__ == "__main__":
    run(main)
