"""Works out which dotted names, such as os.system, each expression of a module may stand for."""

import ast
import builtins
from collections import defaultdict
from collections.abc import Iterator

UNKNOWN = "<computed>"  # Stands for a part of a name that is only known when the code runs.

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_IMPORTERS = {"builtins.__import__", "importlib.__import__", "importlib.import_module"}
_MODULES = "sys.modules"
_NAMESPACES = {"builtins.globals", "builtins.locals", "builtins.vars"}
_ALIAS_ROUNDS = 8
_MAX_MEANINGS = 8
_OWN_WORDS = {"getattr", *".".join([*_IMPORTERS, _MODULES, *_NAMESPACES]).split(".")}


class Names:
    """Aliases are followed without regard to order or scope, so it errs towards more meanings.

    Only what ends in one of the `watched` words is followed through assignments and star imports:
    `timeout = socket.DEFAULT` does not make each later `timeout` a use of socket.
    """

    def __init__(self, tree: ast.Module, watched: set[str]) -> None:
        self._watched = watched | _OWN_WORDS
        self._memo: dict[ast.AST, set[str]] = {}
        self._aliases: defaultdict[str, set[str]] = defaultdict(set)
        self._aliases["__builtins__"].add("builtins")
        self._starred: set[str] = set()
        self._own_names = set(_own_uses(tree))
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                self._add_import(node)
        assignments = [pair for node in ast.walk(tree) for pair in _assignments(node)]
        for _ in range(_ALIAS_ROUNDS):  # Bounded, as `a = a.os` has no fixed point.
            grew = [self._add_alias(name, value) for name, value in assignments]
            self._memo.clear()
            if not any(grew):
                break

    def meanings(self, node: ast.AST) -> set[str]:
        if node not in self._memo:
            self._memo[node] = _shortest(self._resolve(node))
        return self._memo[node]

    def _add_alias(self, name: str, value: ast.expr) -> bool:
        followed = {m for m in self.meanings(value) if m.rpartition(".")[2] in self._watched}
        before = self._aliases[name]
        self._aliases[name] = _shortest(before | followed)
        return self._aliases[name] != before

    def _resolve(self, node: ast.AST) -> set[str]:
        match node:
            case ast.Name(name, ast.Load()):
                found = set(self._aliases.get(name, ()))
                if node not in self._own_names:
                    if name in self._watched:
                        found |= _members(self._starred, name)
                    if hasattr(builtins, name):
                        found.add(f"builtins.{name}")
                return found
            case ast.Attribute(owner, "__dict__") | ast.NamedExpr(_, owner):
                return self.meanings(owner)
            case ast.Attribute(owner, attribute):
                return _members(self.meanings(owner), attribute)
            case ast.Subscript(owner, key):
                return self._look_up(owner, key)
            case ast.IfExp(_, either, other):
                return self.meanings(either) | self.meanings(other)
            case ast.BoolOp(_, values):
                return {meaning for value in values for meaning in self.meanings(value)}
            case ast.Call():
                return self._call(node)
        return set()

    def _add_import(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias, dotted in zip(node.names, imported_names(node), strict=True):
            if alias.name == "*":
                self._starred.add(dotted.removesuffix(".*"))
            elif alias.asname or isinstance(node, ast.ImportFrom):
                self._aliases[alias.asname or alias.name].add(dotted)
            else:
                package = dotted.partition(".")[0]
                self._aliases[package].add(package)

    def _call(self, node: ast.Call) -> set[str]:
        arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
        if not arguments:
            return set()
        match node.func:
            case ast.Attribute(owner, "get" | "__getitem__" | "__getattribute__"):
                return self._look_up(owner, arguments[0])
        function = self.meanings(node.func)
        if function & _IMPORTERS:
            return {_text(arguments[0])}
        if "builtins.getattr" in function and len(arguments) > 1:
            return _members(self.meanings(arguments[0]), _text(arguments[1]))
        return self.meanings(arguments[0]) if "builtins.vars" in function else set()

    def _look_up(self, owner: ast.expr, key: ast.expr) -> set[str]:
        if isinstance(owner, ast.Call) and not owner.args:
            is_namespace = self.meanings(owner.func) & _NAMESPACES
            return set(self._aliases.get(_text(key), ())) if is_namespace else set()
        owners = self.meanings(owner)
        modules = {_text(key)} - {UNKNOWN} if _MODULES in owners else set()
        return modules | _members(owners - {_MODULES}, _text(key))


def imported_names(node: ast.Import | ast.ImportFrom) -> list[str]:
    """The dotted name of each thing imported. A relative one starts with a dot."""
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    package = "." * node.level + (f"{node.module}." if node.module else "")
    return [package + alias.name for alias in node.names]


def _shortest(meanings: set[str]) -> set[str]:
    """Keeps only the shortest few names. Otherwise a dozen lines of aliases would take minutes."""
    return set(sorted(meanings, key=lambda each: (each.count("."), each))[:_MAX_MEANINGS])


def _members(owners: set[str], name: str) -> set[str]:
    return {f"{owner}.{name}" for owner in owners}


def _text(node: ast.expr) -> str:
    match node:
        case ast.Constant(str() as text):
            return text
        case ast.BinOp(left, ast.Add(), right):
            joined = _text(left) + _text(right)
            return UNKNOWN if UNKNOWN in joined else joined
    return UNKNOWN


def _assignments(node: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    match node:
        case ast.Assign(targets, value):
            for target in targets:
                yield from _pair_up(target, value)
        case ast.AnnAssign(named, _, ast.expr() as value) | ast.NamedExpr(named, value):
            yield from _pair_up(named, value)
        case ast.arguments():
            positional = [*node.posonlyargs, *node.args]
            defaults = [
                *zip(reversed(positional), reversed(node.defaults), strict=False),
                *zip(node.kwonlyargs, node.kw_defaults, strict=True),
            ]
            yield from ((parameter.arg, default) for parameter, default in defaults if default)


def _pair_up(target: ast.expr, value: ast.expr) -> Iterator[tuple[str, ast.expr]]:
    if isinstance(target, ast.Name):
        yield target.id, value
    elif isinstance(target, ast.Tuple | ast.List) and isinstance(value, ast.Tuple | ast.List):
        for part, item in zip(target.elts, value.elts, strict=False):
            yield from _pair_up(part, item)


def _own_uses(tree: ast.Module) -> Iterator[ast.Name]:
    """The uses of names that the module surely defines itself, such as its own `compile`."""
    unsure: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Global):
            unsure.update(node.names)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Del):
            unsure.add(node.id)

    def visit(node: ast.AST, bound: set[str], once_loaded: set[str]) -> Iterator[ast.Name]:
        if isinstance(node, ast.Name) and node.id in bound and node.id not in unsure:
            yield node
        inner, inside = bound, list[ast.AST]()
        if isinstance(node, _FUNCTIONS):
            inside = [*node.body] if isinstance(node.body, list) else [node.body]
            parameters = {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
            inner = bound.union(once_loaded, parameters, *map(_bindings, inside))
        elif isinstance(node, _COMPREHENSIONS):
            inside = [each for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr)]
            inner = bound.union(*(_bindings(loop.target) for loop in node.generators))
        for child in ast.iter_child_nodes(node):
            yield from visit(child, inner if child in inside else bound, once_loaded)

    # A binding under `if` or `try` may never happen, and then the builtin shows through.
    certain = (*_DEFINITIONS, ast.Import, ast.ImportFrom, ast.Assign)
    bindings = [_bindings(each) if isinstance(each, certain) else set() for each in tree.body]
    everything = set[str]().union(*bindings)
    so_far: set[str] = set()
    for statement, names in zip(tree.body, bindings, strict=True):
        yield from visit(statement, so_far, everything)
        so_far |= names


def _bindings(node: ast.AST) -> set[str]:
    """The names that a statement binds in the scope where it stands."""
    if isinstance(node, _DEFINITIONS):
        return {node.name}
    if isinstance(node, (ast.Lambda, *_COMPREHENSIONS)):
        return set()
    if isinstance(node, ast.alias):
        return {node.asname or node.name.partition(".")[0]}
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        return {node.id}
    return set[str]().union(*map(_bindings, ast.iter_child_nodes(node)))
