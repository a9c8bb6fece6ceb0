"""Large bodies through a real supervisor: the same answers as small ones, in bounded memory."""

import contextlib
import http.client
import json
import re
import socket
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import psutil
import pytest
from a2a.types import GetTaskRequest, Part

from par_wire.a2a_parts import value_of
from tests.supervisor.features.protocols.kit import PNG, a2a_client, bearer, request
from tests.support.supervisor import Supervisor, invocation, read_events, wait_until, write_agent

pytestmark = pytest.mark.heavy

MAX_BODY = 24 * 2**20
MANIFEST = """
name: {name}
version: 1.0.0
resources: {{memory: 2GB}}
exports:
  - {{name: echo, handler: "main:echo"}}
  - {{name: ignore, handler: "main:ignore"}}
  - {{name: produce, handler: "main:produce"}}
  - {{name: report, handler: "main:report"}}
  - {{name: note, handler: "main:note"}}
  - {{name: pid, handler: "main:pid"}}
  - {{name: hold, handler: "main:hold"}}
  - {{name: fail, handler: "main:fail"}}
"""
SUBSCRIPTIONS = "subscriptions: [{topic: echoed, export: echo}, {topic: rows, export: ignore}]"
MAIN = """
import asyncio, os
from pydantic import BaseModel, RootModel
from par_worker import AgentError, Context

class Anything(BaseModel):
    pass

def echo(request: dict): return request
def ignore(input: Anything): return "ignored"
def produce(count: int): return {"rows": [{"id": 12345, "ok": True}] * count}
def note(text: str, more: int): return [text, more]
def pid(request: dict): return os.getpid()
def fail(request: dict): raise AgentError("sold_out", "None are left.", 409, request)

async def hold(request: dict, ctx: Context):
    (ctx.workspace / "holding").touch()
    while not (ctx.workspace / "release").exists():
        await asyncio.sleep(0.02)

async def report(request: dict, ctx: Context):
    if ctx.run.checkpoint is None:
        await ctx.run.save(request)
        await ctx.run.emit(request)
        await ctx.run.pause(request)
        raise AgentError("again", "Resume it.")
    return [ctx.run.checkpoint == request, await ctx.publish("echoed", request)]
"""
ROW = b'{"id":12345,"ok":true},'
A2A = {"a2a-version": "1.0"}
MCP = {"accept": "application/json, text/event-stream", "content-type": "application/json"}


@pytest.fixture(scope="module")
def sup(tmp_path_factory):
    """It has room for one body of the largest size."""
    folder = tmp_path_factory.mktemp("bodies")
    env = {"PAR_MAX_BODY": "24MiB", "PAR_MAX_BODY_MEMORY": "1MiB"}
    with Supervisor(folder, env=env) as sup:
        for name, more in (("big", SUBSCRIPTIONS), ("sticky", "replicas: 2\naffinity: user")):
            sup.deploy(write_agent(folder / name, MANIFEST.format(name=name) + more, MAIN))
        yield sup
        assert "Traceback" not in sup.output()


def sample(rows=5000):
    return {"rows": [{"n": n, "text": 'é😀"\\', "more": [0.5, None, {}]} for n in range(rows)]}


def reached(sup, run_id, *states):
    def current():
        run = sup.http.get(f"/v1/runs/{run_id}").json()
        return run if run["state"] in (states or ("succeeded", "failed")) else None

    return wait_until(current, 120)


def run_body(export, input, agent="big"):
    return b'{"agent": "%s", "export": "%s", "input": %s}' % (
        agent.encode(),
        export.encode(),
        input,
    )


def post_run(sup, body, **headers):
    return sup.http.post(
        "/v1/runs", content=body, headers=headers | {"content-type": "application/json"}
    )


def post_mcp(sup, tool, arguments):
    body = b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"%s","arguments":%s}}'
    return sup.http.post("/agents/big/mcp", content=body % (tool.encode(), arguments), headers=MCP)


