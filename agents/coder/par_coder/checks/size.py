"""Limits on the size of each returned file."""

from collections.abc import Mapping

from par_coder.findings import Finding
from par_coder.paths import is_test
from par_coder.settings import Settings


def check_size(files: Mapping[str, str], settings: Settings, slack: int = 1) -> list[Finding]:
    """Files past their limit; with `slack`, only those past that many times their limit."""
    findings = []
    for name, code in files.items():
        if is_test(name):
            max_lines, max_bytes = settings.test_lines, settings.test_bytes
        else:
            max_lines, max_bytes = settings.implementation_lines, settings.implementation_bytes
        data = code.encode()
        for unit, size, limit in (
            ("lines", len(data.splitlines()), max_lines),
            ("bytes", len(data), max_bytes),
        ):
            if size > limit * slack:
                message = f"{size} {unit} is over the limit of {limit}; shorten or split the file"
                findings.append(Finding(check="size", filename=name, code=unit, message=message))
    return findings
