"""Runs a project that has a langgraph.json on LangGraph's own server."""

import json
import posixpath
import shlex

from apkg_tools.adopt.project import Project, pick
from apkg_tools.adopt.proposal import Proposal
from apkg_tools.adopt.python_apps import need
from apkg_tools.errors import PackageError

FILE = "langgraph.json"
# The server keeps its threads in .langgraph_api of its working folder, and reads the project from
# there too. A package is read-only, so it works in a folder of links.
_COMMAND = """\
cd "$(mktemp -d)" && ln -s "$AGENT_CODE_PATH"/* . && ln -s "$WORKSPACE_PATH" .langgraph_api &&
exec langgraph dev --port "$PORT" --no-browser --no-reload --allow-blocking --n-jobs-per-worker 10
"""


def propose(project: Project, proposal: Proposal) -> None:
    config = project.json(FILE)
    graphs = pick(config, "graphs", dict)
    if not graphs:
        raise PackageError(f'{FILE}: it has no "graphs". Add one, like "agent": "./app.py:graph".')
    files = [str(pick(graph, "path", str) or graph).partition(":")[0] for graph in graphs.values()]
    if "node_version" in config or any(file.endswith((".ts", ".js", ".mts")) for file in files):
        raise PackageError(
            f"{FILE}: its graphs are JavaScript, and `apkg adopt` knows only LangGraph's Python "
            "server. Write agent.yaml with a `setup` and a `command`."
        )
    proposal.found.append(f"{FILE} has the graph {', '.join(graphs)}.")
    if (python := config.get("python_version")) and ".python-version" not in project.files:
        proposal.keys["python"] = str(python).partition("-")[0]
    if listed := _dependencies(project, config):
        proposal.keys["dependencies"] = listed
    need(project, proposal, "langgraph-cli", "inmem")
    proposal.keys |= {
        "command": _COMMAND,
        "health": "/ok",
        "exports": [{"name": "run", "path": "/runs/wait"}],
        "environment": {"LANGGRAPH_CLI_NO_ANALYTICS": "1", "LANGGRAPH_NO_VERSION_CHECK": "true"},
    }
    proposal.notes += [
        "This is LangGraph's in-memory server, which its makers mean for development. It saves "
        "threads to the workspace now and then. Keep to one replica.",
        "Its analytics and version check are turned off, under `environment`.",
    ]
    example = json.dumps({"assistant_id": next(iter(graphs)), "input": {}})
    proposal.first_call = f"par-supervisor call {{name}} run {shlex.quote(example)}"


def _dependencies(project: Project, config: dict[str, object]) -> list[str]:
    """What its `dependencies` add to the project's own: libraries, and those of inner folders."""
    listed = []
    for each in map(str, pick(config, "dependencies", list)):
        folder = posixpath.normpath(each)
        if not each.startswith((".", "/")):
            listed.append(each)
        elif folder.startswith(("..", "/")):
            raise PackageError(
                f"{FILE}: the dependency {each} is outside the project. "
                "Make it a path dependency in pyproject.toml, which `apkg build` packs."
            )
        elif folder != ".":
            listed += map(str, project.requirements(folder))
    return listed