def call_tool(sup, tool, arguments):
    reply = post_mcp(sup, tool, arguments)
    return json.loads(reply.text.partition("data:")[2] or reply.text)["result"]


def post_a2a(sup, export, input, **more):
    part = {"text": input.decode(), "mediaType": "application/json"}
    message = {
        "messageId": "1",
        "role": "ROLE_USER",
        "parts": [part],
        "metadata": {"export": export},
    }
    return sup.http.post(
        "/agents/big/a2a/message:send", json={"message": message, **more}, headers=A2A
    )


def through_runs(sup, export, input, agent="big"):
    run = post_run(sup, run_body(export, input, agent), **{"idempotency-key": uuid.uuid4().hex})
    return reached(sup, run.json()["id"])["output"]


def through_topic(sup, export, input):
    reply = sup.http.post(f"/v1/topics/{'echoed' if export == 'echo' else 'rows'}", content=input)
    return reached(sup, reply.json()["runs"][0]["id"])["output"]


def through_mcp(sup, export, input):
    structured = call_tool(sup, export, input)["structuredContent"]
    return structured.get("result", structured)


def through_a2a(sup, export, input):
    (part,) = post_a2a(sup, export, input).json()["task"]["artifacts"][0]["parts"]
    return json.loads(part["text"]) if "mediaType" in part else part.get("data") or part["text"]


WAYS = [through_runs, through_topic, through_mcp, through_a2a]


@contextlib.contextmanager
def growing_at_most(sup, size):
    def kib(field):
        return int(re.search(rf"{field}:\s*(\d+)", (process / "status").read_text())[1])

    process = Path(f"/proc/{sup.process.pid}")
    (process / "clear_refs").write_text("5")  # Resets the peak.
    before = kib("VmRSS")
    yield
    assert (kib("VmHWM") - before) * 1024 <= size


on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


@pytest.mark.parametrize("send", WAYS)
@pytest.mark.parametrize("rows", [3, 5000, 30_000])
def test_a_value_of_any_size_comes_back_the_same(sup, send, rows):
    assert send(sup, "echo", json.dumps(sample(rows), indent=1).encode()) == sample(rows)


@on_linux
@pytest.mark.parametrize("send", WAYS)
def test_a_large_input_takes_a_small_multiple_of_its_size(sup, send):
    input = b'{"rows":[%s{}]}' % (ROW * 700_000)
    send(sup, "ignore", b"{}")
    with growing_at_most(sup, 4 * len(input)):
        assert send(sup, "ignore", input) == "ignored"


@on_linux
@pytest.mark.parametrize("send", [through_runs, through_mcp, through_a2a])
def test_a_large_output_does_too(sup, send):
    send(sup, "ignore", b"{}")
    with growing_at_most(sup, 4 * len(ROW) * 700_000):
        assert len(send(sup, "produce", b'{"count": 700000}')["rows"]) == 700_000


@on_linux
def test_a2a_metadata_and_affinity_are_not_parsed_in_the_supervisor(sup):
    through_a2a(sup, "ignore", b"{}")
    with growing_at_most(sup, 2**23):
        reply = post_a2a(sup, "ignore", b"{}", metadata={"rows": [{"n": 1}] * 45_000})
    assert reply.json()["task"]["status"]["state"] == "TASK_STATE_COMPLETED"
    input = b'{"rows":[%s{}], "user": "ada"}' % (ROW * 700_000)
    with growing_at_most(sup, 4 * len(input)):
        assert sup.http.post("/agents/sticky/exports/ignore", content=input).json() == "ignored"


def test_a_large_input_goes_to_the_replica_that_a_small_one_does(sup):
    pids = set()
    for user in "abcdef":
        pids.add(pid := sup.result("sticky", "pid", {"user": user}))
        large = sample() | {"user": user}
        assert sup.result("sticky", "pid", large) == pid
        assert through_runs(sup, "pid", json.dumps(large).encode(), "sticky") == pid
        with sup.grpc() as stub:
            assert stub.Invoke(invocation("sticky", "pid", large)).output_json == str(pid)
    assert len(pids) == 2


