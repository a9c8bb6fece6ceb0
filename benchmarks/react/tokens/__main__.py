"""Fixes a planted bug in three real projects, by the same actions in ReAct and mini-swe-agent.

It needs the package index for the projects and their dependencies. mini-swe-agent has no network.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from benchmarks.harness import command, machine
from benchmarks.harness.errors import BenchmarkError
from benchmarks.harness.figures import Figure, Target
from benchmarks.harness.report import Report
from benchmarks.harness.supervisor import REPO, Supervisor
from benchmarks.react.tokens import mini
from benchmarks.react.tokens.script import for_react, request_for
from tests.support.model_server import ScriptedModel
from tests.support.real_projects import REAL_PROJECTS, RealProject

REACT, MINI = "ReAct", "mini-swe-agent"
TARGET = Target("at most", 1.5, MINI)
# An open tokenizer that is installed with mini-swe-agent, so that nothing more is downloaded.
TOKENIZER = "litellm/litellm_core_utils/tokenizers/deepseek_tokenizer.json"

Request = dict[str, Any]


def run_react(
    supervisor: Supervisor, model: ScriptedModel, project: RealProject, folder: Path
) -> list[Request]:
    model.script(*for_react(project))
    result = supervisor.call("react", "run", request_for(project))
    if not result["verified"] or result["unknown"]:
        raise BenchmarkError(f"ReAct did not verify {project.name}: {result['unknown']}")
    project.write(folder, {each["filename"]: each["code"] for each in result["artifacts"]})
    return [request.body for request in model.requests]


def run_mini(project: RealProject, folder: Path) -> list[Request]:
    project.make_virtualenv(project.write(folder))
    offline = (REPO / "scripts/loopback-only", sys.executable, "-m", mini.__name__)
    done = subprocess.run([*offline, project.name, folder], cwd=REPO, capture_output=True)
    if done.returncode:
        raise BenchmarkError(f"{MINI} failed:\n{done.stderr.decode()[-3000:]}")
    return list(json.loads(done.stdout))


def count(tokenizer: Tokenizer, request: Request, *, results: bool = True) -> int:
    """The tokens of the tool definitions, as JSON, and of each message's text and tool calls."""
    texts = [json.dumps(request["tools"])]
    for message in request["messages"]:
        if results or message["role"] != "tool":
            calls = [call["function"] for call in message.get("tool_calls") or ()]
            texts += [message["content"] or "", *(c["name"] + c["arguments"] for c in calls)]
    return sum(len(tokenizer.encode(text, add_special_tokens=False)) for text in texts)


def figures(tokenizer: Tokenizer, name: str, sent: dict[str, list[Request]]) -> list[Figure]:
    whole = Figure(name, f"{name}: all requests", "tokens", targets=[TARGET])
    fixed = Figure(f"{name}-fixed", f"{name}: without tool results", "tokens")
    first = Figure(f"{name}-first", f"{name}: the first request", "tokens")
    for side, requests in sent.items():
        whole.add(side, sum(count(tokenizer, each) for each in requests))
        fixed.add(side, sum(count(tokenizer, each, results=False) for each in requests))
        first.add(side, count(tokenizer, requests[0]))
    return [whole, fixed, first]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=Path, help="save every request in this JSON file")
    options = parser.parse_args()

    libraries = next(mini.VIRTUALENV.glob("lib/python*/site-packages"))
    tokenizer = Tokenizer.from_file(str(libraries / TOKENIZER))
    (peer,) = distributions(name=MINI, path=[str(libraries)])
    report = Report("react-tokens", machine.conditions() | {MINI: peer.version})
    requests = {}
    with (
        ScriptedModel() as model,
        Supervisor(bundled="python-exec,react", variables=model.env) as supervisor,
        tempfile.TemporaryDirectory() as scratch,
    ):
        for project in REAL_PROJECTS:
            folders = {side: Path(scratch, side, project.name) for side in (REACT, MINI)}
            sent = requests[project.name] = {
                REACT: run_react(supervisor, model, project, folders[REACT]),
                MINI: run_mini(project, folders[MINI]),
            }
            for side, folder in folders.items():
                if len(sent[side]) != len(for_react(project)):
                    raise BenchmarkError(f"{side} made {len(sent[side])} requests, off its script.")
                if (tested := project.run_tests(folder)).returncode:
                    raise BenchmarkError(f"{side} did not fix {project.name}:\n{tested.stdout}")
            report.figures += figures(tokenizer, project.name, sent)
    if options.requests:
        options.requests.write_text(json.dumps(requests, indent=1))
    return report.finish()


command.run(main)
