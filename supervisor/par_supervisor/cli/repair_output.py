"""Shows the builder's diagnoses and attempts."""

from typing import Any

from par_supervisor.cli.output import indented, say

_SOURCES = {"rule": "by a rule", "memory": "from memory", "model": "by the model"}


def print_error(error: dict[str, Any]) -> None:
    place = f" ({error['file']} line {error['line']})" if error["line"] else ""
    lines = [f"Cause: {error['root_cause']}", f"Fix: {error['suggested_fix']}"]
    if error["outcome"]:
        lines.append(f"Repair {_SOURCES[error['fix_source']]}: {error['outcome']}")
    lines += [text.rstrip("\n") for text in (error["reason"], error["diff"]) if text]
    say(f"{error['error_type']}: {error['error_message']}{place}", err=True)
    say(indented("\n".join(lines)), err=True)