@pytest.mark.parametrize(
    "value",
    [rb'"\ud800"', b"NaN", b"9" * 5000, b"[1,]", b'"\xff"', b"[" * 300 + b"]" * 300, b"[" * 5000],
    ids=range(7),
)
def test_bad_json_is_refused_alike_at_any_size(sup, value):
    def answers(rows):
        input = b'{"rows":[%s{}], "x": %s}' % (ROW * rows, value)
        run = post_run(sup, run_body("ignore", input))
        topic = sup.http.post("/v1/topics/rows", content=input)
        a2a = post_a2a(sup, "ignore", input.decode(errors="replace").encode())
        return [reply.status_code for reply in (run, topic, a2a)]

    assert answers(10_000) == answers(1)


def test_the_rest_of_a_large_request_is_checked_as_a_small_ones_is(sup):
    wanted = {"agent": "big", "export": "echo"}
    for change, status in [
        ({"metadata": sample()}, 413),
        ({"extra": sample()}, 422),
        ({"agent": "x" * 200_000}, 422),
        ({"input": sample(), "step": "maybe"}, 422),
        ({"input": sample(), "agent": "absent"}, 404),
    ]:
        assert sup.http.post("/v1/runs", json=wanted | change).status_code == status
    assert sup.http.post("/v1/runs", json=sample()["rows"]).status_code == 422
    wide = json.dumps([0] * 30_000).encode("utf-16")  # Large, though it would not be in UTF-8.
    assert post_run(sup, wide).status_code == 422
    broken = post_mcp(sup, "echo", b'{"rows":[%s]}' % (ROW * 10_000))
    assert (broken.status_code, broken.json()["error"]["code"]) == (400, -32700)


def test_a_key_gives_the_same_run_for_the_same_large_input_in_any_order(sup):
    key, large = {"idempotency-key": "large"}, sample() | {"a": 1}
    first = post_run(sup, run_body("echo", json.dumps(large).encode()), **key).json()["id"]
    reached(sup, first)
    again = post_run(sup, run_body("echo", json.dumps(large, sort_keys=True).encode()), **key)
    assert (again.status_code, again.headers["location"]) == (202, f"/v1/runs/{first}")
    assert again.json()["output"] == sup.http.get(f"/v1/runs/{first}/input").json() == large
    assert post_run(sup, run_body("echo", json.dumps(sample()).encode()), **key).status_code == 422


def test_a_page_shows_many_modest_outputs_and_omits_a_large_one(sup):
    for rows in (5000, *[1000] * 7):
        through_runs(sup, "echo", json.dumps(sample(rows)).encode())
    *modest, large = sup.http.get("/v1/runs?limit=8").json()["runs"]
    assert [(run["output"], run["omitted"]) for run in modest] == [(sample(1000), [])] * 7
    assert (large["output"], large["omitted"]) == (None, ["output"])


def test_a_worker_saves_emits_pauses_and_publishes_large_values(sup):
    run_id = post_run(sup, run_body("report", json.dumps(sample()).encode())).json()["id"]
    assert reached(sup, run_id, "paused", "failed")["pause"] == sample()
    for _ in range(2):
        sup.http.post(f"/v1/runs/{run_id}/resume")
        run = reached(sup, run_id)
    same_checkpoint, (delivery,) = run["output"]
    assert same_checkpoint
    assert reached(sup, delivery)["output"] == sample()
    events = [e for _, e in read_events(sup.http.get(f"/v1/runs/{run_id}/events").text.split("\n"))]
    assert sample() in events
    assert {"type": "state", "state": "paused", "attempt": 1, "pause": sample()} in events


