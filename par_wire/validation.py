"""Words Pydantic's validation errors. Input values are never quoted, as they may be secrets."""

from collections.abc import Iterable

from pydantic_core import ErrorDetails


def field_path(problem: ErrorDetails) -> str:
    """Where the problem is, as `path.to.field`. Empty if it is with the input as a whole."""
    return ".".join(map(str, problem["loc"]))


def describe_problems(problems: Iterable[ErrorDetails], whole: str = "the input") -> list[str]:
    """Each of `error.errors()` as `path.to.field: message`. `whole` stands in for an empty path."""
    return [f"{field_path(problem) or whole}: {problem['msg']}" for problem in problems]
