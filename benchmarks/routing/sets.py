"""The labelled messages. Each set maps a message to the route that should take it."""

import ast
import json
from pathlib import Path

import yaml

from benchmarks.coder.humaneval import read_problems

HERE = Path(__file__).parent
DATA = HERE.parents[1] / ".venv-routing"
NAMES = ("mt_bench", "humaneval", "held_out", "tuning")


def load(name: str) -> dict[str, str]:
    if name == "mt_bench":
        return _mt_bench()
    if name == "humaneval":
        return _humaneval()
    by_label = yaml.safe_load((HERE / f"{name}.yaml").read_text(encoding="utf-8"))
    return {message: label for label, messages in by_label.items() for message in messages}


def _mt_bench() -> dict[str, str]:
    """The first turn of each question, labelled by the category that its authors gave it."""
    lines = (DATA / "instructlab/eval/data/mt_bench/question.jsonl").read_text("utf-8")
    questions = map(json.loads, lines.splitlines())
    return {it["turns"][0]: "coder" if it["category"] == "coding" else "chat" for it in questions}


def _humaneval() -> dict[str, str]:
    """The first paragraph of each task's docstring: what to compute, without the signature."""
    messages = {}
    for problem in read_problems(DATA / "human_eval/data/HumanEval.jsonl.gz"):
        strings = [
            node.value.value
            for node in ast.walk(ast.parse(problem["prompt"]))
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        ]
        paragraph = str(strings[-1]).strip().split("\n\n")[0].split(">>>")[0]
        messages[" ".join(paragraph.split())] = "coder"
    return messages
