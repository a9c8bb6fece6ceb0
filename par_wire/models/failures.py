"""Why one attempt at one endpoint failed, and whether and when it may be retried."""

import math
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime

from par_wire.errors import AgentError
from par_wire.models.causes import Cause, causes_of
from par_wire.models.endpoints import Endpoint

# On an error of the gateway's own, whose `error.par` is then a Failure or a refusal.
ERROR_HEADER = "par-error"
_LONGEST_MESSAGE = 500


@dataclass
class Failure(Exception):
    message: str
    status: int | None = None
    retry: bool = False
    retry_after: float | None = None
    timed_out: bool = False
    may_have_run: bool = False
    causes: frozenset[Cause] = frozenset()

    @property
    def shown_status(self) -> int:
        return self.status or (504 if self.timed_out else 502)


def unreachable(endpoint: Endpoint, cause: object) -> Failure:
    reason = error_message(endpoint, cause) or "timed out"
    return Failure(f"could not connect ({reason}); is the server running?", retry=True)


def silent(seconds: float) -> Failure:
    message = f"no answer for {seconds:.3g} s (see MODEL_TIMEOUT)"
    return Failure(message, timed_out=True, may_have_run=True)


def broken_off(reason: str) -> Failure:
    return Failure(f"the reply broke off ({reason})", retry=True, may_have_run=True)


def from_response(
    endpoint: Endpoint, status: int, headers: Mapping[str, str], body: object
) -> Failure:
    """Raises the AgentError if the gateway refused the request."""
    if endpoint.gateway and ERROR_HEADER in headers and isinstance(body, Mapping):
        own = body["error"]["par"]
        if headers[ERROR_HEADER] == "failure":
            return Failure(**own)
        raise AgentError(status=status, **own)
    if status == 401:
        # Providers quote part of a wrong key, so their message is not passed on.
        return Failure("HTTP 401: the key is wrong or missing (see MODEL_API_KEYS)", status)
    said = error_message(endpoint, body)
    message, causes = f"HTTP {status}: {said}", causes_of(body, said)
    if status == 404:
        message += " (check MODEL_NAME, and that the URL ends in /v1 or /messages)"
    retry = status in (408, 409, 429) or status >= 500
    return Failure(message, status, retry, _retry_after(headers) if retry else None, causes=causes)


def error_message(endpoint: Endpoint, body: object) -> str:
    """The message in an error body: short, and free of the endpoint's secrets."""
    while isinstance(body, Mapping) and (inner := body.get("error") or body.get("message")):
        body = inner
    words = str(body).encode(errors="replace").decode()  # It may hold half a surrogate pair.
    for secret in endpoint.secrets_in_errors():
        words = words.replace(secret, "[hidden]")
    return " ".join(words[:_LONGEST_MESSAGE].split())


def _retry_after(headers: Mapping[str, str]) -> float | None:
    exact = headers.get("retry-after-ms", "")
    written = headers.get("retry-after", "")
    try:
        seconds = (
            float(exact) / 1000 if re.fullmatch(r"[0-9]+(\.[0-9]*)?", exact) else float(written)
        )
    except ValueError:
        try:
            seconds = parsedate_to_datetime(written).timestamp() - time.time()
        except ValueError:
            return None
    return max(seconds, 0) if math.isfinite(seconds) else None
