"""An agent's environment variables: the manifest's, over the defaults in `.env`."""

import io
import logging
import re
from collections.abc import Mapping
from pathlib import Path

from dotenv import dotenv_values

from apkg_tools.layout import ENVIRONMENT_FILE
from apkg_tools.manifest.variables import has_malformed_placeholder
from apkg_tools.parsing.findings import Findings
from apkg_tools.parsing.scalars import VARIABLE_PATTERN
from apkg_tools.parsing.text_files import read_text

SET_BY_PAR = (
    "PAR_MODE",
    "PAR_HTTP_PORT",
    "PAR_GRPC_PORT",
    "AGENT_NAME",
    "AGENT_MODE",
    "AGENT_CODE_PATH",
    "WORKSPACE_PATH",
    "CONFIG_PATH",
)
_DOTENV_LIMIT = 128 * 2**10
_MOST_SPACES = 500
# A line, or the several lines of a quoted value. python-dotenv gives no line numbers, so it is
# handed one of these at a time.
_STATEMENT = re.compile(
    r"""(?: [^=#\n]*+ = [^\S\n]*+ (?: '(?:\\.|[^'\\])*+' | "(?:\\.|[^"\\])*+" ) | \S ) [^\n]*+""",
    re.VERBOSE | re.DOTALL,
)
logging.getLogger("dotenv").setLevel(logging.ERROR)  # Its warnings would all name line 1.


def usable_variables(
    variables: Mapping[str, str], prefix: str, findings: Findings
) -> dict[str, str]:
    for name, value in variables.items():
        if name in SET_BY_PAR:
            findings.warn(prefix + name, "PAR sets this variable itself. Use another name.")
        elif value and has_malformed_placeholder(value):
            fix = "Write ${NAME} or ${NAME:-default}, or $${ for a literal ${."
            findings.warn(prefix + name, f"a ${{ here is not a placeholder PAR fills. {fix}")
    return {name: value for name, value in variables.items() if name not in SET_BY_PAR}


def read_dotenv(folder: Path, findings: Findings) -> dict[str, str]:
    """The variables in `.env`. A bad line is only a warning, as other tools read the file too."""
    if not (folder / ENVIRONMENT_FILE).is_file():  # some people name their virtualenv .env
        return {}
    findings = findings.about(ENVIRONMENT_FILE)
    text = read_text(folder / ENVIRONMENT_FILE, findings, _DOTENV_LIMIT)
    # Refuse a long run of spaces, which python-dotenv takes quadratic time to parse.
    if spaces := re.search(rf"(?<![^\S\n])[^\S\n]{{{_MOST_SPACES + 1}}}", text):
        line = text.count("\n", 0, spaces.start()) + 1
        findings.error("", f"more than {_MOST_SPACES} spaces in a row. Remove them.", line)
        return {}
    variables = {}
    line, position = 1, 0
    for statement in _STATEMENT.finditer(text):
        line += text.count("\n", position, statement.start())
        position = statement.start()
        if assignment := _assignment(statement[0]):
            variables[assignment[0]] = assignment[1]
            findings.lines[assignment[0]] = line
        elif not statement[0].startswith("#"):  # the line is not shown: it may hold a secret
            findings.warn("", "this line is ignored. Write NAME=value, and close any quote.", line)
    return usable_variables(variables, "", findings)


def _assignment(statement: str) -> tuple[str, str] | None:
    for key, value in dotenv_values(stream=io.StringIO(statement), interpolate=False).items():
        if value is not None and re.fullmatch(VARIABLE_PATTERN, key.strip()):
            return key, value
    return None
