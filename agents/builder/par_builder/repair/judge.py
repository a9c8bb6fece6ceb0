"""Whether a fix is worth running, and whether its run was a step forward."""

import ast
import hashlib
import re
from collections import Counter
from collections.abc import Sequence

from par_builder.checks import check_policy, check_syntax, parse, parse_or_empty
from par_builder.failure import Failure
from par_builder.files import LARGEST_SOURCE, Project, line_of, text_of
from par_builder.repair.diffs import line_after

_HIDING = {"Exception", "BaseException", "OSError", "IOError", "FileNotFoundError"}
_EXHAUSTED = {"TimeoutError", "CpuLimitError", "MemoryError", "SessionCrashed", "SystemExit"}
_NOT_DEPLOYED = {"invalid_package", "install_failed", "setup_failed"}
_LOOPS = (ast.For, ast.AsyncFor, ast.While)


def fingerprint(source: str) -> str:
    """A hash of the code that ignores comments and layout."""
    try:
        meaning = ast.dump(parse(source))
    except (SyntaxError, RecursionError):
        meaning = source.strip()
    return hashlib.sha256(meaning.encode(errors="replace")).hexdigest()


def python_rejection_reason(
    file: str, before: str, after: str, forbidden: Sequence[str]
) -> str | None:
    if len(after) > LARGEST_SOURCE:
        return f"It is over {LARGEST_SOURCE:,} characters long."
    if failure := check_syntax(file, after) or check_policy(file, after, forbidden, before):
        return f"It fails a check at line {failure.line}: {failure.message}"
    new_suppressions = _error_suppressions(after) - _error_suppressions(before)
    if new_suppressions and check_syntax(file, before) is None:
        return "It hides errors or missing files instead of fixing the cause."
    return None


def regression_reason(
    old: Failure, new: Failure, old_project: Project, new_project: Project, file: str
) -> str | None:
    """Why going from the old failure, in `file`, to the new one is no progress; None if it is."""
    before, after = text_of(old_project, file), text_of(new_project, file)
    worse = f"It makes things worse: {new.error_type}: {new.message}"
    if new.reach < old.reach or (new.error_type in _EXHAUSTED and new.signature != old.signature):
        return worse
    if new.error_type in _NOT_DEPLOYED:
        return worse
    missing = re.search(r"(?:name|attribute|named) '(\w+)'", new.message)
    if missing and missing[1] not in re.findall(r"\w+", text_of(old_project, new.file or file)):
        return worse
    if new.reach > old.reach:
        return None
    was_at = line_after(before, after, old.line or 0)
    same_place = new.line == was_at or line_of(before, old.line) == line_of(after, new.line)
    if new.signature == old.signature and same_place:
        return "The error is still there."
    same_function = old.frames and new.frames and old.frames[-1].function == new.frames[-1].function
    earlier = same_function and new.file == old.file and (new.line or 0) < was_at
    return worse if earlier and new.stage != "check" and not _in_loop(after, was_at) else None


def _in_loop(source: str, line: int) -> bool:
    """Whether the line is in a loop, where failing on an earlier line may still be progress."""
    loops = [node for node in ast.walk(parse_or_empty(source)) if isinstance(node, _LOOPS)]
    return any(loop.lineno <= line <= (loop.end_lineno or 0) for loop in loops)


def _error_suppressions(source: str) -> Counter[str]:
    found: Counter[str] = Counter()
    for node in ast.walk(parse_or_empty(source)):
        match node:
            case ast.ExceptHandler(body=[*_, ast.Raise()]):
                continue
            case ast.ExceptHandler(type=None):
                found["handler"] += 1
            case ast.ExceptHandler(type=ast.expr() as caught):
                found["handler"] += bool(_HIDING & set(re.findall(r"\w+", ast.unparse(caught))))
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
                found["test"] += name in ("suppress", "exists", "isfile", "is_file")
    return found
