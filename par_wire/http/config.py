"""What a host tells its connections."""

import uvicorn

CLIENT_TIMEOUT = 60.0


class HostConfig(uvicorn.Config):
    # How long a client may send none of its body, or read none of its reply. Infinite where the
    # client is the supervisor, which times its own clients.
    client_timeout = CLIENT_TIMEOUT
