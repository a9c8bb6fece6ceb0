"""Counts the ending of a call to an agent's own gRPC service as the nearest HTTP status."""

from grpc import StatusCode

from par_wire.counters import CALLER_LEFT
from par_wire.rpc.status import Call

_STATUSES = {
    StatusCode.OK: 200,
    StatusCode.INVALID_ARGUMENT: 400,
    StatusCode.FAILED_PRECONDITION: 400,
    StatusCode.OUT_OF_RANGE: 400,
    StatusCode.UNAUTHENTICATED: 401,
    StatusCode.PERMISSION_DENIED: 403,
    StatusCode.NOT_FOUND: 404,
    StatusCode.ABORTED: 409,
    StatusCode.ALREADY_EXISTS: 409,
    StatusCode.RESOURCE_EXHAUSTED: 429,
    StatusCode.CANCELLED: CALLER_LEFT,
    StatusCode.UNIMPLEMENTED: 501,
    StatusCode.UNAVAILABLE: 503,
    StatusCode.DEADLINE_EXCEEDED: 504,
}
# A servicer context gives its code back as a number.
_BY_NUMBER = {code.value[0]: status for code, status in _STATUSES.items()}


def http_status_of(call: Call) -> int:
    code = call.code()
    return _BY_NUMBER.get(code.value[0] if isinstance(code, StatusCode) else code, 500)
