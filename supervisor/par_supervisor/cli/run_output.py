"""Prints a run for people to read."""

import json
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from par_supervisor.cli.output import (
    indented,
    local_time,
    print_facts,
    print_json,
    print_table,
    say,
)

Run = dict[str, Any]
_STEPS_SHOWN = 50
_WIDEST_OUTCOME = 60


def print_run(run: Run, as_json: bool, steps: Sequence[dict[str, Any]] = ()) -> None:
    if as_json:
        print_json(run)
        return
    say(f"{run['id']}: {run['state']}")
    usage = run["usage"]
    tokens = usage["input_tokens"] + usage["output_tokens"]
    facts = {
        "Export": f"{run['agent']} {run['export']}",
        "Source": f"{run['source']}, for {run['principal']}",
        "Created": local_time(run["created_at"]),
        "Took": _took(run),
        "Attempts": run["attempt"],
        "Tokens": tokens and f"{tokens:,}",
        "Cost": usage["cost"] and f"{usage['cost']:.4f}",
        "Metadata": run["metadata"] and json.dumps(run["metadata"], ensure_ascii=False),
    }
    print_facts(facts.items())
    if steps:
        _print_steps(steps)
    if error := run["error"]:
        say(
            f"\nError ({error['code']}):\n{indented(error['message'].replace('RUN_ID', run['id']))}"
        )
    for wait in run["waits"]:
        _print_wait(run, wait)
    if run["state"] == "succeeded":
        say(f"\nOutput:\n{_pretty(run['output'])}")
    elif run["state"] == "paused":
        say(f"\nPaused at:\n{_pretty(run['pause'])}")
    if run["state"] in ("paused", "interrupted"):
        say(f"\nTo go on: par-supervisor runs resume {run['id']}")


def run_row(run: Run) -> list[str]:
    names = [run[key] for key in ("id", "agent", "export", "state", "source")]
    error = run["error"]["code"] if run["error"] else "-"
    return [*names, local_time(run["created_at"]), _took(run) or "-", error]


def _took(run: Run) -> str | None:
    if not (run["started_at"] and run["finished_at"]):
        return None
    took = datetime.fromisoformat(run["finished_at"]) - datetime.fromisoformat(run["started_at"])
    return f"{took.total_seconds():.2f} s"


def _pretty(value: Any) -> str:
    return indented(json.dumps(value, indent=2, ensure_ascii=False))


def _print_steps(steps: Sequence[dict[str, Any]]) -> None:
    last = f" (the last {_STEPS_SHOWN} of {len(steps):,})" if len(steps) > _STEPS_SHOWN else ""
    say(f"\nSteps{last}:")
    rows = [
        (f"  {step['name']}", step["state"], local_time(step["ended_at"]), _outcome(step))
        for step in steps[-_STEPS_SHOWN:]
    ]
    print_table(["  NAME", "STATE", "ENDED", "OUTCOME"], rows)


def _outcome(step: dict[str, Any]) -> str:
    text = json.dumps(step["error"] or step["output"], ensure_ascii=False)
    text = text if len(text) <= _WIDEST_OUTCOME else f"{text[: _WIDEST_OUTCOME - 1]}…"
    return f"{text}, from {step['answered_by']}" if step["answered_by"] else text


def _print_wait(run: Run, wait: dict[str, Any]) -> None:
    until = f", until {local_time(wait['until'])}" if wait["until"] else ""
    if wait["kind"] == "sleep":
        say(f"\nSleeping ({wait['name']}){until}.")
        return
    who = "an approver" if wait["by"] == "approver" else "its caller"
    say(f'\nWaiting for {who} to answer "{wait["name"]}"{until}:\n{indented(wait["question"])}')
    if wait["schema"]:
        say(f"The answer must fit: {json.dumps(wait['schema'], ensure_ascii=False)}")
    which = f" --id {wait['id']}" if len(run["waits"]) > 1 else ""
    say(f"To answer: par-supervisor runs answer {run['id']} JSON{which}")
