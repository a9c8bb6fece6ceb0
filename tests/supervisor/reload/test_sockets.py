"""How an old supervisor leaves the gRPC port."""

import contextlib
import socket

from par_supervisor.reload.sockets import has_clients, leave_port
from tests.support.supervisor import PortBlock


async def test_only_a_connection_keeps_an_old_supervisor_alive():
    # A port that the kernel chose would be given up at the shutdown, unlike PAR's.
    with (
        contextlib.closing(PortBlock()) as ports,
        socket.create_server(address := ("127.0.0.1", ports.first)) as listener,
    ):
        with socket.create_connection(address), listener.accept()[0]:
            await leave_port(address[1])
            assert has_clients([address[1]])
        assert not has_clients([address[1]])
