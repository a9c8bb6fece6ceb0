"""Turns a handler's annotations into types that Pydantic takes."""

import ast
import contextlib
import dataclasses
import inspect
import sys
import typing
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any, NotRequired, Required

import typing_extensions

_EMPTY = inspect.Parameter.empty


def resolved_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Its signature with real types, including those that it imports under TYPE_CHECKING."""
    try:
        signature = inspect.signature(function)
    except NameError:  # Python 3.14 evaluates annotations here, unless it is asked for text.
        as_text: dict[str, Any] = {"annotation_format": typing_extensions.Format.STRING}
        signature = inspect.signature(function, **as_text)
    names = _globals_of(function)
    parameters = [
        each.replace(annotation=_resolve(each.annotation, names))
        for each in signature.parameters.values()
    ]
    try:
        result = _resolve(signature.return_annotation, names)
    except NameError:  # A result needs no type.
        result = Any
    return signature.replace(parameters=parameters, return_annotation=result)


def _globals_of(function: Any) -> dict[str, Any]:
    while isinstance(function := inspect.unwrap(function), partial):
        function = function.func
    return getattr(function, "__globals__", None) or vars(sys.modules[function.__module__])


def _resolve(annotation: Any, names: dict[str, Any]) -> Any:
    if annotation is _EMPTY:
        return annotation
    return _hints(SimpleNamespace(__annotations__={"it": annotation}), names)["it"]


def _hints(owner: Any, names: dict[str, Any]) -> dict[str, Any]:
    imported: dict[str, Any] = {}
    while True:
        try:
            return typing.get_type_hints(owner, names, imported, include_extras=True)
        except NameError as error:
            if not error.name or error.name in imported:
                raise
            imported[error.name] = _import_skipped(error.name, names)


def _import_skipped(name: str, names: dict[str, Any]) -> Any:
    """Run the module's own import of this name, which it left to type checkers."""
    problem = "it is not defined at the top of its module"
    for statement in _imports(names):
        for alias in statement.names:
            if name == (alias.asname or alias.name.partition(".")[0]):
                statement.names = [alias]
                scope = {key: names.get(key) for key in ("__name__", "__package__", "__spec__")}
                try:
                    exec(compile(ast.Module([statement], []), names["__file__"], "exec"), scope)
                    return scope[name]
                except ImportError as error:
                    problem = f"it can't be imported: {error}"
    raise NameError(f"PAR needs the type {name} to check the input, but {problem}")


def _imports(names: dict[str, Any]) -> list[ast.Import | ast.ImportFrom]:
    with contextlib.suppress(OSError, KeyError, SyntaxError), open(names["__file__"], "rb") as file:
        nodes = ast.walk(ast.parse(file.read()))
        return [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    return []


def adapt_typed_dicts(annotation: Any, seen: set[type] | None = None) -> None:
    """Let Pydantic take each `typing.TypedDict` in a type. On Python 3.11 it refuses them."""
    if sys.version_info >= (3, 12):
        return
    seen = set() if seen is None else seen
    inner = list(typing.get_args(annotation))
    kind = typing.get_origin(annotation) or annotation
    has_fields = typing_extensions.is_typeddict(kind) or dataclasses.is_dataclass(kind)
    if isinstance(kind, type) and has_fields and kind not in seen:
        seen.add(kind)
        with contextlib.suppress(NameError):  # Pydantic reports it.
            fields = _hints(kind, vars(sys.modules[kind.__module__]))
            inner += fields.values()
            if typing.is_typeddict(kind):
                _validate_as_twin(kind, fields)
    for each in inner:
        adapt_typed_dicts(each, seen)


def _validate_as_twin(original: Any, fields: dict[str, Any]) -> None:
    """Point Pydantic at an equal class of typing_extensions, which it accepts."""
    for name, hint in fields.items():
        if typing.get_origin(hint) not in (Required, NotRequired):
            fields[name] = hint if name in original.__required_keys__ else NotRequired[hint]
    make: Any = typing_extensions.TypedDict
    twin = make(original.__name__, fields)
    for attribute in ("__doc__", "__module__", "__pydantic_config__"):
        if hasattr(original, attribute):
            setattr(twin, attribute, getattr(original, attribute))
    original.__get_pydantic_core_schema__ = lambda _, handler: handler.generate_schema(twin)
