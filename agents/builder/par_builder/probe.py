"""Calls a function and reports what happened. This file is sent to python-exec and runs there.

It uses only the standard library.
"""

import importlib
import inspect
import linecache
import os
import re
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any

_TESTS = "<tests>"
_MOST_NAMES = 2000
_MOST_FRAMES = 40


class Probe:
    def __init__(self) -> None:
        self.stage, self.passed = "load", 0
        self.results: list[Any] = []
        self.root = os.getcwd()

    def run(self, module_name: str, name: str, inputs: list[Any], tests: str) -> dict[str, Any]:
        sys.path.append(os.path.join(self.root, "src"))
        failure = None
        with warnings.catch_warnings(record=True) as self.warned:
            warnings.simplefilter("ignore")
            warnings.filterwarnings("always", "coroutine .* was never awaited")
            try:
                module = importlib.import_module(module_name)
                self._call_all(module, name, inputs)
                self._test(module, tests)
            except (Exception, SystemExit) as error:
                failure = self._describe(error)
        return {"results": self.results, "failure": failure}

    def _call_all(self, module: object, name: str, inputs: list[Any]) -> None:
        function: Any = module
        for part in name.split("."):
            function = getattr(function() if inspect.isclass(function) else function, part)
        for given in inputs:
            self.stage, self.passed = "arguments", len(self.results)
            arguments = _bind(function, given)
            self.stage = "call"
            result = _finish(function(*arguments.args, **arguments.kwargs))
            if self._unawaited() or any(map(inspect.iscoroutine, _within(result))):
                del result  # Dropping a coroutine emits the warning that names it.
                names = ", ".join(self._unawaited())
                raise RuntimeWarning(f"a coroutine was never awaited: {names}")
            self.results.append(result)

    def _test(self, module: object, tests: str) -> None:
        self.stage, self.passed = "tests", 0
        linecache.cache[_TESTS] = (len(tests), None, tests.splitlines(True), _TESTS)
        names = dict(vars(module))
        exec(compile(tests, _TESTS, "exec"), names)
        for name, test in list(names.items()):
            is_new_test = name.startswith("test") and test is not getattr(module, name, None)
            if is_new_test and callable(test):
                _finish(test())
                self.passed += 1

    def _unawaited(self) -> list[str]:
        found = (re.match(r"coroutine '(.*)'", str(each.message)) for each in self.warned)
        return sorted({match[1].rpartition(".")[2] for match in found if match})

    def _describe(self, error: BaseException) -> dict[str, Any]:
        trace = error.__traceback__
        own = [
            (frame, line)
            for frame, line in traceback.walk_tb(trace)
            if frame.f_code.co_filename.startswith(self.root + os.sep)
            and frame.f_code.co_filename != __file__
        ][-_MOST_FRAMES:]
        while trace and trace.tb_frame.f_code.co_filename == __file__:
            trace = trace.tb_next
        text = "".join(traceback.format_exception(type(error), error, trace))
        failure = {
            "error_type": type(error).__name__,
            "message": str(error)[:2000],
            "trace": text.replace(self.root + os.sep, "")[-6000:],
            "stage": self.stage,
            "passed": self.passed,
            "frames": [
                {
                    "file": os.path.relpath(frame.f_code.co_filename, self.root),
                    "line": line or 0,
                    "function": frame.f_code.co_name,
                }
                for frame, line in own
            ],
            "attributes": dir(error.obj)[:_MOST_NAMES] if isinstance(error, AttributeError) else [],
            "variables": list(own[-1][0].f_locals)[:_MOST_NAMES] if own else [],
            "keys": _keys([dict(frame.f_locals) for frame, _ in own], own[-1][0].f_globals)
            if own
            else [],
        }
        traceback.clear_frames(error.__traceback__)
        return failure | {"unawaited": self._unawaited()}


def _bind(function: Callable[..., Any], given: Any) -> inspect.BoundArguments:
    """An object gives arguments by name and a list by position; else it is the one argument."""
    signature = inspect.signature(function)
    try:
        if given is None or isinstance(given, dict):
            return signature.bind(**(given or {}))
        return signature.bind(*given) if isinstance(given, list) else signature.bind(given)
    except TypeError:
        if len(signature.parameters) != 1 or not given:
            raise
    [parameter] = signature.parameters.values()
    return signature.bind(getattr(parameter.annotation, "model_validate", lambda it: it)(given))


def _finish(result: Any) -> Any:
    if inspect.isgenerator(result):
        return list(result)
    if not (inspect.iscoroutine(result) or inspect.isasyncgen(result)):
        return result
    import asyncio

    async def items(stream: Any) -> list[Any]:
        return [item async for item in stream]

    return asyncio.run(result if inspect.iscoroutine(result) else items(result))


def _within(value: Any, depth: int = 4) -> Iterator[Any]:
    """The value, and a sample of what it holds."""
    yield value
    if isinstance(value, Mapping):
        value = list(islice(value.values(), 50))
    elif not isinstance(value, list | tuple) and not inspect.ismodule(value):
        value = list(islice(getattr(value, "__dict__", {}).values(), 20 if depth > 2 else 0))
    if depth and isinstance(value, list | tuple):
        for item in value[:50]:
            yield from _within(item, depth - 1)


def _keys(scopes: list[dict[str, Any]], module: dict[str, Any]) -> list[str]:
    """The keys and columns of what the failing code could reach, nearest first."""
    keys: dict[str, None] = {}
    for scope in (*reversed(scopes), module):
        values = [value for name, value in scope.items() if not name.startswith("__")]
        for value in islice(_within(values), 1, 5000):
            if isinstance(value, Mapping) or type(value).__name__ in ("DataFrame", "Series"):
                keys |= {key: None for key in islice(value.keys(), 500) if isinstance(key, str)}
    return [key[:200] for key in keys][:_MOST_NAMES]
