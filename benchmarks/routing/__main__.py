"""Routing accuracy on model-labelled messages, beside plain substring matching.

python -m benchmarks.routing [--set held_out|tuning] [--with-model] [--show-errors]
"""

import argparse
import asyncio
import os
from dataclasses import dataclass
from pathlib import Path

import yaml

from par_wire.models.endpoints import is_configured
from par_worker.testing import TestAgent

HERE = Path(__file__).parent
SUBSTRINGS = (
    "code", "function", "class", "script", "program", "python", "implement", "debug", "refactor",
    "algorithm", "bug", "test",
)  # fmt: skip


@dataclass(frozen=True)
class Outcome:
    message: str
    label: str
    route: str
    decided_by: str

    @property
    def is_right(self) -> bool:
        return self.route == self.label


def load(name: str) -> dict[str, str]:
    by_label = yaml.safe_load((HERE / f"{name}.yaml").read_text(encoding="utf-8"))
    return {message: label for label, messages in by_label.items() for message in messages}


def by_substring(message: str, label: str) -> Outcome:
    is_code = any(word in message.lower() for word in SUBSTRINGS)
    return Outcome(message, label, "coder" if is_code else "chat", "substring")


async def by_router(labelled: dict[str, str], use_model: bool) -> list[Outcome]:
    outcomes = []
    async with TestAgent(
        HERE.parents[1] / "agents/router", settings={"use_model": use_model}
    ) as router:
        for message, label in labelled.items():
            choice = await router.call("explain", {"message": message})
            outcomes.append(Outcome(message, label, choice["route"], choice["decided_by"]))
    return outcomes


def row(method: str, outcomes: list[Outcome]) -> str:
    groups = [outcomes, *([o for o in outcomes if o.label == label] for label in ("coder", "chat"))]
    counts = [(sum(o.is_right for o in group), len(group)) for group in groups]
    cells = [f"{right}/{total} ({right / max(total, 1):.0%})" for right, total in counts]
    return f"| {method} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--set", choices=["held_out", "tuning"], default="held_out")
    parser.add_argument("--with-model", action="store_true", help="also use the MODEL_* settings")
    parser.add_argument("--show-errors", action="store_true")
    options = parser.parse_args()
    if options.with_model and not is_configured(os.environ):
        parser.error("--with-model needs MODEL_ENDPOINTS and MODEL_NAME")

    labelled = load(options.set)
    rules = asyncio.run(by_router(labelled, use_model=False))
    results = {
        "Substring matching": [by_substring(*item) for item in labelled.items()],
        "Rules alone (unsure goes to chat)": rules,
        "Rules, where sure": [o for o in rules if o.decided_by == "rules"],
    }
    if options.with_model:
        results["Rules, then the model"] = asyncio.run(by_router(labelled, use_model=True))
    print("| Method | All | Code requests | Chat |\n|---|---|---|---|")
    for method, outcomes in results.items():
        print(row(method, outcomes))
    unsure = sum(o.decided_by == "guess" for o in rules)
    print(f"\nThe rules were unsure of {unsure} of {len(rules)} messages.")
    if options.show_errors:
        for o in results.get("Rules, then the model", rules):
            if not o.is_right:
                print(f"{o.label} went to {o.route} ({o.decided_by}): {o.message!r}")


if __name__ == "__main__":
    main()
