"""What `apkg adopt` means to write, and how it came to it."""

import json
import re
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import yaml

from apkg_tools.parsing.findings import printable

_WIDTH = 98
_MOST_EXPORTS = 20
_PLAIN_PATH = re.compile(r"(/[A-Za-z][\w-]{0,20}){1,3}", re.ASCII)


@dataclass
class Proposal:
    keys: dict[str, Any] = field(default_factory=dict)
    found: list[str] = field(default_factory=list)
    """What the project's files say."""
    guessed: list[str] = field(default_factory=list)
    """What they don't say, and its author should check."""
    notes: list[str] = field(default_factory=list)
    """What will be different under PAR."""
    first_call: str = "curl {url}/agents/{name}/"

    def export_routes(self, paths: Iterable[str]) -> None:
        """Make an export of each POST route that has no parameter in its path."""
        named = {path[1:].replace("/", "_"): path for path in paths if _PLAIN_PATH.fullmatch(path)}
        if exports := [{"name": name, "path": path} for name, path in named.items()]:
            self.keys["exports"] = exports = exports[:_MOST_EXPORTS]
            listed = ", ".join(export["path"] for export in exports)
            self.guessed.append(f"POST {listed} takes JSON, and so can be an export.")
            self.first_call = f"par-supervisor call {{name}} {exports[0]['name']} '{{}}'"

    def as_yaml(self) -> str:
        comments = [
            f"# {line}\n"
            for guess in self.guessed
            for line in textwrap.wrap(f"Guessed: {printable(guess)}", _WIDTH)
        ]
        return "".join([*comments, *(_entry(key, value) for key, value in self.keys.items())])


def _entry(key: str, value: Any) -> str:
    if key == "command" and isinstance(value, str):  # A script, of several lines.
        return f"{key}: |\n" + "".join(f"  {line}\n" for line in value.splitlines())
    # A list of words goes on one line, and a mapping on several.
    flow = None if isinstance(value, list) else False
    readable = json.dumps(value, ensure_ascii=False).isprintable()
    return yaml.safe_dump(
        {key: value}, default_flow_style=flow, sort_keys=False, allow_unicode=readable, width=10_000
    )
