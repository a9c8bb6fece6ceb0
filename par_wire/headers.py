"""The HTTP headers and gRPC metadata keys of a call to a worker."""

# The caller's credential. See `tickets`.
TICKET = "par-ticket"
REQUEST_ID = "x-request-id"
# How many calls between agents led to this one. Left out at depths 0 and 1.
DEPTH = "par-depth"
# Seconds left of a deadline that the caller set.
TIMEOUT = "par-timeout"
# A W3C traceparent, under a name that no client can send through the public port.
TRACE = "par-trace"
# The same for each try of one step of a durable run.
IDEMPOTENCY_KEY = "idempotency-key"
# Marks the call as a run, and holds its attempt's key. The body is the input, then any checkpoint.
RUN = "par-run"
# The caller takes no stream: if a program replies with one, it gets the items as a list.
WHOLE = "par-whole"
# The body is no input, but a program's reply to this call. Holds that reply's status and type.
REPLY = "par-reply"
# A program gets these in place of a ticket: whom the call is for, and the calling agent, if any.
PRINCIPAL = "par-principal"
CALLER = "par-caller"


def call_lines(ticket: str, request_id: str, trace: str | None = None, more: str = "") -> bytes:
    """The header lines that every call to an export carries, and then `more` of them."""
    if trace:
        more += f"{TRACE}: {trace}\r\n"
    return f"{TICKET}: {ticket}\r\n{REQUEST_ID}: {request_id}\r\n{more}".encode()
