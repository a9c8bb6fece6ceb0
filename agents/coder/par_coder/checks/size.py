"""Limits on how much the model writes in each file."""

from collections import Counter
from collections.abc import Mapping

from par_coder.findings import Finding
from par_coder.paths import is_test
from par_coder.settings import Settings


def check_size(
    files: Mapping[str, str], settings: Settings, slack: int = 1, originals: Mapping[str, str] = {}
) -> list[Finding]:
    """Files past their limit; with `slack`, only those past that many times their limit.

    In a file that has an original, only the new and changed lines count.
    """
    findings = []
    for name, code in files.items():
        if is_test(name):
            max_lines, max_bytes = settings.test_lines, settings.test_bytes
        else:
            max_lines, max_bytes = settings.implementation_lines, settings.implementation_bytes
        lines = Counter(code.encode().splitlines(keepends=True))
        written = lines - Counter(originals.get(name, "").encode().splitlines(keepends=True))
        for unit, size, limit in (
            ("lines", written.total(), max_lines),
            ("bytes", sum(map(len, written.elements())), max_bytes),
        ):
            if size > limit * slack:
                message = f"{size} {unit} is over the limit of {limit}; shorten or split the file"
                findings.append(Finding(check="size", filename=name, code=unit, message=message))
    return findings
