"""Runs mini-swe-agent's own command on one project, and prints the requests that it sent.

It is started inside a network namespace, so the scripted server has to start in here too.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness.supervisor import REPO
from benchmarks.react.tokens.script import for_mini
from tests.support.model_server import ScriptedModel
from tests.support.real_projects import REAL_PROJECTS

VIRTUALENV = REPO / ".venv-mini-swe-agent"
VARIABLES = {
    "MSWEA_CONFIGURED": "true",  # Skips the questions of a first run.
    "MSWEA_COST_TRACKING": "ignore_errors",  # The scripted model has no price.
    "OPENAI_API_KEY": "unused",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_TELEMETRY": "False",
    "HF_HUB_OFFLINE": "1",
    "DO_NOT_TRACK": "1",
}


def main(name: str, folder: Path) -> None:
    (project,) = (each for each in REAL_PROJECTS if each.name == name)
    with ScriptedModel(*for_mini(project)) as model, tempfile.TemporaryDirectory() as home:
        options = ("--yolo", "--exit-immediately", "--model", f"openai/{model.name}")
        subprocess.run(
            [os.fspath(VIRTUALENV / "bin/mini"), *options, "--task", project.task],
            cwd=folder,
            env={
                **project.make_virtualenv(folder),
                **VARIABLES,
                "HOME": home,
                "OPENAI_API_BASE": model.url,
            },
            stdin=subprocess.DEVNULL,
            stdout=sys.stderr,
            check=True,
        )
    json.dump([request.body for request in model.requests], sys.stdout)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
