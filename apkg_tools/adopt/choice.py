"""Decides which program of a project is the agent."""

import posixpath
import re
from pathlib import PurePosixPath

from apkg_tools.adopt import langgraph, node, python_apps
from apkg_tools.adopt.project import Project, pick
from apkg_tools.adopt.proposal import Proposal
from apkg_tools.adopt.python_source import Server, find_server, module_of, parse
from apkg_tools.errors import PackageError

_USUAL_FILES = {"main", "__main__", "app", "application", "server", "api", "agent", "asgi", "wsgi"}
_PROJECT_FILES = ("pyproject.toml", "requirements.txt", node.FILE, langgraph.FILE)
_MCP_SERVER_NAME = re.compile(r"mcp-server-.+|.+-mcp(-server)?")
_KINDS = (
    "a FastAPI, Starlette, Flask, Gradio or AgentCore app, an MCP server, langgraph.json or "
    "package.json"
)
_MOST_LISTED = 8


def propose(project: Project, entry: str | None, proposal: Proposal) -> None:
    if entry is not None:
        return _propose_entry(project, posixpath.normpath(entry), proposal)
    if langgraph.FILE in project.files:
        return langgraph.propose(project, proposal)
    trees = {file: parse(project, file) for file in project.sources(".py")}
    servers = [found for file, tree in trees.items() if tree and (found := find_server(file, tree))]
    is_python = not {"pyproject.toml", "requirements.txt"}.isdisjoint(project.files)
    is_node = node.FILE in project.files
    inner = sorted({posixpath.dirname(f) for f in project.files if f.endswith(_PROJECT_FILES)})
    if inner and "" not in inner:
        raise PackageError(
            f"{project.folder} is not a project itself, but holds one: {_listed(inner)}. "
            "Adopt that folder."
        )
    if servers and (is_python or not is_node):
        server = _choose(project, servers, proposal)
        if is_node:
            proposal.guessed.append(f"The agent is {server.file}, and not {node.FILE}'s program.")
        return python_apps.propose(project, server, proposal)
    if is_node:
        return node.propose(project, proposal)
    names = [each.name for each in project.requirements() if _MCP_SERVER_NAME.fullmatch(each.name)]
    if len(names) == 1 and not trees:
        proposal.found.append(f"It has no code of its own, and depends on {names[0]}.")
        proposal.guessed.append(f"{names[0]} is a stdio MCP server, with a command of that name.")
        proposal.keys["mcp_server"], proposal.first_call = names, python_apps.MCP_FIRST_CALL
        return None
    unread = [file for file, tree in trees.items() if tree is None]
    raise PackageError(
        f"Can't tell how to run {project.folder}: nothing in it looks like {_KINDS}. "
        + (f"This Python can't parse {_listed(unread)}. " if unread else "")
        + "Write agent.yaml yourself: `command` runs any program that serves HTTP, and `exports` "
        "serves plain functions."
    )


def _propose_entry(project: Project, entry: str, proposal: Proposal) -> None:
    if entry not in project.files:
        raise PackageError(
            f"--entry: {project.folder} has no {entry}, or an ignore rule leaves it out. "
            "Give a path from that folder, like app/main.py."
        )
    if entry == langgraph.FILE:
        langgraph.propose(project, proposal)
    elif not entry.endswith(".py"):
        node.propose(project, proposal, None if entry == node.FILE else entry)
    elif (tree := parse(project, entry)) and (server := find_server(entry, tree)):
        python_apps.propose(project, server, proposal)
    else:
        problem = "makes no server that `apkg adopt` knows" if tree else "can't be parsed"
        raise PackageError(f"--entry: {entry} {problem}. Write agent.yaml with a `command`.")


def _choose(project: Project, servers: list[Server], proposal: Proposal) -> Server:
    """The one that pyproject.toml names; else one with a usual file name, nearest to the top."""
    named = pick(project.pyproject, "tool.fastapi.entrypoint", str).partition(":")[0]

    def rank(server: Server) -> tuple[bool, bool, int]:
        is_usual = PurePosixPath(server.file).stem in _USUAL_FILES
        return module_of(project, server.file)[1] != named, not is_usual, server.file.count("/")

    best, *others = sorted(servers, key=rank)
    if tied := [server for server in others if rank(server) == rank(best)]:
        options = _listed([f"{server.file} ({server.label})" for server in (best, *tied)])
        raise PackageError(
            f"Can't tell which of these is the agent: {options}. "
            "Name its file: apkg adopt --entry FILE"
        )
    if others:
        rest = _listed([server.file for server in others])
        proposal.guessed.append(f"The agent is {best.file}, and not {rest}. --entry chooses.")
    return best


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(names[:_MOST_LISTED]) + more
