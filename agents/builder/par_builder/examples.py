"""Inputs to try, and what is expected of the results."""

import json
import math
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from par_builder.failure import Failure


class Example(BaseModel):
    model_config = ConfigDict(extra="forbid")

    input: Any = {}
    output: Any = Field(None, description="The result to expect. Left out or null: any.")
    fields: list[str] = Field([], description="Keys that the result must have.")

    def problem_with(self, result: Any) -> str | None:
        present = result if isinstance(result, dict) else {}
        if missing := [name for name in self.fields if name not in present]:
            return f"lacks {', '.join(missing)}"
        if self.output is not None and not _same(result, self.output):
            return f"should be {brief(self.output)}"
        return None


def wrong_result(examples: Sequence[Example], results: Sequence[Any]) -> Failure | None:
    for index, (example, result) in enumerate(zip(examples, results, strict=False)):
        if problem := example.problem_with(result):
            message = f"For {brief(example.input)} the result is {brief(result)}, which {problem}."
            return Failure(error_type="WrongResult", message=message, stage="tests", passed=index)
    return None


def brief(value: Any, length: int = 500) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= length else f"{text[:length]}..."


def _same(result: Any, expected: Any) -> bool:
    if isinstance(result, dict) and isinstance(expected, dict):
        return result.keys() == expected.keys() and all(
            _same(result[key], expected[key]) for key in result
        )
    if isinstance(result, list) and isinstance(expected, list):
        return len(result) == len(expected) and all(map(_same, result, expected))
    if {type(result), type(expected)} in ({float}, {float, int}):
        try:
            return math.isclose(result, expected, rel_tol=1e-9, abs_tol=1e-12)
        except OverflowError:
            return False
    return isinstance(result, bool) == isinstance(expected, bool) and bool(result == expected)
