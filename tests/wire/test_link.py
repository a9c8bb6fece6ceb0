"""The contract, over a real socket pair."""

import asyncio
import json
import socket

import pytest

from par_wire import messages
from par_wire.affinity import Affinity
from par_wire.counters import MOST_SPANS
from par_wire.errors import AgentError
from par_wire.link import Link
from par_wire.spec import VERSION, WorkerSpec
from par_worker._runtime.reporter import Reporter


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


LONG = "a" * 300_000


async def test_a_long_message_is_refused_by_its_sender_and_an_attachment_is_not(ends):
    ends[1].answer({messages.RunWait: answering(True), messages.RunRecord: answering(None)})
    assert await code_of(ends[0].ask(messages.RunWait(LONG))) == "too_large"
    await ends[0].ask(messages.RunRecord("key", "checkpoint", json.dumps(LONG).encode()))


async def test_a_long_message_closes_the_link_unparsed_but_for_one_reply_to_describe():
    export = messages.ExportFacts("name", LONG, False, False, {}, {})
    link, seen, (ours, theirs) = Link(), [], socket.socketpair()
    link.answer({messages.RunWait: answering(True, seen)})
    await link.open(ours)
    reader, writer = await asyncio.open_unix_connection(sock=theirs)
    described = asyncio.create_task(link.ask(messages.Describe()))
    reply = {"id": json.loads(await reader.readline())["id"], "result": [vars(export)]}
    writer.write(json.dumps(reply).encode() + b"\n")
    assert await described == [export]
    request = {"id": 1, "method": "run_wait", "params": {"key": LONG}}
    writer.write(json.dumps(request).encode() + b"\n")
    assert (await reader.readline(), seen) == (b"", [])
    writer.close()


async def test_the_most_spans_that_a_worker_holds_all_fit_the_link(ends):
    seen, reporter = [], Reporter(ends[0])
    ends[1].answer({messages.Observed: answering(None, seen)})
    spans = [{"id": number, "name": "a" * 1500} for number in range(MOST_SPANS)]
    for span in spans:
        reporter.add_span(span)
    await reporter.close()
    assert [span for report in seen for span in report.spans] == spans


def test_a_worker_ignores_a_later_field_of_its_spec_and_refuses_another_version():
    spec = WorkerSpec({}, "package", "workspace", "temp", {}, 1, 2)
    fields = json.loads(spec.to_line())
    assert WorkerSpec.from_line(json.dumps(fields | {"later": 1}).encode()) == spec
    with pytest.raises(SystemExit, match="restart the supervisor"):
        WorkerSpec.from_line(json.dumps(fields | {"version": VERSION + 1}).encode())
