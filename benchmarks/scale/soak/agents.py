"""The soak's three agents."""

import json
from pathlib import Path

from benchmarks.harness.supervisor import package
from benchmarks.scale import fleet

# One is upgraded and killed. One never is, so whatever a worker leaks adds up in it.
# The third is a command, which is upgraded.
CHURNED, STEADY, PROGRAM = "churned", "steady", "program"


def probe(name: str, version: str = "1") -> bytes:
    manifest = json.loads(fleet.manifest(name, ("echo", "relay", "ticks"), calls=["*"]))
    manifest["exports"].append({"name": "stepwise", "handler": "main:stepwise", "durable": True})
    text = json.dumps(manifest | {"version": version})
    return package({"agent.yaml": text, "main.py": fleet.SOURCE})


def program(version: str = "1") -> bytes:
    manifest = {
        "name": PROGRAM,
        "version": version,
        "command": ["python", "program.py"],
        "exports": [{"name": "echo", "path": "/echo"}],
    }
    source = Path(__file__).with_name("program.py").read_text()
    return package({"agent.yaml": json.dumps(manifest), "program.py": source})
