"""The files of a Python agent: logic.py from the coder, and a fixed entry point around it."""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from par_builder.checks import imported_modules
from par_builder.files import Project, previews
from par_builder.generation.spec import PYTHON_TYPES, Spec
from par_builder.prompts import prompt
from par_builder.settings import settings_of
from par_worker import AgentError, CallError, Context

LOGIC = "logic.py"
_TEST_FILE = re.compile(r"(.*/)?(test_\w*|\w+_test|conftest)\.py")
_SESSION = Path(__file__).with_name("session.py.tmpl").read_text(encoding="utf-8")
_DIRECT = """\
import logic


def run({parameters}) -> object:
    {docstring}
    return logic.run({arguments})
"""
_IN_SESSION = """\
from session import run_in_session

from par_worker import Context

DATA_FILES = {data!r}


async def run({parameters}) -> object:
    {docstring}
    return await run_in_session(ctx, {arguments}, DATA_FILES, files or {{}})
"""


class Written(NamedTuple):
    logic: str
    tests: dict[str, str]
    findings: list[str]  # What the coder's checks still found.


async def write_logic(
    ctx: Context, spec: Spec, description: str, data: Project, examples: str, lessons: str
) -> Written:
    """Has the coder write logic.py and its tests."""
    access = {"hosts": ", ".join(spec.hosts), "secrets": ", ".join(spec.secrets)}
    outputs = json.dumps([each.model_dump() for each in spec.outputs], ensure_ascii=False)
    requirements = prompt(
        "python",
        signature=f"def run({', '.join(_parameters(spec))})",
        description=description,
        inputs=json.dumps([each.model_dump() for each in spec.inputs], ensure_ascii=False),
        returns=f"a dict with these keys: {outputs}" if spec.outputs else "the result",
        examples=examples,
        files=previews(data),
        access="\n".join(prompt(name, **access) for name, names in access.items() if names),
        lessons=lessons,
    )
    has_data_libraries = spec.runs_code and not spec.has_needs
    packages = ["numpy", "pandas"] if has_data_libraries else spec.dependencies
    context = {
        "requirements": requirements,
        "constraints": [f"Import only {', '.join(['the standard library', *packages])}."],
        "dependencies": spec.dependencies,
        "uses_http": bool(spec.hosts),
    }
    request = {
        "goal_text": "implement_feature",
        # Only what is used, so that a coder of an earlier release still takes a plain request.
        "context": {key: value for key, value in context.items() if value},
        "allow_question": False,
        "timeout_ms": round(settings_of(ctx).coder_timeout * 1000),
    }
    try:
        reply: dict[str, Any] = await ctx.call("coder", "generate", request)
    except CallError as error:
        if error.status == 422 and error.code != "invalid_input":
            raise AgentError(error.code, f"The coder gave up: {error.message}", 422) from None
        raise
    files = {each["filename"]: each["code"] for each in reply["artifacts"]}
    tests = {name: code for name, code in files.items() if _TEST_FILE.fullmatch(name)}
    written = {n: code for n, code in files.items() if n.endswith(".py") and n not in tests}
    if LOGIC not in written and len(written) != 1:
        raise AgentError("malformed_output", f"The coder wrote no {LOGIC}. Try again.", 422)
    findings = [f"{each['check']}: {each['message']}" for each in reply["findings"]]
    if LOGIC not in written:  # Its tests import it by a name that it will not have.
        return Written(next(iter(written.values())), {}, findings)
    return Written(written[LOGIC], tests, findings)


def needs_interpreter(spec: Spec, logic: str) -> bool:
    """Whether to run it in python-exec, which has data libraries and a folder for each call."""
    outside = set(imported_modules(logic)) - sys.stdlib_module_names
    return not spec.has_needs and bool(spec.runs_code or spec.files or outside)


def entry_point(spec: Spec) -> dict[str, str]:
    parameters = list(_parameters(spec))
    names = [each.name for each in spec.inputs]
    docstring = repr(spec.description)
    if spec.description.isprintable() and not set(spec.description) & set('\\"'):
        docstring = f'"""{spec.description}"""'
    if not spec.runs_code:
        # Make a lone dict parameter optional, or PAR would pass it the whole request body.
        if [each.type for each in spec.inputs] == ["object"]:
            parameters = [parameters[0].replace(": dict", ": dict | None", 1)]
        arguments = ", ".join(f"{name}={name}" for name in names)
        text = _DIRECT.format(
            parameters=", ".join(parameters), docstring=docstring, arguments=arguments
        )
        return {"main.py": text}
    text = _IN_SESSION.format(
        data=spec.files,
        parameters=", ".join(["ctx: Context", *parameters, "files: dict | None = None"]),
        docstring=docstring,
        arguments="{" + ", ".join(f'"{name}": {name}' for name in names) + "}",
    )
    return {"main.py": text, "session.py": _SESSION}


def _parameters(spec: Spec) -> Iterator[str]:
    for given in sorted(spec.inputs, key=lambda each: each.default is not None):
        default = "" if given.default is None else f" = {given.default!r}"
        yield f"{given.name}: {PYTHON_TYPES[given.type].__name__}{default}"
