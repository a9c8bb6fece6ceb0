"""The state that one supervisor sends to the next."""

import os
import socket

import pytest

from par_supervisor.core.handover import Descriptor
from par_supervisor.reload import channel


def test_more_descriptors_arrive_than_one_message_can_carry(tmp_path):
    ours, theirs = socket.socketpair()
    with ours, theirs, open(tmp_path / "a", "w") as a, open(tmp_path / "b", "w") as b:
        files = [a, b, b] * 100
        channel.send(ours, {"files": [Descriptor(it.fileno()) for it in files], "plain": 1})
        received = channel.receive(theirs)
        assert received["plain"] == 1
        for file, copy in zip(files, received["files"], strict=True):
            assert os.path.sameopenfile(file.fileno(), copy) and not os.get_inheritable(copy)
            os.close(copy)
        ours.close()
        with pytest.raises(ConnectionError):
            channel.receive(theirs)
