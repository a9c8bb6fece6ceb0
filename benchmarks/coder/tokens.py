"""The coder's input tokens for a planted bug in each of three real projects.

The model is scripted. It gives the right edit only once the prompt shows the faulty line, and
otherwise asks to read the file. Run: python -m benchmarks.coder.tokens
"""

import json
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.harness.command import run
from benchmarks.harness.errors import BenchmarkError
from benchmarks.harness.supervisor import Supervisor
from tests.agents.coder.real_fixes import fix_request, fixer
from tests.support.model_server import ScriptedModel
from tests.support.real_projects import REAL_PROJECTS

TARGET = 8000
AGENTS = ("python-exec", "coder")


def main() -> int:
    print("| Project | Text files | All of them, in tokens | Model calls | Input tokens |")
    print("|---|---|---|---|---|")
    most = 0
    with ScriptedModel() as model, Supervisor(bundled=",".join(AGENTS), variables=model.env) as par:
        for agent in AGENTS:
            par.wait_for_state(agent, "running", timeout=600)
        for project in REAL_PROJECTS:
            model.script(default=fixer(project))
            result = par.call("coder", "generate", fix_request(project))
            _confirm_fixed(project, result)
            texts = project.text_files()
            whole = sum(map(len, texts.values())) // 4
            tokens = sum(_tokens(request.body) for request in model.requests)
            most = max(most, tokens)
            row = f"{len(texts)} | {whole:,} | {len(model.requests)} | {tokens:,}"
            print(f"| {project.name} {project.version} | {row} |", flush=True)
    print(f"\nThe most is {most:,}. The target is {TARGET:,}.")
    return int(most > TARGET)


def _tokens(body: dict[str, Any]) -> int:
    """Four characters a token, of the messages and of the reply's schema."""
    messages = sum(len(message["content"]) for message in body["messages"])
    return (messages + len(json.dumps(body["response_format"]))) // 4


def _confirm_fixed(project: Any, result: dict[str, Any]) -> None:
    if result["stop_reason"] != "passed":
        raise BenchmarkError(f"{project.name} did not pass the checks: {result['findings']}")
    changed = {artifact["filename"]: artifact["code"] for artifact in result["artifacts"]}
    with tempfile.TemporaryDirectory(prefix="par-bench-") as scratch:
        done = project.run_tests(project.write(Path(scratch, "project"), changed))
    if done.returncode != 0:
        raise BenchmarkError(f"{project.name}'s own tests fail:\n{done.stdout[-2000:]}")


if __name__ == "__main__":
    run(main)
