"""Reads code, without running it, for what it imports and what kind of work it does."""

import ast
import warnings
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from par_python_exec.program.syntax import as_plain_line, has_additions
from par_python_exec.settings import TierName

_PATTERN_MODULES = {
    "data_frames": "pandas polars pyarrow duckdb",
    "arrays": "numpy PIL sympy",
    "plotting": "matplotlib seaborn plotly altair bokeh",
    "testing": "pytest unittest",
    "heavy_computation": "scipy sklearn statsmodels xgboost lightgbm torch tensorflow jax numba "
    "dask transformers multiprocessing concurrent joblib",
    "files": "pathlib shutil csv glob tempfile sqlite3 zipfile tarfile",
    "network": "socket ssl http urllib urllib3 requests httpx aiohttp ftplib smtplib",
}
_PATTERN_CALLS = {
    "data_frames": "DataFrame groupby pivot_table read_csv read_parquet read_excel",
    "plotting": "plot subplots savefig imshow scatter hist",
    "heavy_computation": "svd eig eigh lstsq matmul einsum fft fit permutations",
    "files": "open read_text write_text read_bytes write_bytes read_csv to_csv savefig",
    "network": "urlopen open_connection create_connection",
}
_MEDIUM_PATTERNS = {"data_frames", "arrays", "plotting", "testing"}
_SIZED_CALLS = {"range", "arange", "zeros", "ones", "empty", "full", "rand", "randn", "bytearray"}
_LARGE_COUNT = 10**7
_DEEP_LOOPS = 3
_LOOPS = (ast.For, ast.AsyncFor, ast.While, ast.comprehension)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda, ast.comprehension)
_IMPORTING = (ast.Import, ast.ImportFrom, ast.Call)
# About half of a tree's nodes, and none says anything about the code's work.
_LEAVES = (ast.Constant, ast.expr_context, ast.operator, ast.cmpop, ast.boolop, ast.unaryop)


@dataclass
class Analysis:
    imports: dict[str, int] = field(default_factory=dict)  # dotted name: its first line
    patterns: set[str] = field(default_factory=set)
    assigned: set[str] = field(default_factory=set)

    @property
    def tier(self) -> TierName:
        if "heavy_computation" in self.patterns:
            return "large"
        return "medium" if self.patterns & _MEDIUM_PATTERNS else "small"

    def refusal(self, restricted: Collection[str]) -> str | None:
        """The error message if the code imports a restricted module, otherwise None."""
        if not self.imports:
            return None
        for name, line in sorted(self.imports.items(), key=lambda item: item[1]):
            if module := restricted_part(name, restricted):
                return (
                    f"Line {line} imports {module}, which this interpreter's policy restricts, "
                    "so nothing was run. Do without it, or ask the operator to allow it. "
                    f"Restricted: {', '.join(restricted)}."
                )
        return None


def restricted_part(name: str, restricted: Collection[str]) -> str | None:
    return next((module for module in restricted if f"{name}.".startswith(f"{module}.")), None)


def analyze(code: str) -> Analysis:
    analysis = Analysis()
    if (tree := _parse(code)) is None:
        if not has_additions(code):
            return analysis  # the session fails to compile it too, and reports why
        tree = _parse_by_line(code)
    # Walk the tree with a stack, since code can nest deeper than Python can recurse.
    pending: list[tuple[ast.AST, int, bool]] = [(tree, 0, True)]
    while pending:
        node, loops, top_level = pending.pop()
        if isinstance(node, ast.Name):
            if top_level and isinstance(node.ctx, ast.Store):
                analysis.assigned.add(node.id)
            continue
        if isinstance(node, _IMPORTING):
            for name in _imported_names(node):
                analysis.imports[name] = min(node.lineno, analysis.imports.get(name, node.lineno))
                analysis.patterns.update(_patterns_of(name.partition(".")[0], _PATTERN_MODULES))
        if isinstance(node, ast.Call):
            called = _called_name(node)
            analysis.patterns.update(_patterns_of(called, _PATTERN_CALLS))
            if called in _SIZED_CALLS and max(map(_count, node.args), default=0) >= _LARGE_COUNT:
                analysis.patterns.add("heavy_computation")
        loops += isinstance(node, _LOOPS)
        if loops >= _DEEP_LOOPS:
            analysis.patterns.add("heavy_computation")
        top_level = top_level and not isinstance(node, _SCOPES)
        for name in node._fields:  # Several times faster than `ast.iter_child_nodes`.
            value = getattr(node, name, None)
            for child in value if isinstance(value, list) else (value,):
                if isinstance(child, ast.AST) and not isinstance(child, _LEAVES):
                    pending.append((child, loops, top_level))
    return analysis


def _parse(code: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):  # the session prints them when it runs
            return ast.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _parse_by_line(code: str) -> ast.Module:
    """For a cell in IPython's syntax: the lines that are Python by themselves."""
    body = []
    for number, line in enumerate(code.split("\n")):
        if tree := _parse(as_plain_line(line)):
            body += ast.increment_lineno(tree, number).body
    return ast.Module(body, [])


def _patterns_of(name: str, table: dict[str, str]) -> list[str]:
    return [pattern for pattern, names in table.items() if name in names.split()]


def _called_name(call: ast.Call) -> str:
    if isinstance(call.func, ast.Attribute):
        return call.func.attr
    return call.func.id if isinstance(call.func, ast.Name) else ""


def _imported_names(node: ast.Import | ast.ImportFrom | ast.Call) -> Iterator[str]:
    match node:
        case ast.Import(names=names):
            yield from (alias.name for alias in names)
        case ast.ImportFrom(module=str(module), names=names, level=0):
            yield from (f"{module}.{alias.name}" for alias in names)
        case ast.Call(args=[ast.Constant(value=str(name)), *_]):
            if _called_name(node) in ("__import__", "import_module"):
                yield name


def _count(node: ast.expr, depth: int = 0) -> float:
    """Roughly how many items a literal size or shape stands for; 1 where it can't be told."""
    if depth > 5:
        return 1
    match node:
        case ast.Constant(value=int(number) | float(number)):
            return min(number, _LARGE_COUNT)
        case ast.BinOp(left=left, op=ast.Pow(), right=right):
            power: float = float(_count(left, depth + 1)) ** min(_count(right, depth + 1), 32)
            return min(power, _LARGE_COUNT)
        case ast.BinOp(left=left, op=ast.Mult(), right=right) | ast.Tuple(elts=[left, right, *_]):
            return min(_count(left, depth + 1) * _count(right, depth + 1), _LARGE_COUNT)
    return 1