def test_a_large_tool_result_has_its_images_and_a_large_error_its_details(sup):
    value = sample() | {"image": {"mime_type": "image/png", "base64": PNG}}
    result = call_tool(sup, "echo", json.dumps(value).encode())
    text, image = result["content"]
    assert json.loads(text["text"])["image"]["base64"] == "(image 1)"
    assert image == {"type": "image", "mimeType": "image/png", "data": PNG}
    assert result["structuredContent"] == value
    failure = call_tool(sup, "fail", json.dumps(value).encode())
    assert failure["content"][0]["text"] == f"sold_out: None are left.\n{json.dumps(value)}"
    assert failure["isError"]


@pytest.mark.parametrize(
    ("binding", "version"),
    [("GRPC", "1.0"), ("JSONRPC", "1.0"), ("HTTP+JSON", "1.0"), ("JSONRPC", "0.3")],
)
@pytest.mark.parametrize("streaming", [False, True])
async def test_large_parts_go_there_and_back_on_each_binding(sup, binding, version, streaming):
    async with a2a_client(sup, "big", binding, version=version, streaming=streaming) as client:
        sent = request(sample(), export="echo")
        sent.metadata.update(sample(1000))
        first, *events = [event async for event in client.send_message(sent)]
        task = await client.get_task(GetTaskRequest(id=first.task.id))
    arrived = [
        *first.task.artifacts,
        *(e.artifact_update.artifact for e in events),
        *task.artifacts,
    ]
    assert [value_of(part) for each in arrived for part in each.parts] == [sample()] * 2


@pytest.mark.parametrize(
    ("binding", "version"),
    [("GRPC", "1.0"), ("JSONRPC", "1.0"), ("JSONRPC", "0.3"), ("HTTP+JSON", "0.3")],
)
async def test_a_message_may_have_thousands_of_text_parts(sup, binding, version):
    lines = [f"{n:050}" for n in range(5000)]
    sent = request(*lines[:9], {"more": 1}, *lines[9:], export="note")
    async with a2a_client(sup, "big", binding, version=version) as client:
        (reply,) = [event async for event in client.send_message(sent)]
    assert value_of(reply.task.artifacts[0].parts[0]) == ["\n".join(lines), 1]


async def test_over_grpc_very_many_values_go_as_text_and_are_refused_as_data(sup):
    many = {"rows": [0] * 150_000}
    async with a2a_client(sup, "big", "GRPC") as client:
        sent = request(many, export="echo")
        with pytest.raises(Exception, match="text part"):
            await anext(client.send_message(sent))
        sent.message.parts[0].CopyFrom(Part(text=json.dumps(many), media_type="application/json"))
        (reply,) = [event async for event in client.send_message(sent)]
    assert value_of(reply.task.artifacts[0].parts[0]) == many


@on_linux
def test_over_grpc_metadata_of_millions_of_values_is_refused_unparsed(sup):
    sent = request({}, export="ignore")
    sent.tenant = "big"
    sent.metadata.update({"row": [{"n": 1}]})
    rows = sent.metadata.fields["row"].list_value
    rows.MergeFromString(rows.SerializeToString() * 1_000_000)
    data = sent.SerializeToString()
    through_a2a(sup, "ignore", b"{}")
    with (
        grpc.insecure_channel(sup.grpc_target) as channel,
        growing_at_most(sup, 6 * len(data)),  # gRPC's own copies come on top of PAR's.
        pytest.raises(grpc.RpcError) as refusal,
    ):
        channel.unary_unary("/lf.a2a.v1.A2AService/SendMessage")(data)
    assert refusal.value.code() is grpc.StatusCode.RESOURCE_EXHAUSTED


