"""The repair benchmark's harness, on one small problem in HumanEval's form."""

import gzip
import json
import subprocess
import sys

import pytest

from tests.agents.builder.samples import fix_reply
from tests.support.supervisor import REPO, clean_environment

PROBLEM = {
    "task_id": "Own/0",
    "entry_point": "size",
    "prompt": "def size(items):\n    'How many.'\n",
    "canonical_solution": "    return len(items)\n",
    "test": "def check(hidden):\n    assert hidden([7]) == 1\n    assert hidden([]) == 0\n",
}


@pytest.mark.heavy
def test_a_repair_that_runs_but_fails_the_hidden_tests_counts_as_wrong(tmp_path, model):
    problems = tmp_path / "problems.jsonl.gz"
    problems.write_bytes(gzip.compress(json.dumps(PROBLEM).encode()))
    model.script(default=fix_reply("def size(items):\n    return 1\n"))
    command = [sys.executable, "-m", "benchmarks.builder", "--problems", problems]
    done = subprocess.run(
        command, env=clean_environment() | model.env, cwd=REPO, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    summary = json.loads(done.stdout)
    counts = summary["counts"]
    assert (counts["misspelt_name"]["repaired"], counts["misspelt_name"]["wrong"]) == (1, 0)
    assert (counts["dropped_argument"]["repaired"], counts["dropped_argument"]["wrong"]) == (0, 1)
    assert summary["model"] == "scripted"
    assert len(model.requests) == 1
    assert "hidden(" not in model.requests[0].text
