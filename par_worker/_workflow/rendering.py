"""The process that evaluates expressions: one JSON line in, one JSON line out.

Jinja's sandbox keeps an expression away from Python, but not from `9**9**9` or `"x" * 10**12`.
Here the kernel bounds those, and the worker that serves calls is never the one to die.
"""

import json
import resource
import signal
import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from jinja2 import UndefinedError, nodes

from apkg_tools.workflow_format.language import Language, is_template, to_json, whole_expression

CPU_SECONDS = 2
MEMORY = 192 * 2**20
LARGEST_RESULT = 8 * 2**20

_LANGUAGE = Language()
_LONGEST_QUOTE = 120


class _Failed(Exception):
    pass


def serve() -> None:
    _, ceiling = resource.getrlimit(resource.RLIMIT_DATA)
    limit = MEMORY if ceiling == resource.RLIM_INFINITY else min(MEMORY, ceiling)
    resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Unhandled, SIGPROF ends the process even inside one long C call.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for line in sys.stdin.buffer:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        sys.stdout.buffer.write(_answer(line) + b"\n")
        sys.stdout.buffer.flush()


def _answer(line: bytes) -> bytes:
    try:
        source, scope, is_condition = json.loads(line)
        value = _evaluate(source, scope, is_condition)
        # "replace": half a surrogate pair can be written to no file and no request.
        answer = to_json({"value": value}).encode(errors="replace")
        if len(answer) <= LARGEST_RESULT:
            return answer
        problem = f"the result is over {LARGEST_RESULT // 2**20} MB. Make it smaller."
    except _Failed as failure:
        problem = str(failure)
    except MemoryError:
        problem = f"an expression needs over {MEMORY // 2**20} MB of memory. Give it less to do."
    except (ValueError, RecursionError) as error:
        problem = f"a value is not JSON: {error}."
    return json.dumps({"error": problem}).encode()


def _evaluate(source: Any, scope: dict[str, Any], is_condition: bool = False) -> Any:
    """Evaluate the templates in `source`. Their results are data, and are never evaluated."""
    if isinstance(source, list):
        return [_evaluate(item, scope) for item in source]
    if isinstance(source, dict):
        return {key: _evaluate(item, scope) for key, item in source.items()}
    if not (isinstance(source, str) and is_template(source)):
        return source
    try:
        value = _compile(source)(scope)
        if is_condition:
            return bool(value)
        return value if isinstance(value, str) else json.loads(to_json(value))
    except MemoryError:
        raise
    except Exception as error:
        raise _Failed(_explain(source, error)) from None


@lru_cache(maxsize=256)
def _compile(source: str) -> Callable[[dict[str, Any]], Any]:
    template = _LANGUAGE.parse_template(source)
    expression = whole_expression(template)
    if expression is None:
        return _LANGUAGE.from_string(template).render
    # Rendering gives text. To keep the value's type, run `{% set result = ... %}` and read that.
    assign = nodes.Assign(nodes.Name("result", "store"), expression, lineno=1)
    assigning = nodes.Template([assign], lineno=1)
    assigning.set_environment(_LANGUAGE)
    compiled = _LANGUAGE.from_string(assigning)
    return lambda scope: vars(compiled.make_module(scope))["result"]


def _explain(source: str, error: Exception) -> str:
    quote = " ".join(source.split())
    quote = quote if len(quote) <= _LONGEST_QUOTE else f"{quote[:_LONGEST_QUOTE]}..."
    problem = str(error)[:500].rstrip(".")
    if isinstance(error, UndefinedError):
        return f"in `{quote}`, {problem}. Correct the name, or add `| default(...)`."
    return f"in `{quote}`: {problem}."


if __name__ == "__main__":
    serve()
