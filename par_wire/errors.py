"""The one error model that HTTP, gRPC and `ctx.call` share."""

import json
from typing import Any, Self


class _PicklableError(Exception):
    def __reduce__(self) -> tuple[Any, ...]:
        """Skips `__init__`, whose arguments differ. A process pool hangs if unpickling fails."""
        return type(self).__new__, (type(self), *self.args), self.__dict__


class AgentError(_PicklableError):
    """Raise it in a handler to give the caller this code, message and HTTP status."""

    def __init__(self, code: str, message: str, status: int = 400, details: Any = None) -> None:
        if not 400 <= status <= 599:
            raise ValueError(f"An AgentError's status must be from 400 to 599, not {status}.")
        super().__init__(message)
        self.code = str(code)
        self.message = str(message)
        self.status = status
        self.details = details

    def envelope(self, request_id: str = "") -> dict[str, Any]:
        return {
            "error": {
                "code": self.code,
                "message": self.message,
                "details": _strict_json(self.details),
                "request_id": request_id,
            }
        }

    def to_json(self, request_id: str = "") -> bytes:
        return json.dumps(self.envelope(request_id)).encode()

    @classmethod
    def from_json(cls, body: bytes | str, status: int) -> Self:
        """Read an error reply, which may come from a server that doesn't use PAR's envelope."""
        status = status if 400 <= status <= 599 else 502
        try:
            error = json.loads(body)["error"]
            return cls(str(error["code"]), str(error["message"]), status, error.get("details"))
        except (ValueError, KeyError, TypeError, RecursionError):
            text = body.decode(errors="replace") if isinstance(body, bytes) else body
            return cls("agent_error", text[:2000] or f"HTTP status {status}", status)


class CallError(_PicklableError):
    """A call to another agent failed. Left uncaught in a handler, it becomes a 502."""

    def __init__(
        self, code: str, status: int, agent: str, message: str = "", details: Any = None
    ) -> None:
        super().__init__(f"{agent} answered {status} {code}: {message}")
        self.code = code
        self.status = status
        self.agent = agent
        self.message = message
        self.details = details

    @classmethod
    def of(cls, error: AgentError, agent: str) -> Self:
        return cls(error.code, error.status, agent, error.message, error.details)

    def uncaught(self) -> AgentError:
        if self.code == "call_failed":  # It already names the root cause, further down the chain.
            return AgentError(self.code, self.message, 502, self.details)
        cause = {"agent": self.agent, "code": self.code, "status": self.status}
        message = f"The call to {self.agent} failed: {self.message}"
        return AgentError("call_failed", message, 502, cause | {"details": self.details})


def _strict_json(details: Any) -> Any:
    try:
        text = json.dumps(details, default=str, skipkeys=True)
    except (ValueError, RecursionError):
        return None
    return json.loads(text, parse_constant=lambda _: None)


def unknown_export(agent: str, export: str, known: list[str]) -> AgentError:
    offer = f"Its exports are: {', '.join(known)}." if known else "It has no exports."
    return AgentError("unknown_export", f"{agent} has no export {export!r}. {offer}", 404)


def internal_export(export: str) -> AgentError:
    message = (
        f"Only other agents may call {export!r}. "
        "Call it with ctx.call, or remove `internal` from it in agent.yaml."
    )
    return AgentError("internal_export", message, 403)


def unavailable(agent: str, what: str) -> AgentError:
    message = f"{agent} {what}. For the cause, run: par-supervisor status {agent}"
    return AgentError("unavailable", message, 503)


def streaming_export(export: str) -> AgentError:
    message = f"The export {export!r} streams. Call it with ctx.stream, or with Stream over gRPC."
    return AgentError("streaming_export", message)


def body_too_large(limit: int) -> AgentError:
    message = f"The body is over the limit of {limit:,} bytes. Send less, or raise --max-body."
    return AgentError("too_large", message, 413)


def result_too_large(limit: int) -> AgentError:
    message = f"The result is over {limit:,} bytes. Return less, or raise --max-body."
    return AgentError("too_large", message, 413)


def overloaded(agent: str, limit: int) -> AgentError:
    message = f"{agent} already has {limit} calls in flight. Try again shortly."
    return AgentError("overloaded", message, 429)


def timed_out(seconds: float) -> AgentError:
    message = f"No answer within {seconds:.3g} s. If the work takes longer, raise its `timeout`."
    return AgentError("timeout", message, 504)


def silent_body(seconds: float) -> AgentError:
    message = (
        f"No more of the request's body came for {seconds:g} s. "
        "Send it without a pause, or raise --client-timeout."
    )
    return AgentError("request_timeout", message, 408)


def not_read(seconds: float) -> AgentError:
    message = (
        f"Nothing of this reply was read for {seconds:g} s, and other calls needed its place. "
        "Read it sooner, or raise the agent's `timeout` or --max-in-flight."
    )
    return AgentError("not_read", message, 408)


def cut_off(code: str, what_happened: str) -> AgentError:
    """For a call that PAR ended because its worker had to go."""
    message = f"{what_happened} before the call had finished, so its work may be partly done."
    return AgentError(code, message, 503)


def worker_died(agent: str) -> AgentError:
    message = f"The worker ended during the call. For the cause, run: par-supervisor logs {agent}"
    return AgentError("worker_died", message, 502)
