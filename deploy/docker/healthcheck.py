"""The image's health check: exits with 0 if the supervisor in this container is alive."""

import http.client
import os
import ssl
import sys

_PATIENCE = 8


def _connection() -> http.client.HTTPConnection:
    host = os.environ.get("PAR_HOST") or "127.0.0.1"
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    port = int(os.environ.get("PAR_PORT") or 8000)
    if not os.environ.get("PAR_TLS_CERT"):
        return http.client.HTTPConnection(host, port, timeout=_PATIENCE)
    # The certificate is for the public name, and the request holds nothing private.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return http.client.HTTPSConnection(host, port, timeout=_PATIENCE, context=context)


if __name__ == "__main__":
    try:
        connection = _connection()
        connection.request("GET", "/healthz")
        status = connection.getresponse().status
    except (OSError, http.client.HTTPException) as error:
        sys.exit(f"The supervisor does not answer: {error}")
    sys.exit(0 if status == 200 else f"/healthz answered {status}")
