"""How each kind of Python server is run."""

import ast
import sys
from collections.abc import Callable
from pathlib import PurePosixPath

from apkg_tools.adopt.project import Project, pick
from apkg_tools.adopt.proposal import Proposal
from apkg_tools.adopt.python_source import Kind, Server, module_of
from apkg_tools.errors import PackageError

MCP_FIRST_CALL = "par-supervisor status {name}    # lists its tools, as exports"
_AGENTCORE_PORT = 8080


def propose(project: Project, server: Server, proposal: Proposal) -> None:
    held = f", `{server.name}`" if server.name else ""
    proposal.found.append(f"{server.file} makes {server.label}{held}.")
    _RUNNERS[server.kind](project, server, proposal)
    lists = {"pyproject.toml", "requirements.txt", "pylock.toml"} & project.files
    if server.kind == "gradio" or not lists:  # A Hugging Face Space doesn't list Gradio.
        need(project, proposal, server.library.replace("_", "-"))
    own = {part.removesuffix(".py") for file in project.files for part in file.split("/")}
    others = sorted(server.imports - own - sys.stdlib_module_names - {server.library})
    if others and not lists:
        proposal.notes.append(
            f"{server.file} also imports {', '.join(others)}. "
            "Add what provides them to `dependencies`."
        )


def need(project: Project, proposal: Proposal, library: str, extra: str = "") -> None:
    if not project.declares(library, extra):
        any_version = f"{library}[{extra}]" if extra else library
        requirement = project.for_development(library, extra) or any_version
        proposal.keys.setdefault("dependencies", []).append(requirement)
        proposal.guessed.append(
            f"It needs {requirement}, which is not among the project's dependencies."
        )


def _asgi(project: Project, server: Server, proposal: Proposal) -> None:
    root, module = _location(project, server)
    reference = f"{module}:{_name(server)}"
    if root in (".", "src") or _is_workspace_member(project, root):
        proposal.keys |= {"app": reference, "workdir": "package"}
    else:
        factory = ["--factory"] if server.is_factory else []
        words = ["uvicorn", reference, *factory, "--app-dir", root, "--port", "$PORT"]
        proposal.keys["command"] = words
        need(project, proposal, "uvicorn")
    if server.library == "fastapi":
        proposal.first_call += "openapi.json"


def _flask(project: Project, server: Server, proposal: Proposal) -> None:
    root, module = _location(project, server)
    reference = f"{module}:{_name(server)}{'()' if server.is_factory else ''}"
    path = [] if root == "." else ["--pythonpath", root]
    options = ["--bind", "127.0.0.1:$PORT", "--threads", "16", *path]
    proposal.keys["command"] = ["gunicorn", *options, reference]
    need(project, proposal, "gunicorn")
    posts = [call for call in server.own_calls("route") if "'POST'" in ast.unparse(call)]
    paths = (server.argument([call], "rule", True) for call in (*server.own_calls("post"), *posts))
    proposal.export_routes(path for path in paths if isinstance(path, str))


def _gradio(project: Project, server: Server, proposal: Proposal) -> None:
    launches = server.calls("launch")
    words = _python(project, server, proposal, None if launches else "launch")
    if isinstance(port := server.argument(launches, "server_port"), int):
        proposal.keys |= {"command": words, "port": port}
    else:
        proposal.keys["command"] = ["env", "GRADIO_SERVER_PORT=$PORT", *words]
    proposal.keys["environment"] = {"GRADIO_ANALYTICS_ENABLED": "False"}
    proposal.notes.append("Gradio's analytics are turned off, under `environment`.")
    if server.argument(launches, "share") is True:
        proposal.notes.append(
            f"`share=True` in {server.file} asks Gradio for a public tunnel, which would need no "
            "token. Remove it."
        )
    proposal.first_call = "# In a browser: {own_url}/"


