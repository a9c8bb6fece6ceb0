"""Runs a project that has a package.json, as an HTTP server or as a stdio MCP server."""

import contextlib
import posixpath
import re
import shlex
from typing import Any

from apkg_tools.adopt.project import Project, pick
from apkg_tools.adopt.proposal import Proposal
from apkg_tools.adopt.python_apps import MCP_FIRST_CALL
from apkg_tools.errors import PackageError

FILE = "package.json"
_SUFFIXES = (".js", ".mjs", ".cjs", ".ts", ".mts", ".cts")
_INSTALLS = {
    "package-lock.json": "npm ci",
    "npm-shrinkwrap.json": "npm ci",
    "pnpm-lock.yaml": "npx --yes {pnpm} install --frozen-lockfile",
    # Yarn fails on an .npmrc that it can't read, and looks for one in every folder above.
    "yarn.lock": "npx --yes yarn@1 install --frozen-lockfile --no-default-rc",
}
_MCP_LIBRARIES = {"@modelcontextprotocol/sdk", "@modelcontextprotocol/server", "fastmcp"}
_SERVES_STDIO = re.compile(r"""StdioServerTransport|serveStdio|transportType: *["']stdio""")
_PLAIN_COMMAND = re.compile(r"[\w./@-]+( +[\w./@=:-]+)*")
_READS_PORT = re.compile(r"""env(\.|\[["'])PORT\b|\bPORT\b[^\n]{0,80}\} *= *process\.env""")
_FIXED_PORT = re.compile(r"(?:\.listen\(\s{0,20}|\bport *[:=] *)([1-9]\d{1,4})\b", re.IGNORECASE)
_POST_ROUTE = re.compile(r"""\b(?:app|server|fastify)\.post\(\s{0,20}["'`](/[^"'`\n]{1,80})["'`]""")


def propose(project: Project, proposal: Proposal, entry: str | None = None) -> None:
    package = project.json(FILE)
    scripts = pick(package, "scripts", dict)
    libraries = {*pick(package, "dependencies", dict), *pick(package, "devDependencies", dict)}
    code = "\n".join(_sources(project))
    is_mcp = bool(libraries & _MCP_LIBRARIES and _SERVES_STDIO.search(code))
    if libraries or "build" in scripts:
        build = " && npm run build" if "build" in scripts else ""
        proposal.keys["setup"] = _install(project, package, proposal) + build
    words = ["node", entry] if entry else _start(project, package, is_mcp, proposal)
    if is_mcp:
        proposal.found.append("It is an MCP server that speaks over stdio.")
        proposal.keys["mcp_server"], proposal.first_call = words, MCP_FIRST_CALL
        return
    proposal.keys["command"] = words
    if _READS_PORT.search(code):
        proposal.found.append("It reads $PORT.")
    elif fixed := _FIXED_PORT.search(code):
        proposal.keys["port"] = int(fixed[1])
        proposal.guessed.append(f"It listens on port {fixed[1]}, as its source has that number.")
    else:
        proposal.guessed.append("It serves HTTP on $PORT. If it has a port of its own, set `port`.")
    proposal.export_routes(_POST_ROUTE.findall(code))


def _sources(project: Project) -> list[str]:
    texts = []
    for file in project.sources(*_SUFFIXES):
        with contextlib.suppress(PackageError):  # A .ts file may be a video.
            texts.append(project.text(file))
    return texts


def _install(project: Project, package: dict[str, Any], proposal: Proposal) -> str:
    manager = pick(package, "packageManager", str).partition("+")[0]
    lock = next((name for name in _INSTALLS if name in project.files), None)
    if lock == "yarn.lock" and ".yarnrc.yml" in project.files:
        raise PackageError(
            f"{FILE}: it uses Yarn 2 or later, which `apkg adopt` doesn't know. "
            "Write agent.yaml with a `setup` and a `command`."
        )
    if lock is None:
        proposal.guessed.append(
            "`npm install` will do, as no lock file of npm, pnpm or Yarn would be packed. "
            "Each deploy may then get other versions."
        )
        return "npm install"
    proposal.found.append(f"{lock} locks its dependencies.")
    return _INSTALLS[lock].format(pnpm=shlex.quote(manager if "pnpm@" in manager else "pnpm@10"))


def _start(
    project: Project, package: dict[str, Any], is_mcp: bool, proposal: Proposal
) -> list[str]:
    scripts = pick(package, "scripts", dict)
    programs = [pick(package, "bin", str), *map(str, pick(package, "bin", dict).values())]
    program = next(filter(None, programs), None)
    start = pick(scripts, "start", str).strip()
    if start and not (is_mcp and program):
        proposal.found.append(f"{FILE} starts it with `{start}`.")
        # Without npm where that is the same, since npm would stay in memory beside it.
        is_plain = _PLAIN_COMMAND.fullmatch(start) and "prestart" not in scripts
        return start.split() if is_plain else ["npm", "start", "--silent"]
    for file in filter(None, (program, pick(package, "main", str), "server.js", "index.js")):
        is_built = "build" in scripts and file not in ("server.js", "index.js")
        if posixpath.normpath(file) in project.files or is_built:
            proposal.guessed.append(f"`node {file}` starts it.")
            return ["node", file]
    raise PackageError(
        f"{FILE}: it has no `start` script, and no `bin` or `main` that exists, so how it starts "
        "is unknown. Add a `start` script, or name the file: apkg adopt --entry FILE"
    )
