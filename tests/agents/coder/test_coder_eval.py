"""The HumanEval harness, on the real data. The model is scripted, so this shows no quality."""

import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.agents.coder.samples import AGENTS
from tests.support.model_server import Say, ScriptedModel

BENCHMARKS = AGENTS.parent / "benchmarks"


def evaluate(*arguments, variables):
    command = [sys.executable, "-m", "benchmarks.coder", *arguments]
    return subprocess.run(
        command, env=os.environ | variables, cwd=BENCHMARKS.parent, capture_output=True, text=True
    )


def reply(problem, body, check="callable"):
    name = problem["entry_point"]
    test = f"from solution import {name}\n\ndef test_it():\n    assert {check}({name})\n"
    files = {"solution.py": problem["prompt"] + body, "test_solution.py": test}
    artifacts = [{"filename": name, "code": code} for name, code in files.items()]
    return Say(json.dumps({"artifacts": artifacts}), usage=(100, 10))


@pytest.mark.heavy
def test_only_the_hidden_tests_decide_the_pass_rate(tmp_path):
    uv = Path(sys.executable).with_name("uv")
    install = [uv, "pip", "install", "--quiet", "--no-deps", "--python", sys.executable]
    pins = BENCHMARKS / "coder/pins.txt"
    subprocess.run([*install, "--target", tmp_path, "--requirements", pins], check=True)
    data = tmp_path / "human_eval/data/HumanEval.jsonl.gz"
    problems = list(map(json.loads, gzip.decompress(data.read_bytes()).splitlines()))
    escaped = tmp_path / "escaped"

    script = [
        reply(problems[0], "    pass\n", check="not callable"),
        reply(problems[0], problems[0]["canonical_solution"]),
        reply(problems[1], "    return []\n"),
        reply(problems[2], "    raise SystemExit(0)\n"),
        reply(problems[3], f"    open({str(escaped)!r}, 'w').close()\n    return False\n"),
        reply(problems[4], "    return eval('0')\n"),
        reply(problems[4], "    return exec('0')\n"),  # A new failure, but no repair is left.
    ]
    details = tmp_path / "details.jsonl"
    with ScriptedModel(*script) as model:
        options = ["--problems", data, "--limit", "5", "--details", details]
        done = evaluate(*options, "--set", "max_repairs=1", variables=model.env)
        assert done.returncode == 0, done.stderr
        assert not any("def check(" in sent.text for sent in model.requests)
        assert "has_close_elements does nothing yet" in model.requests[1].text

    summary = json.loads(done.stdout)
    assert (summary["model"], summary["problems"], summary["pass_rate"]) == ("scripted", 5, 0.2)
    assert set(summary["check_rates"].values()) == {0.8}
    assert (summary["input_tokens"], summary["output_tokens"]) == (700, 70)
    assert summary["settings"] == {"max_repairs": "1"}
    assert [json.loads(line)["failure"] for line in details.read_text().splitlines()] == [
        None,
        "hidden tests: AssertionError",
        "hidden tests: exited",
        "hidden tests: PermissionError",
        "forbidden_api",
    ]
    assert not escaped.exists()


def test_it_asks_for_a_model():
    done = evaluate(variables={"MODEL_ENDPOINTS": ""})
    assert (done.returncode, done.stdout) == (2, "")
    assert "set MODEL_ENDPOINTS" in done.stderr


def test_a_setting_needs_a_value():
    done = evaluate("--set", "max_repairs", variables={})
    assert done.returncode == 2 and "is not NAME=VALUE" in done.stderr
