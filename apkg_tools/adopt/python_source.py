"""Finds the servers that a Python file makes, from its syntax tree."""

import ast
import codecs
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Literal

from apkg_tools.adopt.project import Project

Kind = Literal["agentcore", "asgi", "flask", "gradio", "mcp"]

# By library and class. A file that makes several is of the first kind here, which mounts the rest.
_SERVERS: dict[tuple[str, str], Kind] = {
    ("bedrock_agentcore", "BedrockAgentCoreApp"): "agentcore",
    ("fastapi", "FastAPI"): "asgi",
    ("starlette", "Starlette"): "asgi",
    ("flask", "Flask"): "flask",
    ("gradio", "TabbedInterface"): "gradio",
    ("gradio", "Blocks"): "gradio",
    ("gradio", "ChatInterface"): "gradio",
    ("gradio", "Interface"): "gradio",
    ("fastmcp", "FastMCP"): "mcp",
    ("mcp", "FastMCP"): "mcp",
    ("mcp", "MCPServer"): "mcp",
    ("mcp", "Server"): "mcp",
}
_LABELS = {
    "bedrock_agentcore": "an AgentCore app",
    "fastapi": "a FastAPI app",
    "starlette": "a Starlette app",
    "flask": "a Flask app",
    "gradio": "a Gradio app",
}
_USUAL_NAMES = ("app", "application", "demo", "mcp", "server")
_STATEMENT_START = re.compile(rb"^(?=[\w@])(?!(?:else|elif|except|finally)\b)", re.MULTILINE)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


@dataclass(frozen=True)
class Server:
    file: str
    tree: ast.Module
    kind: Kind
    library: str
    maker: str
    """The class, such as FastAPI."""
    name: str | None
    """The module's variable that holds it, or its function that returns it."""
    is_factory: bool

    @property
    def label(self) -> str:
        return _LABELS.get(self.library, "an MCP server")

    def calls(self, method: str) -> list[ast.Call]:
        """Each call of a method or function by that name, anywhere in the file."""
        nodes = (node for node in ast.walk(self.tree) if isinstance(node, ast.Call))
        return [node for node in nodes if _dotted(node.func).rpartition(".")[2] == method]

    def own_calls(self, method: str) -> list[ast.Call]:
        return [
            call for call in self.calls(method) if _dotted(call.func) == f"{self.name}.{method}"
        ]

    def argument(self, calls: list[ast.Call], keyword: str, first: bool = False) -> object:
        """A literal that one of these calls passes, by keyword or as its `first` argument."""
        for call in calls:
            given = [each.value for each in call.keywords if each.arg == keyword]
            for node in (*given, *call.args[: int(first)]):
                for name, value in _assignments(self.tree.body):
                    node = value if _dotted(node) == name else node
                if isinstance(node, ast.Constant):
                    return node.value
        return None

    @property
    def imports(self) -> set[str]:
        """The top-level modules that the file imports."""
        return {full.partition(".")[0] for full in _imported(self.tree).values()}


def parse(project: Project, file: str) -> ast.Module | None:
    """None if this interpreter can read neither the file nor a server in it.

    The project may be for a later Python. Then only the statements that this one knows are read.
    """
    source = (project.folder / file).read_bytes()
    if tree := _parse(source):
        return tree
    statements = [b""]
    for piece in _STATEMENT_START.split(source.removeprefix(codecs.BOM_UTF8)):
        statements[-1] += piece
        if not piece.startswith(b"@"):  # A decorator goes with what follows it.
            statements.append(b"")
    known = [node for each in map(_parse, statements) if each for node in each.body]
    tree = ast.Module(known, [])
    return tree if find_server(file, tree) else None


def _parse(source: bytes) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def find_server(file: str, tree: ast.Module) -> Server | None:
    imported = _imported(tree)
    made: dict[ast.AST, tuple[str, str]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            first, dot, rest = _dotted(node.func).partition(".")
            parts = (imported.get(first, "") + dot + rest).split(".")
            if (parts[0], parts[-1]) in _SERVERS:
                made[node] = (parts[0], parts[-1])
    if not made:
        return None
    library, maker = min(made.values(), key=list(_SERVERS).index)
    calls = {node for node, what in made.items() if what == (library, maker)}
    name, is_factory = _holder(tree, calls)
    return Server(file, tree, _SERVERS[library, maker], library, maker, name, is_factory)


def module_of(project: Project, file: str) -> tuple[str, str]:
    """The folder from which a file is imported, and the module's name there."""
    path = PurePosixPath(file)
    root = next(
        (up for up in path.parents if f"{up}/__init__.py" not in project.files), PurePosixPath()
    )
    parts = path.relative_to(root).with_suffix("").parts
    return str(root), ".".join(parts[:-1] if parts[-1] == "__init__" else parts)


def _holder(tree: ast.Module, calls: set[ast.AST]) -> tuple[str | None, bool]:
    """The name by which the server can be imported, and whether it must be called."""
    functions = [
        node
        for node in tree.body
        if isinstance(node, _FUNCTIONS) and not calls.isdisjoint(ast.walk(node))
    ]
    makers = {function.name for function in functions}
    names = [
        name
        for name, value in _assignments(tree.body)
        if value in calls or (isinstance(value, ast.Call) and _dotted(value.func) in makers)
    ]
    if names:
        return next((name for name in _USUAL_NAMES if name in names), names[0]), False
    for function in functions:
        needs = len(function.args.posonlyargs + function.args.args) - len(function.args.defaults)
        returns = any(isinstance(node, ast.Return) and node.value for node in ast.walk(function))
        if isinstance(function, ast.FunctionDef) and returns and not needs:
            return function.name, True
    return None, False


def _assignments(body: list[ast.stmt]) -> Iterator[tuple[str, ast.expr]]:
    """What a module binds when it is imported."""
    for node in body:
        if isinstance(node, ast.Assign):
            yield from ((t.id, node.value) for t in node.targets if isinstance(t, ast.Name))
        elif isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name) and node.value:
            yield node.target.id, node.value
        elif isinstance(node, ast.With):
            for item in node.items:
                if isinstance(item.optional_vars, ast.Name):
                    yield item.optional_vars.id, item.context_expr
        elif isinstance(node, ast.Try | ast.If) and not _is_main_guard(node):
            yield from _assignments(node.body)


def _is_main_guard(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and "__main__" in ast.unparse(node.test)


def _imported(tree: ast.Module) -> dict[str, str]:
    """The full name behind each name that an absolute import binds."""
    names = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                names[alias.asname or top] = alias.name if alias.asname else top
        elif isinstance(node, ast.ImportFrom) and not node.level:
            names |= {a.asname or a.name: f"{node.module}.{a.name}" for a in node.names}
    return names


def _dotted(node: ast.AST) -> str:
    """`a.b.c`. What is not a name, such as the call in `f().g`, is left empty."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return ".".join([node.id if isinstance(node, ast.Name) else "", *reversed(parts)])
