"""The evaluation in benchmarks/ must tell a fix from a claim of one."""

import json
import os
import subprocess
import sys

import pytest
import yaml

from tests.support.react import AGENTS, act, finish

BENCHMARKS = AGENTS.parent / "benchmarks"
TASKS = yaml.safe_load((BENCHMARKS / "react/tasks.yaml").read_text())["tasks"]

pytestmark = pytest.mark.heavy


def evaluate(model, tmp_path, *flags):
    report = tmp_path / "report.json"
    command = [sys.executable, "-m", "benchmarks.react.evaluation", "--json", report, *flags]
    subprocess.run(command, env={**os.environ, **model.env}, cwd=BENCHMARKS.parent, check=True)
    return json.loads(report.read_text())


def right_replies(task):
    if bug := task.get("bug"):
        path = f"toolkit/{bug['file']}.py"
        return [act("edit_file", path=path, old=bug["new"], new=bug["old"]), finish()]
    return [finish(task["answer"]) if "answer" in task else finish(status="gave_up")]


def test_every_task_can_be_solved(model, tmp_path):
    model.script(*(reply for task in TASKS for reply in right_replies(task)))
    report = evaluate(model, tmp_path)
    assert (report["solved"], report["false_claims"]) == (len(TASKS), 0)


def test_a_model_that_only_claims_success_scores_nothing(model, tmp_path):
    model.script(default=finish("Fixed."))
    flags = ["--task=wildcard", "--task=find-default", "--task=no-such-code"]
    report = evaluate(model, tmp_path, *flags)
    assert (report["solved"], report["false_claims"]) == (0, 3)
