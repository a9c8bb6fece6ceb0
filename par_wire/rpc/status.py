"""gRPC servers' options, channels, and PAR's errors as gRPC statuses."""

import asyncio
import contextlib
import resource
from typing import Any, NoReturn

import grpc
from grpc import ChannelConnectivity as Connectivity
from grpc import StatusCode

from par_wire.errors import AgentError
from par_wire.http.messages import error_headers
from par_wire.http.upstream_connection import NotSent

Call = grpc.aio.ServicerContext[Any, Any]

AGENT_SERVICE = "par.v1.Agent"
ERROR_TRAILER = "par-error-bin"
STATUS_TRAILER = "par-status"
# Clients refuse trailers past 8 KB, and would then show that instead of the error.
_LONGEST_ERROR = 4096
_CODES = {
    400: StatusCode.INVALID_ARGUMENT,
    401: StatusCode.UNAUTHENTICATED,
    403: StatusCode.PERMISSION_DENIED,
    404: StatusCode.NOT_FOUND,
    409: StatusCode.ABORTED,
    413: StatusCode.RESOURCE_EXHAUSTED,
    422: StatusCode.INVALID_ARGUMENT,
    429: StatusCode.RESOURCE_EXHAUSTED,
    501: StatusCode.UNIMPLEMENTED,
    502: StatusCode.UNAVAILABLE,
    503: StatusCode.UNAVAILABLE,
    504: StatusCode.DEADLINE_EXCEEDED,
}


def server_options(body_limit: int) -> list[tuple[str, Any]]:
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0] % 2**31  # "No limit" can be -1.
    return [
        # Keeps idle connections from taking the last descriptors.
        ("grpc.max_allowed_incoming_connections", files // 2),
        ("grpc.so_reuseport", 0),  # Makes a port that is taken an error, and not shared.
        ("grpc.max_receive_message_length", min(body_limit + 1024, 2**31 - 1)),
        # By default, calls are cancelled when a thousand wait for a busy event loop.
        ("grpc.server.max_pending_requests", 100_000),
        ("grpc.server.max_pending_requests_hard_limit", 100_000),
        ("grpc.server_max_unrequested_time_in_server", 86_400),
    ]


def open_channel(target: str, *more_options: tuple[str, int]) -> grpc.aio.Channel:
    options = [
        ("grpc.max_receive_message_length", -1),
        # The shared pool would make a new channel wait out an old one's back-off.
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.initial_reconnect_backoff_ms", 100),
        ("grpc.enable_http_proxy", 0),
        ("grpc.default_authority", "localhost"),
        *more_options,
    ]
    if target.startswith("unix:"):
        # This is also the time allowed to connect. A worker answers its first connection only once
        # its event loop is free, and one that has died refuses or resets it at once.
        options.append(("grpc.min_reconnect_backoff_ms", 86_400_000))
    return grpc.aio.insecure_channel(target, options=options)


def metadata_of(call: Call) -> dict[str, Any]:
    return dict(call.invocation_metadata() or ())


def status_of(error: AgentError, request_id: str) -> tuple[StatusCode, str, tuple[Any, ...]]:
    body = error.to_json(request_id)
    if len(body) > _LONGEST_ERROR:
        body = AgentError(error.code[:100], error.message[:250], error.status).to_json(request_id)
    fallback = StatusCode.INTERNAL if error.status >= 500 else StatusCode.FAILED_PRECONDITION
    trailers: tuple[Any, ...] = ((ERROR_TRAILER, body), (STATUS_TRAILER, str(error.status)))
    if error.code == "rate_limited":
        waits = error_headers(error.status, error.details)
        trailers += tuple((name.decode(), value.decode()) for name, value in waits)
    return _CODES.get(error.status, fallback), error.message[:250], trailers


async def abort(call: Call, error: AgentError, request_id: str = "") -> NoReturn:
    try:
        await call.abort(*status_of(error, request_id))
    except grpc.aio.InternalError:  # The caller left while the status waited behind unread items.
        raise asyncio.CancelledError from None


async def ensure_connected(channel: grpc.aio.Channel, timeout: float | None = None) -> None:
    """Wait until the channel is connected. Raises NotSent if it can't connect.

    No gRPC status says whether a failed call reached its server. So callers connect first: only a
    failure here lets a call be sent elsewhere. If `timeout` passes, this returns, and the call
    that follows fails by its own deadline.
    """
    if channel.get_state() is Connectivity.READY:
        return
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            while (state := channel.get_state(try_to_connect=True)) is not Connectivity.READY:
                if state not in (Connectivity.IDLE, Connectivity.CONNECTING):
                    raise NotSent
                await channel.wait_for_state_change(state)


def error_from(failure: grpc.aio.AioRpcError, agent: str) -> AgentError | None:
    """The error that a failed call stands for. None if the server left without an answer."""
    trailers: dict[str, Any] = dict(iter(failure.trailing_metadata() or ()))
    if ERROR_TRAILER in trailers:
        return AgentError.from_json(trailers[ERROR_TRAILER], int(trailers[STATUS_TRAILER]))
    if failure.code() is StatusCode.DEADLINE_EXCEEDED:
        fix = "If the work takes longer, raise the call's `timeout`."
        return AgentError("timeout", f"{agent} did not answer by the call's deadline. {fix}", 504)
    if failure.code() is StatusCode.RESOURCE_EXHAUSTED:
        return AgentError("too_large", failure.details() or "", 413)
    return None
