"""The error analyzer: whose fault a failure is, and why it happened."""

import re
from collections.abc import Iterator
from typing import Any

from par_builder.failure import Failure
from par_builder.files import line_of, text_of
from par_builder.repair.records import Case, Diagnosis, Fault, Fix

# By error type: the kind, the cause and the fix.
_COMMON = {
    "SyntaxError": ("syntax", "is not valid Python", "Correct its syntax."),
    "ZeroDivisionError": (
        "division_by_zero",
        "divides by zero",
        "Handle an empty or zero divisor.",
    ),
    "IndexError": ("bad_index", "reads past the end of a sequence", "Check the index's bounds."),
    "KeyError": ("unknown_key", "reads a key that is not there", "Use a key that the data has."),
    "TypeError": ("wrong_type", "has a wrong type or argument", "Convert it, or correct the call."),
    "ValueError": ("wrong_value", "is given a value it can't use", "Parse or check the value."),
    "NameError": ("undefined_name", "uses a name that is not defined", "Define or import it."),
    "UnboundLocalError": ("undefined_name", "reads a variable before it is set", "Set it first."),
    "AttributeError": (
        "unknown_attribute",
        "uses an attribute that is not there",
        "Check its type.",
    ),
    "ModuleNotFoundError": ("missing_module", "imports what is not installed", "Do without it."),
    "RecursionError": ("endless", "recurses without end", "Add a base case that is reached."),
    "TimeoutError": ("endless", "did not finish in time", "Check that each loop ends."),
    "ForbiddenApi": ("policy", "uses a forbidden API", "Do without it."),
}
SUPPLY_FILE = "Supply it, with --dir or in `files`. No data is made up in its place."
_UNREADABLE = ("EmptyDataError", "BadZipFile")
_UNREACHABLE = re.compile(r"(URL|HTTP|HTTPStatus|Connect\w*|SSL\w*)Error|gaierror|\w+Timeout")
_WRITES = re.compile(r"""["'][wax][bt+]*["']|\.(write_\w+|to_\w+|savefig|mkdir)\(""")
# Error codes that blame a workflow's own text. PAR's other codes don't blame the code.
_WORKFLOW_FAULTS = ("expression_failed", "max_iterations", "unknown_tool")


def analyze(
    case: Case, failure: Failure, fixes: list[Fix], *, blame_code: bool = False
) -> Diagnosis:
    """Diagnoses a failure. If the code is at fault, the first of `fixes` explains it."""
    line = line_of(text_of(case.project, failure.file), failure.line)
    fault: Fault = "code"
    if not blame_code and (outside := _outside_the_code(case, failure, line, bool(fixes))):
        fault, kind, cause, fix = outside
    elif fixes:
        kind, cause, fix = fixes[0].kind, fixes[0].root_cause, fixes[0].suggested_fix
    elif failure.stage == "tests" and not failure.frames:
        kind, fix = "wrong_result", "Correct the logic, or the expectation if that is wrong."
        cause = f"The code runs, but its result is not the one expected. {failure.message}".strip()
    else:
        other = ("other", f"fails with {failure.error_type}", "See the message and the trace.")
        kind, problem, fix = _COMMON.get(failure.error_type, other)
        place = f"{failure.file} line {failure.line}, `{line}`," if line else "The code"
        cause = f"{place} {problem}: {failure.message}"
    return Diagnosis(
        error_type=failure.error_type,
        error_message=failure.message,
        stack_trace=failure.trace,
        root_cause=cause,
        suggested_fix=fix,
        fault=fault,
        kind=kind,
        file=failure.file,
        line=failure.line or None,
    )


def is_doubtful(failure: Failure) -> bool:
    """Whether the code may have caused what looks like a fault of the input or the environment.

    A caller in another file may have passed the bad value, and a bad URL looks like a bad server.
    """
    has_caller = len({frame.file for frame in failure.frames}) > 1
    return has_caller or bool(_UNREACHABLE.fullmatch(failure.error_type))


def _outside_the_code(
    case: Case, failure: Failure, line: str, has_rule: bool
) -> tuple[Fault, str, str, str] | None:
    error, message = failure.error_type, failure.message
    if error == "FileNotFoundError" and not _WRITES.search(line):
        name = found[1] if (found := re.search(r"'(.+)'", message)) else message
        data = [each for each in case.project if not each.endswith((".py", ".yaml"))]
        given = f" The files supplied are: {', '.join(data[:20])}." if data else ""
        return "input", "missing_file", f"The file {name} is missing.{given}", SUPPLY_FILE
    if error in _UNREADABLE:
        return "input", "bad_data", f"A data file can't be read: {message}", "Supply a whole file."
    if failure.stage == "arguments":
        cause = f"The input does not fit the function's parameters: {message}"
        return "input", "bad_input", cause, "Correct the input."
    if failure.status is not None and error not in _WORKFLOW_FAULTS:
        if failure.status in (400, 404, 413, 422):
            return "input", "bad_input", f"The input was refused: {message}", "Correct the input."
        fix = "Mend what the message names, then run it again."
        return "environment", "unavailable", f"The code raised no error of its own: {message}", fix
    if _UNREACHABLE.fullmatch(error):
        fix = "Check that the server is up, and that the agent's `network` allows it."
        return "environment", "unavailable", f"A request failed: {message}", fix
    if has_rule or failure.stage != "call":
        return None
    if error in ("ValueError", "TypeError") and re.search(rf"\braise {error}\b", line):
        return "input", "bad_input", f"The code refuses this input: {message}", "Correct the input."
    if error == "KeyError" and message in map(repr, _texts(case.inputs)):
        cause = f"The input asks for {message}, which the data does not have."
        return "input", "bad_input", cause, "Correct the input, or the data."
    return None


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
