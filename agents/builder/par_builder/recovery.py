"""Runs a plain function in python-exec, and repairs it there."""

import ast
import asyncio
import re
from collections.abc import AsyncIterator
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from par_builder.assertions import checked_tests
from par_builder.checks import check_syntax, parse_or_empty
from par_builder.examples import Example
from par_builder.files import LARGEST_SOURCE, Files, text_of
from par_builder.interpreter import Outcome, Target, check_imports, run_function
from par_builder.repair.attempts import Repair
from par_builder.repair.records import Case, ErrorReport
from par_worker import AgentError, Context
from par_worker.model import Usage

SOLUTION = "solution.py"
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class RecoveryRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    code: str = Field(min_length=1, max_length=LARGEST_SOURCE, description="A Python module.")
    function: str = Field(pattern=r"^\w+(\.\w+)?$", description="A function, or Class.method.")
    input: Any = Field(None, description="Arguments: an object by name, or a list by position.")
    files: Files = {}
    tests: str | list[str | Example] = Field([], description="Assertions, or inputs and outputs.")
    max_retries: int = Field(3, ge=0, le=10)


class Recovery(BaseModel):
    success: bool = Field(description="`code` ran on the input.")
    verified: bool = Field(description="There were tests, and `code` passed them.")
    result: Any
    code: str = Field(description="The repaired code; the original if the repair failed.")
    errors: list[ErrorReport]
    usage: Usage


async def recover(ctx: Context, request: RecoveryRequest) -> Recovery:
    if SOLUTION in request.files:
        raise _invalid(f"files: {SOLUTION} is the name that `code` runs under. Rename the file.")
    code, function = request.code, request.function
    if not re.search(rf"\b{function.partition('.')[0]}\b", code):
        defined = [each.name for each in parse_or_empty(code).body if isinstance(each, _FUNCTIONS)]
        raise _invalid(f"function: the code has no {function}. It defines: {', '.join(defined)}.")
    given = [request.tests] if isinstance(request.tests, str) else request.tests
    try:
        tests = checked_tests("\n".join(each for each in given if isinstance(each, str)))
    except ValueError as error:
        raise _invalid(f"tests: {error}") from None
    examples = [each for each in given if isinstance(each, Example)]
    if any(each.output is None and not each.fields for each in examples):
        raise _invalid("tests: an entry has no `output`, so it would check nothing. Add one.")
    target = Target(SOLUTION, function, [Example(input=request.input), *examples], tests)
    project = {**request.files, SOLUTION: code}
    case = Case(project, SOLUTION, [request.input], _purpose(code, function), only_file=True)
    repair = Repair(ctx, case, request.max_retries)
    outcomes = [outcome async for outcome in run_and_repair(ctx, repair, target)]
    works = repair.progress.failure is None
    results = outcomes[-1 if works else 0].results
    return Recovery(
        success=bool(results),
        verified=works and bool(tests or examples),
        result=results[0] if results else None,
        code=text_of(repair.candidate, SOLUTION) if works else code,
        errors=repair.progress.errors,
        usage=ctx.model.usage,
    )


async def run_and_repair(
    ctx: Context, repair: Repair, target: Target, *, checks_imports: bool = False
) -> AsyncIterator[Outcome]:
    """The outcome of the original, and then of each fix. With no example, it is only checked."""
    while True:
        project = repair.candidate
        source = text_of(project, target.file)
        failure = await asyncio.to_thread(check_syntax, target.file, source)
        if failure is None and checks_imports:
            failure = await check_imports(ctx, project, target)
        outcome = Outcome(failure=failure)
        if failure is None and target.examples:
            outcome = await run_function(ctx, project, target)
        await repair.observe(outcome.failure, was_run=bool(target.examples))
        yield outcome
        if not await repair.propose():
            return


def _purpose(code: str, function: str) -> str:
    name = function.rpartition(".")[2]
    for node in ast.walk(parse_or_empty(code)):
        if isinstance(node, _FUNCTIONS) and node.name == name:
            return f"{function}: {ast.get_docstring(node) or ''}"[:500].removesuffix(": ")
    return function


def _invalid(message: str) -> AgentError:
    return AgentError("invalid_input", message, 422)
