"""Routing accuracy with and without embeddings, beside plain substring matching.

python -m benchmarks.routing [--set NAME]... [--with-model] [--show-errors]
"""

import argparse
import asyncio
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.routing.sets import DATA, HERE, NAMES, load
from par_wire.models.endpoints import is_configured
from par_worker.testing import TestAgent

AGENTS = HERE.parents[1] / "agents"
SUBSTRINGS = (
    "code", "function", "class", "script", "program", "python", "implement", "debug", "refactor",
    "algorithm", "bug", "test",
)  # fmt: skip
_EMBEDDINGS = {"use_model": False, "embedding_wait": 600}
METHODS: dict[str, dict[str, Any]] = {
    "Rules alone": {"use_model": False, "embedder": "off"},
    "Rules, then embeddings": _EMBEDDINGS,
}


@dataclass(frozen=True)
class Outcome:
    message: str
    label: str
    route: str

    @property
    def is_right(self) -> bool:
        return self.route == self.label


def by_substring(message: str, label: str) -> Outcome:
    is_code = any(word in message.lower() for word in SUBSTRINGS)
    return Outcome(message, label, "coder" if is_code else "chat")


async def by_router(
    labelled: dict[str, str], settings: dict[str, Any], memory: TestAgent
) -> list[Outcome]:
    outcomes = []
    async with TestAgent(AGENTS / "router", settings=settings, agents={"memory": memory}) as router:
        for message, label in labelled.items():
            choice = await router.call("explain", {"message": message})
            if "embedder" not in settings and "Embeddings were not used" in choice["reason"]:
                raise SystemExit(choice["reason"])
            outcomes.append(Outcome(message, label, choice["route"]))
    return outcomes


async def wait_for_embeddings(memory: TestAgent) -> None:
    """The export is internal, so it is reached through the router."""
    async with TestAgent(
        AGENTS / "router", settings=_EMBEDDINGS, agents={"memory": memory}
    ) as router:
        while "is still" in (await router.call("explain", {"message": "Hello"}))["reason"]:
            await asyncio.sleep(1)


def row(name: str, method: str, outcomes: list[Outcome]) -> str:
    groups = [outcomes, *([o for o in outcomes if o.label == label] for label in ("coder", "chat"))]
    counts = [(sum(o.is_right for o in group), len(group)) for group in groups]
    cells = [f"{right}/{total} ({right / total:.0%})" if total else "" for right, total in counts]
    return f"| {name} | {method} | {' | '.join(cells)} |"


async def measure(options: argparse.Namespace) -> None:
    methods = dict(METHODS)
    if options.with_model:
        methods["Rules, then the model"] = {"use_model": True, "embedder": "off"}
    print("| Set | Method | All | Code requests | Chat |\n|---|---|---|---|---|")
    async with TestAgent(AGENTS / "memory", workspace=options.workspace) as memory:
        await wait_for_embeddings(memory)
        for name in options.set or NAMES[:-1]:
            labelled = load(name)
            print(row(name, "Substring matching", [by_substring(*it) for it in labelled.items()]))
            for method, settings in methods.items():
                outcomes = await by_router(labelled, settings, memory)
                print(row(name, method, outcomes))
                for o in outcomes:
                    if options.show_errors and not o.is_right:
                        print(f"    {o.label} went to {o.route}: {o.message[:100]!r}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--set", choices=NAMES, action="append", help="default: all but tuning")
    parser.add_argument("--with-model", action="store_true", help="also use the MODEL_* settings")
    parser.add_argument("--show-errors", action="store_true")
    parser.add_argument(
        "--workspace", type=Path, default=DATA / "workspace", help="keeps the embedding model"
    )
    options = parser.parse_args()
    if options.with_model and not is_configured(os.environ):
        parser.error("--with-model needs MODEL_ENDPOINTS and MODEL_NAME")
    asyncio.run(measure(options))


if __name__ == "__main__":
    main()
