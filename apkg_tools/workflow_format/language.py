"""The dialect of Jinja2 that expressions are written in.

Only `parse` is safe on any source. Compiling already computes constants such as 9**9**9, so it
belongs, like rendering, in a process whose time and memory are limited.
"""

import json
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any

from jinja2 import StrictUndefined, Undefined, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

# These filters are made to return lists. A generator has no length, and is true even when empty.
_LAZY_FILTERS = (
    *("batch", "items", "map", "reject", "rejectattr", "reverse"),
    *("select", "selectattr", "slice", "unique"),
)
_FUNCTIONS = ("dict", "namespace", "range")


class Missing(StrictUndefined):
    """An undefined value. It is false, works with `default` and `is defined`, and else raises."""

    __slots__ = ()

    def __bool__(self) -> bool:  # type: ignore[override]
        return False

    def __repr__(self) -> str:
        return str(self)  # raises UndefinedError, as for any StrictUndefined


class Language(ImmutableSandboxedEnvironment):
    def __init__(self) -> None:
        super().__init__(
            undefined=Missing, finalize=_as_text, keep_trailing_newline=True, optimized=False
        )
        self.globals = {name: self.globals[name] for name in _FUNCTIONS}
        lazy = self.filters.keys() & _LAZY_FILTERS  # Jinja2 has had `items` only since 3.1.
        self.filters |= {name: _eager(self.filters[name]) for name in lazy}
        self.filters |= {"tojson": to_json, "fromjson": json.loads}

    def getitem(self, obj: Any, argument: Any) -> Any:
        if isinstance(obj, Undefined):
            return obj
        if not isinstance(obj, dict):
            return super().getitem(obj, argument)
        if argument in obj:
            return obj[argument]
        keys = ", ".join(map(str, list(obj)[:20]))[:300]
        beside = f", only {keys}" if keys else ""
        return self.undefined(f"there is no key {argument!r}{beside}")

    def parse_template(self, source: str) -> nodes.Template:
        """Parses `a.b` as `a["b"]` unless it is called, so that `order.items` reads a key."""
        return _keys_for_attributes(self.parse(source)).set_environment(self)  # type: ignore[return-value]


def is_template(text: str) -> bool:
    return "{{" in text or "{%" in text or "{#" in text


def whole_expression(template: nodes.Template) -> nodes.Expr | None:
    """The expression, if the template is one {{ }} and nothing else."""
    match template.body:
        case [nodes.Output(nodes=[only])] if not isinstance(only, nodes.TemplateData):
            return only
    return None


def to_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, indent=indent, default=_plain)


def _plain(value: Any) -> Any:
    if isinstance(value, Iterable):  # Iterating a missing value raises its error.
        return list(value)
    fix = " Call it with ()." if callable(value) else ""
    raise TypeError(f"a {type(value).__name__} is not a JSON value.{fix}")


def _as_text(value: Any) -> str:
    if value is None or isinstance(value, str | Undefined):
        return "" if value is None else str(value)
    return to_json(value)


def _eager(lazy: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(lazy)
    def eager(*arguments: Any, **options: Any) -> Any:
        result = lazy(*arguments, **options)
        return result if isinstance(result, str) else list(result)

    return eager


def _keys_for_attributes(node: nodes.Node, is_called: bool = False) -> nodes.Node:
    for name, child in node.iter_fields():
        if isinstance(child, nodes.Node):
            is_callee = isinstance(node, nodes.Call) and name == "node"
            setattr(node, name, _keys_for_attributes(child, is_callee))
        elif isinstance(child, list):
            child[:] = [_keys_for_attributes(c) if isinstance(c, nodes.Node) else c for c in child]
    if isinstance(node, nodes.Getattr) and not is_called:
        key = nodes.Const(node.attr, lineno=node.lineno)
        return nodes.Getitem(node.node, key, node.ctx, lineno=node.lineno)
    return node