def _agentcore(project: Project, server: Server, proposal: Proposal) -> None:
    runs = server.own_calls("run")
    port = server.argument(runs, "port", first=True)
    proposal.keys |= {
        "command": _python(project, server, proposal, None if runs or not server.name else "run"),
        "port": port if isinstance(port, int) else _AGENTCORE_PORT,
        "health": "/ping",
        "exports": [{"name": "invoke", "path": "/invocations"}],
        "environment": {"AWS_EC2_METADATA_DISABLED": "true"},
    }
    proposal.notes.append(
        "It won't ask for the machine's own AWS credentials. If it calls AWS, store keys for it "
        "with `par-supervisor secret set`."
    )
    proposal.first_call = """par-supervisor call {name} invoke '{"prompt": "Hello"}'"""


def _mcp(project: Project, server: Server, proposal: Proposal) -> None:
    runs = server.own_calls("run")
    transport = server.argument(runs, "transport", first=True)
    package = module_of(project, server.file)[1].partition(".")[0]
    scripts = [
        name
        for name, target in pick(project.pyproject, "project.scripts", dict).items()
        if str(target).partition(":")[0].partition(".")[0] == package
    ]
    can_run_itself = server.name is not None and server.maker != "Server"
    if transport not in (None, "stdio"):
        proposal.guessed.append(f"It works over stdio, though {server.file} asks for {transport}.")
        words = _python(project, server, proposal, "run")
    elif scripts and "build-system" in project.pyproject:
        words = scripts[:1]
        said = proposal.found if len(scripts) == 1 else proposal.guessed
        said.append(f"The script {scripts[0]} of pyproject.toml starts it.")
    else:
        words = _python(project, server, proposal, "run" if can_run_itself and not runs else None)
    proposal.keys["mcp_server"] = words
    proposal.first_call = MCP_FIRST_CALL


def _python(project: Project, server: Server, proposal: Proposal, method: str | None) -> list[str]:
    """The command that runs the file, or that imports the server and calls its `method`."""
    root, module = _location(project, server)
    python = ["python"] if root == "." else ["env", f"PYTHONPATH={root}", "python"]
    if method:
        start = f"{_name(server)}{'()' if server.is_factory else ''}.{method}()"
        proposal.guessed.append(f"`{start}` starts it.")
        return [*python, "-c", f"from {module} import {server.name}; {start}"]
    beside = str(PurePosixPath(server.file).with_name("__main__.py"))
    if "." not in module_of(project, server.file)[1] and not server.file.endswith("__init__.py"):
        return ["python", server.file]
    if beside in project.files and "__main__" not in ast.unparse(server.tree):
        module = module_of(project, beside)[1].removesuffix(".__main__")
    return [*python, "-m", module]


def _location(project: Project, server: Server) -> tuple[str, str]:
    """Like `module_of`, but a folder with no __init__.py may still be imported as a package."""
    root, module = module_of(project, server.file)
    if root in (".", "src") or _is_workspace_member(project, root):
        return root, module
    inside = {file.removeprefix(f"{root}/") for file in project.files if file.startswith(root)}
    siblings = {file.partition("/")[0].removesuffix(".py") for file in inside}
    parts = root.split("/")
    if server.imports & siblings or not all(map(str.isidentifier, parts)):
        return root, module
    if parts[0] == "src":
        return "src", ".".join([*parts[1:], module])
    return ".", ".".join([*parts, module])


def _is_workspace_member(project: Project, root: str) -> bool:
    """Whether the root project depends on the one in this folder, and so installs it."""
    member = project.toml(f"{root.removesuffix('/src')}/pyproject.toml")
    name = pick(member, "project.name", str).lower().replace("_", "-")
    return "build-system" in member and project.declares(name)


def _name(server: Server) -> str:
    if server.name is None:
        raise PackageError(
            f"{server.file} makes {server.label}, but not under a name that can be imported. "
            "Assign it at the top level of the file, or write agent.yaml with a `command`."
        )
    return server.name


_RUNNERS: dict[Kind, Callable[[Project, Server, Proposal], None]] = {
    "agentcore": _agentcore,
    "asgi": _asgi,
    "flask": _flask,
    "gradio": _gradio,
    "mcp": _mcp,
}
