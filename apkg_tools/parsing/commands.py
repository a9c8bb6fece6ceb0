"""A program and its arguments: a list, or one line as it would be typed in a shell."""

import re
import shlex
from typing import Any

from apkg_tools.parsing.findings import Findings
from apkg_tools.parsing.nodes import Node
from apkg_tools.parsing.scalars import TEXT
from apkg_tools.parsing.shapes import ListOf, Schema

# Operators, expansions, comments, and a variable or `exec` before the program.
_SHELL_SYNTAX = re.compile(r"[|&;<>()$`*?~#\n]|^\w+=|^exec\s")
_WORDS = ListOf(TEXT, "[node, server.js]")


class CommandLine:
    """Gives a list of words. A line that needs a shell becomes `sh -c LINE`."""

    def read(self, node: Node, key: str, findings: Findings) -> Any:
        if not isinstance(node.value, str):
            return _WORDS.read(node, key, findings)
        if (line := TEXT.read(node, key, findings)) is None:
            return None
        if _SHELL_SYNTAX.search(line := line.strip()):
            return ["sh", "-c", line]
        try:
            return shlex.split(line)
        except ValueError:
            findings.error(key, "a quote is not closed. Close it, or give a list of words.")
            return None

    def schema(self) -> Schema:
        return {**_WORDS.schema(), "type": ["array", "string"]}