@pytest.mark.parametrize("kind", [None, "application/x-www-form-urlencoded"])
def test_json_needs_no_content_type(sup, kind):
    headers = {"content-type": kind} if kind else {}
    for method, path, body in [
        ("POST", "/v1/runs", {"agent": "big", "export": "ignore"}),
        ("POST", "/v1/tokens", {"label": uuid.uuid4().hex}),
        ("PATCH", "/v1/agents/big/config", {}),
    ]:
        reply = sup.http.request(method, path, content=json.dumps(body), headers=headers)
        assert reply.is_success, reply.text


def test_past_the_bound_a_large_body_is_refused_until_there_is_room(sup):
    with ThreadPoolExecutor(1) as pool:
        held = pool.submit(call_tool, sup, "hold", b'{"text": "%s"}' % (b"x" * (MAX_BODY - 1000)))
        try:
            wait_until((sup.workspace("big") / "holding").exists)
            assert through_runs(sup, "echo", b'{"small": 1}') == {"small": 1}
            refused = sup.http.post("/v1/topics/rows", json=sample())
        finally:
            (sup.workspace("big") / "release").touch()
        assert not held.result().get("isError")
    assert (refused.status_code, refused.headers.get("retry-after")) == (503, "1")
    assert "--max-body-memory" in refused.text
    assert sup.http.post("/v1/topics/rows", json=sample()).status_code == 202


def test_a_caller_that_dribbles_gives_way_to_another(sup):
    head = (
        f"POST /agents/sticky/mcp HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-length: {MAX_BODY}\r\n\r\n"
    )
    with socket.create_connection(("127.0.0.1", sup.port), timeout=20) as slow:
        slow.sendall(head.encode() + b" " * (MAX_BODY - 1))  # More than a socket's buffers hold.
        assert through_runs(sup, "echo", json.dumps(sample()).encode()) == sample()
        answer = http.client.HTTPResponse(slow)
        answer.begin()
        assert (answer.status, b"--max-body-memory" in answer.read()) == (408, True)


@pytest.mark.parametrize("protocol", ["runs", "mcp"])
def test_a_caller_that_does_not_read_its_result_gives_way_too(sup, protocol):
    count, token = MAX_BODY // len(ROW) - 100, sup.create_token(f"other-{protocol}")
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", sup.port, timeout=60)) as slow:
        if protocol == "mcp":
            call = {"name": "produce", "arguments": {"count": count}}
            body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
            slow.request("POST", "/agents/big/mcp", json.dumps(body), MCP)
        else:
            run_id = post_run(sup, run_body("produce", b'{"count": %d}' % count)).json()["id"]
            sup.http.get(f"/v1/runs/{run_id}/events")
            slow.request("GET", f"/v1/runs/{run_id}", headers=bearer(sup.token))
        answer = slow.getresponse()
        answer.read(100_000)
        reply = sup.http.post("/v1/topics/rows", json=sample(), headers=bearer(token))
        assert reply.status_code == 202
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            answer.read()


def helpers_of(sup):
    found = []
    for child in psutil.Process(sup.process.pid).children():
        with contextlib.suppress(psutil.Error):
            found += [child] * ("par_supervisor.bodies.helper" in child.cmdline())
    return found


def kill_all(helpers):
    for helper in helpers:
        helper.kill()
    wait_until(lambda: not any(helper.is_running() for helper in helpers))


def test_a_killed_helper_is_replaced(sup):
    through_topic(sup, "ignore", json.dumps(sample()).encode())
    killed = helpers_of(sup)
    assert killed
    kill_all(killed)
    assert through_topic(sup, "echo", json.dumps(sample()).encode()) == sample()


def test_a_run_keeps_its_result_if_the_helper_is_killed_while_checking_it(sup):
    kill_all(helpers_of(sup))
    run_id = post_run(sup, run_body("produce", b'{"count": 700000}')).json()["id"]
    kill_all(wait_until(lambda: helpers_of(sup)))
    run = reached(sup, run_id)
    assert (run["error"], run["attempt"]) == (None, 1)
    assert len(run["output"]["rows"]) == 700_000
