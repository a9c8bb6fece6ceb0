"""The supervisor's own log: short lines for a terminal, or JSON lines for a log collector."""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any, TextIO

from par_supervisor.core.output import drain_standard_streams, queue_standard_streams

_CRITICAL_DRAIN_TIMEOUT = 0.2
_request: ContextVar[dict[str, str]] = ContextVar("par_request")

# A worker adds the tag, in `tagged_output`. The level is how `logging` begins a line by default.
_AGENT_LINE = re.compile(
    r"(?:\[request (?P<request_id>[\w.:-]{1,128})\] )?"
    r"(?P<message>(?:(?P<level>DEBUG|INFO|WARNING|ERROR|CRITICAL)[: ])?.*)",
    re.ASCII | re.DOTALL,
)


class _Handler(logging.StreamHandler[TextIO]):
    def emit(self, record: logging.LogRecord) -> None:
        super().emit(record)
        # A critical line explains an immediate exit, which would not wait for the queue.
        if record.levelno >= logging.CRITICAL:
            drain_standard_streams(_CRITICAL_DRAIN_TIMEOUT)


def configure_logging(log_format: str) -> None:
    queue_standard_streams()
    logging.getLogger("par").setLevel(logging.INFO)
    handler = _Handler()
    logging.basicConfig(handlers=[handler])
    if log_format == "text":
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%H:%M:%S"))
        return
    handler.setFormatter(JsonFormatter())
    logging.captureWarnings(True)
    for name in ("par.calls", "par.agents"):
        logging.getLogger(name).setLevel(logging.DEBUG)


@contextmanager
def logged_as(request_id: str) -> Iterator[None]:
    """Add the request's id to log lines during the block. Tasks that outlive it lose the id.

    After an exception the id stays, because the server has yet to log that exception.
    """
    _request.set(fields := {"request_id": request_id})
    yield
    fields.clear()


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        entry = {
            "time": time.replace("+00:00", "Z"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.name == "par.agents":
            lines = entry["message"].split("\n")
            return "\n".join(json.dumps(entry | _read_agent_line(line)) for line in lines)
        entry = _request.get({}) | entry
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def _read_agent_line(line: str) -> dict[str, Any]:
    match = _AGENT_LINE.fullmatch(line)
    assert match is not None
    found = {key: value for key, value in match.groupdict().items() if value is not None}
    return found | {"level": found.get("level", "info").lower()}
