"""The process in which a model's regular expression runs."""

import re
from typing import Any

from par_react.child_loop import serve_jobs

CPU_SECONDS = 1.0
MOST_MATCHES = 500
WIDTH = 200


def search(job: dict[str, Any]) -> dict[str, Any]:
    try:
        pattern = re.compile(job["pattern"])
    except (re.error, OverflowError, RecursionError) as error:
        return {"error": str(error)}
    lines: list[str] = []
    count = 0
    for path, text in job["files"].items():
        for number, line in enumerate(text.removesuffix("\n").split("\n"), start=1):
            line = line.removesuffix("\r")
            if match := pattern.search(line):
                count += 1
                if count <= MOST_MATCHES:
                    start = max(0, match.start() - WIDTH // 2) if len(line) > WIDTH else 0
                    lines.append(f"{path}:{number}: {line[start : start + WIDTH]}")
    return {"lines": lines, "count": count}


if __name__ == "__main__":
    serve_jobs(search, CPU_SECONDS)
