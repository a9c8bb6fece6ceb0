"""The contract, over a real socket pair."""

import json
import socket

import pytest

from par_wire import messages
from par_wire.affinity import Affinity
from par_wire.errors import AgentError
from par_wire.link import Link
from par_wire.spec import VERSION, WorkerSpec


@pytest.fixture
async def ends():
    links = Link(), Link()
    for link, end in zip(links, socket.socketpair(), strict=True):
        await link.open(end)
    yield links
    for link in links:
        link.close()
        await link.closed.wait()


def answering(reply, seen=None):
    async def handler(message):
        if seen is not None:
            seen.append(message)
        return reply

    return handler


async def code_of(request):
    with pytest.raises(AgentError) as refusal:
        await request
    return refusal.value.code


@pytest.mark.parametrize(
    ("message", "reply"),
    [
        (messages.Ping(), messages.Liveness(1.5, 0.0)),
        (messages.Exit(messages.Cause("stopped", "Zoë's was stopped.", 503)), None),
        (messages.Route("a", "admin", 3), messages.Destination("t", [None], Affinity("id", {}))),
        (messages.RunRecord("key", "checkpoint", b'{"tab": "\\t"}'), None),
    ],
)
async def test_a_message_and_its_reply_arrive_as_their_types(ends, message, reply):
    seen = []
    ends[1].answer({type(message): answering(reply, seen)})
    assert await ends[0].ask(message) == reply
    assert seen == [message]


async def test_an_unknown_or_malformed_message_gets_an_error_and_the_link_goes_on(ends):
    ends[1].answer({messages.RunWait: answering(True), messages.Ping: answering("pong")})
    assert await code_of(ends[0].request("from_a_later_release")) == "unknown_message"
    assert await code_of(ends[0].request("run_wait", key=7)) == "malformed"
    assert await code_of(ends[0].ask(messages.Ping())) == "bad_reply"
    assert await ends[0].request("run_wait", key="k", from_a_later_release=1) is True


def test_a_worker_ignores_a_later_field_of_its_spec_and_refuses_another_version():
    spec = WorkerSpec({}, "package", "workspace", "temp", {}, 1, 2)
    fields = json.loads(spec.to_line())
    assert WorkerSpec.from_line(json.dumps(fields | {"later": 1}).encode()) == spec
    with pytest.raises(SystemExit, match="restart the supervisor"):
        WorkerSpec.from_line(json.dumps(fields | {"version": VERSION + 1}).encode())
