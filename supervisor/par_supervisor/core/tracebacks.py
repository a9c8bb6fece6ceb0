"""Finds a failed call's traceback among the lines of an agent's log."""

import re

_FRAME = re.compile(r'[ |]+File "')
_RECORD = ("ERROR ", "WARNING ", "INFO ")
_LONGEST = 200_000


def find_traceback(log: str, request_id: str) -> str:
    """That of the request's latest failure. Empty if the log has none."""
    # A worker logs "The export NAME failed (request ID)", and then the traceback.
    if (found := log.rfind(f" failed (request {request_id})\n")) < 0:
        return ""
    start = log.rfind("\n", 0, found) + 1
    first, *rest = map(_parts, log[start : start + _LONGEST].split("\n"))
    # It was one write. So it has one time, or two if it was read in pieces.
    times, lines = {first[0]}, []
    for time, worker, text in rest:
        if worker != first[1]:
            continue
        times.add(time)
        # With --log-format json, each line is tagged with its request.
        text = text.removeprefix(f"[request {request_id}] ")
        if len(times) > 2 or text.startswith(_RECORD):
            break
        lines.append(text)
    # It ends with the exception, which is the first line after the last frame with no indent.
    last_frame = max((n for n, line in enumerate(lines) if _FRAME.match(line)), default=0)
    end = next((n for n in range(last_frame, len(lines)) if not lines[n].startswith(" ")), None)
    return "\n".join(lines if end is None else lines[: end + 1])


def _parts(line: str) -> tuple[str, str, str]:
    time, _, rest = line.partition(" [")
    worker, _, text = rest.partition("] ")
    return time, worker, text
