"""Puts one mechanical fault into a correct program. It knows nothing of how the builder repairs."""

import ast
import keyword
import random
import re
import string
from collections.abc import Callable, Iterator
from dataclasses import dataclass

_OPERATORS: dict[type, Callable[[], ast.operator]] = {
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Add,
    ast.Mod: ast.FloorDiv,
    ast.FloorDiv: ast.Mod,
    ast.Div: ast.Mult,
}
_NESTED = (ast.FunctionDef, ast.Lambda, ast.GeneratorExp)
_STEP = "async def step(function, *args, **kwargs):\n    return function(*args, **kwargs)\n"


@dataclass(frozen=True)
class Mutant:
    sound: str  # The same program without the fault.
    faulty: str
    function: str
    line: int
    record_keys: list[str] | None = None  # If set, the function takes its arguments as one record.


class Injector:
    """Each method picks its place at random among all that fit, and gives None if none does."""

    def __init__(self, source: str, function: str, chance: random.Random) -> None:
        self._source, self._function, self._chance = source, function, chance
        self._tree = ast.parse(source)
        [self._entry] = [
            node
            for node in self._tree.body
            if isinstance(node, ast.FunctionDef) and node.name == function
        ]

    def missing_import(self) -> Mutant | None:
        used = {node.id for node in ast.walk(self._tree) if isinstance(node, ast.Name)}
        needed = [
            node
            for node in ast.walk(self._tree)
            if isinstance(node, ast.Import | ast.ImportFrom)
            and used & {alias.asname or alias.name for alias in node.names}
        ]
        return self._replace(self._chance.choice(needed), "pass") if needed else None

    def misspelt_name(self) -> Mutant | None:
        names = [
            n for n in self._nodes() if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)
        ]
        if not names:
            return None
        name = self._chance.choice(names)
        return self._replace(name, self._typo(name.id))

    def misspelt_attribute(self) -> Mutant | None:
        if not (found := [node for node in self._nodes() if isinstance(node, ast.Attribute)]):
            return None
        node = self._chance.choice(found)
        return self._replace(node, self._text(node).removesuffix(node.attr) + self._typo(node.attr))

    def mismatched_key(self) -> Mutant | None:
        """HumanEval has next to no string keys, so a handler is added that reads a record."""
        keys = [argument.arg for argument in self._entry.args.args]
        key = self._chance.choice(keys)
        forms = {key.upper(), key.title(), key.lower(), f" {key}", f"{key} ", key.replace("_", " ")}
        wrong = self._chance.choice(sorted(forms - {key}))

        def program(used: list[str]) -> str:
            arguments = ", ".join(f"record[{each!r}]" for each in used)
            return (
                f"{self._source}\n\ndef handle(record):\n    return {self._function}({arguments})\n"
            )

        faulty = program([wrong if each == key else each for each in keys])
        return Mutant(program(keys), faulty, "handle", faulty.count("\n"), keys)

    def missing_await(self) -> Mutant | None:
        """HumanEval has no coroutines, so the function becomes one, and one call in it too."""
        calls = [node for node in _in_own_scope(self._entry) if isinstance(node, ast.Call)]
        names = {node.id for node in ast.walk(self._tree) if isinstance(node, ast.Name)}
        if not calls or names & {self._function, "step"}:
            return None
        call = self._chance.choice(calls)
        stepped = ast.unparse(ast.Call(ast.Name("step"), [call.func, *call.args], call.keywords))

        def program(text: str) -> str:
            changed = self._replace(call, text).faulty
            opening = f"def {self._function}("
            return f"{changed.replace(opening, f'async {opening}', 1)}\n\n{_STEP}"

        return Mutant(program(f"(await {stepped})"), program(stepped), self._function, call.lineno)

    def wrong_operator(self) -> Mutant | None:
        found = [n for n in self._nodes() if isinstance(n, ast.BinOp) and type(n.op) in _OPERATORS]
        if not found:
            return None
        node = self._chance.choice(found)
        changed = ast.BinOp(node.left, _OPERATORS[type(node.op)](), node.right)
        return self._replace(node, f"({ast.unparse(changed)})")

    def off_by_one(self) -> Mutant | None:
        node = self._integer()
        return self._replace(node, str(ast.literal_eval(node) + 1)) if node else None

    def wrong_type(self) -> Mutant | None:
        node = self._integer()
        return self._replace(node, repr(str(node.value))) if node else None

    def dropped_argument(self) -> Mutant | None:
        if not (calls := [n for n in self._nodes() if isinstance(n, ast.Call) and n.args]):
            return None
        call = self._chance.choice(calls)
        return self._replace(call, ast.unparse(ast.Call(call.func, call.args[:-1], call.keywords)))

    def dropped_assignment(self) -> Mutant | None:
        found = [node for node in self._nodes() if isinstance(node, ast.Assign)]
        return self._replace(self._chance.choice(found), "pass") if found else None

    def dropped_colon(self) -> Mutant | None:
        lines = self._source.split("\n")
        blocks = [n for n in self._nodes() if isinstance(n, ast.If | ast.For | ast.While)]
        if not (numbers := [n.lineno for n in blocks if lines[n.lineno - 1].endswith(":")]):
            return None
        number = self._chance.choice(numbers)
        lines[number - 1] = lines[number - 1][:-1]
        return Mutant(self._source, "\n".join(lines), self._function, number)

    def _nodes(self) -> Iterator[ast.AST]:
        """Those in the function's body. Inside an f-string, Python 3.11 gives no true places."""
        pending: list[ast.AST] = list(self._entry.body)
        while pending:
            yield (node := pending.pop())
            if not isinstance(node, ast.JoinedStr):
                pending += ast.iter_child_nodes(node)

    def _integer(self) -> ast.Constant | None:
        found = [n for n in self._nodes() if isinstance(n, ast.Constant) and type(n.value) is int]
        return self._chance.choice(found) if found else None

    def _typo(self, word: str) -> str:
        """A letter dropped, added, changed or swapped, giving a word that the program lacks."""
        taken = set(re.findall(r"\w+", self._source))
        while True:
            at, letter = (
                self._chance.randrange(len(word)),
                self._chance.choice(string.ascii_lowercase),
            )
            before, here, after = word[:at], word[at], word[at + 1 :]
            endings = [after, letter + here + after, letter + after, after[:1] + here + after[1:]]
            typo = before + self._chance.choice(endings)
            if typo.isidentifier() and typo not in taken and not keyword.iskeyword(typo):
                return typo

    def _text(self, node: ast.AST) -> str:
        return ast.get_source_segment(self._source, node) or ""

    def _replace(self, node: ast.expr | ast.stmt, text: str) -> Mutant:
        lines = self._source.encode().splitlines(keepends=True)
        start = sum(map(len, lines[: node.lineno - 1])) + node.col_offset
        data = b"".join(lines)
        faulty = data[:start] + text.encode() + data[start + len(self._text(node).encode()) :]
        return Mutant(self._source, faulty.decode(), self._function, node.lineno)


def _in_own_scope(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, (*_NESTED, ast.JoinedStr)):
            yield child
            yield from _in_own_scope(child)
