"""Each right that can be withdrawn, against each kind of work in flight.

Once the command that withdraws a right has returned, no work uses that right.
"""

import itertools
import json
import os
import signal
import socket
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPResponse

import grpc
import httpx
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from tests.supervisor.auth.delegation_agents import events as audit_events
from tests.supervisor.auth.delegation_agents import make_token
from tests.supervisor.auth.withdrawal_agents import deploy_back, deploy_front, front_folder, touched
from tests.support import runs
from tests.support.model_server import ScriptedModel
from tests.support.runs import bearer
from tests.support.supervisor import Supervisor, invocation, package_bytes, read_events, wait_until

KEY = "hunter2"


@pytest.fixture(scope="module")
def sup(tmp_path_factory):
    flags = ("--require-auth", "--drain-timeout", "0.3s")
    with Supervisor(tmp_path_factory.mktemp("withdrawal"), *flags) as supervisor:
        deploy_back(supervisor)
        yield supervisor
    assert "Traceback" not in supervisor.output(), supervisor.output()


class Front:
    """An agent of one test's own, with a secret and a token."""

    def __init__(self, sup, pool):
        self.sup, self.pool = sup, pool
        self.name = f"front-{uuid.uuid4().hex[:8]}"
        self.path = f"/v1/agents/{self.name}"
        sup.http.put(f"{self.path}/secrets/KEY", json={"value": KEY}).raise_for_status()
        deploy_front(sup, self.name)
        self.token = sup.create_token(self.name, [self.name])

    def file(self, name):
        return self.sup.workspace(self.name) / name

    def begun(self):
        wait_until(self.file("begun").exists)

    def call(self, export="work"):
        return self.pool.submit(self.sup.call, self.name, export, token=self.token)

    def start(self, export="work", **input):
        return runs.start(self.sup, self.name, export, input, token=self.token)

    def withdraw(self, right):
        http = self.sup.http
        match right:
            case "token":
                http.delete(f"/v1/tokens/{self.name}").raise_for_status()
            case "calls":
                self.sup.configure(self.name, {"calls": "[another]"})
            case "secret":
                http.delete(f"{self.path}/secrets/KEY").raise_for_status()
            case "agent":
                http.delete(self.path).raise_for_status()

    def ending_of(self, run_id):
        run = runs.ended(self.sup, run_id)
        return run["output"] or f"{run['state']} {run['error']['code']}"


@pytest.fixture
def front(sup):
    with ThreadPoolExecutor() as pool:
        front = Front(sup, pool)
        yield front
        front.file("open").touch()
    sup.http.delete(front.path)


def ending(status, body):
    return body if status == 200 else f"{status} {body['error']['code']}"


# Each of these begins some work, yields while it is in flight, and then yields how it ended.


def waiting_for_its_body(front):
    head = (
        f"POST /agents/{front.name}/exports/work HTTP/1.1\r\nhost: localhost\r\n"
        f"authorization: Bearer {front.token}\r\ncontent-length: 2\r\nexpect: 100-continue\r\n\r\n"
    )
    with socket.create_connection(("127.0.0.1", front.sup.port), 30) as connection:
        connection.sendall(head.encode())
        assert connection.recv(25).startswith(b"HTTP/1.1 100")
        yield
        connection.sendall(b"{}")
        with HTTPResponse(connection) as reply:
            reply.begin()
            yield ending(reply.status, json.load(reply))


def waking(front):
    front.sup.configure(front.name, {"idle_timeout": "0.2s"})
    front.sup.wait_for_state(front.name, "idle")
    front.file("slow").touch()
    call = front.call()
    front.begun()
    yield
    yield ending(call.result().status_code, call.result().json())


def streaming(front):
    path = f"/agents/{front.name}/exports/stream"
    with front.sup.http.stream("POST", path, headers=bearer(front.token)) as reply:
        events = read_events(reply.iter_lines())
        assert next(events) == (None, "first")
        front.begun()
        yield
        event, data = next(events)
        yield ending(data["status"] if event else 200, data)


def in_a_call(front):
    call = front.call()
    front.begun()
    yield
    yield ending(call.result().status_code, call.result().json())


def queued(front):
    front.sup.act(front.name, "stop")
    run_id = front.start()
    yield
    front.sup.http.post(f"{front.path}/start")
    yield front.ending_of(run_id)


def running(front):
    run_id = front.start()
    front.begun()
    yield
    yield front.ending_of(run_id)


def paused(front):
    run_id = front.start(pause=True)
    runs.reaches(front.sup, run_id, "paused")
    yield
    if runs.get(front.sup, run_id)["state"] == "paused":
        front.sup.http.post(f"/v1/runs/{run_id}/resume")
    yield front.ending_of(run_id)


def on_an_old_version(front):
    run_id = front.start()
    front.begun()
    deploy_front(front.sup, front.name, "2.0.0")
    yield
    yield front.ending_of(run_id)


RIGHTS = ("token", "calls", "secret", "agent")
REFUSED, CUT = "call_not_allowed", "interrupted interrupted"
ENDINGS = {
    waiting_for_its_body: ("401 unauthenticated", REFUSED, "done", "404 unknown_agent"),
    waking: ("401 unauthenticated", REFUSED, "done", "404 unknown_agent"),
    streaming: ("401 unauthenticated", REFUSED, "503 replaced", "503 stopped"),
    in_a_call: ("401 unauthenticated", REFUSED, "503 replaced", "503 stopped"),
    queued: ("cancelled token_revoked", REFUSED, "done", "cancelled agent_removed"),
    running: (REFUSED, REFUSED, CUT, CUT),
    paused: ("cancelled token_revoked", REFUSED, CUT, CUT),
    on_an_old_version: (REFUSED, REFUSED, CUT, CUT),
}


def carry_out(front, work, right):
    steps = work(front)
    next(steps)
    front.withdraw(right)
    front.file("open").touch()
    return next(steps)


@pytest.mark.heavy
@pytest.mark.parametrize(("work", "right"), list(itertools.product(ENDINGS, RIGHTS)))
def test_no_right_outlives_its_withdrawal(sup, front, work, right):
    expected = ENDINGS[work][RIGHTS.index(right)]
    assert carry_out(front, work, right) == expected
    assert touched(sup, front.name) == ({"key": None} if expected == "done" else None)


@pytest.mark.heavy
@pytest.mark.parametrize("work", ENDINGS)
def test_with_nothing_withdrawn_the_same_work_uses_every_right(sup, front, work):
    assert carry_out(front, work, None) == "done"
    assert touched(sup, front.name) == {"key": KEY}


@pytest.mark.heavy
def test_expiry_ends_work_as_revocation_does(sup, front):
    def begin(lifetime):
        """None if this machine was too slow to begin it all in that time."""
        earliest_end = time.time() + lifetime
        front.token = make_token(sup, expires=lifetime)["token"]
        try:
            begun = {work: work(front) for work in (paused, streaming)}
            for steps in begun.values():
                next(steps)
        except Exception:
            if time.time() < earliest_end:
                raise
        return begun if time.time() < earliest_end else None

    begun = next(filter(None, map(begin, (1.5, 6, 24, 96))))
    for work in (streaming, paused):  # The gate stays shut, so only the expiry can end the first.
        assert next(begun[work]) == ENDINGS[work][RIGHTS.index("token")]
    assert touched(sup, front.name) is None


# What a --manage token has under way while its new worker starts: a path, and a version to deploy.
OPERATIONS = {
    "deploy": ("/v1/agents", "3.0.0"),
    "canary": ("/v1/agents?canary=50", "3.0.0"),
    "rollback": ("/v1/agents/{}/rollback", None),
    "restart": ("/v1/agents/{}/restart", None),
}


@pytest.mark.heavy
def test_a_managers_operation_ends_with_its_token(sup, front):
    def state():
        status = sup.status(front.name)
        return status["version"], status["canary"], [each["pid"] for each in status["workers"]]

    deploy_front(sup, front.name, "2.0.0")
    before = state()
    for path, version in OPERATIONS.values():
        manager = make_token(sup, manage=[front.name])
        body = version and package_bytes(front_folder(sup, front.name, version))
        front.file("begun").unlink(missing_ok=True)
        front.file("slow").touch()
        asked = {"content": body, "headers": bearer(manager["token"])}
        operation = front.pool.submit(sup.http.post, path.format(front.name), **asked)
        front.begun()
        sup.http.delete(f"/v1/tokens/{manager['id']}").raise_for_status()
        assert operation.result().status_code == 401
        # The gate stays shut, so only the revocation can have ended it.
        (event,) = wait_until(
            lambda label=manager["label"]: [it for it in audit_events(sup) if it["label"] == label]
        )
        assert (event["error"], state()) == ("unauthenticated", before)


def test_a_paused_run_that_lost_a_secret_resumes_without_it(sup, front):
    run_id = front.start(pause=True)
    runs.reaches(sup, run_id, "paused")
    front.withdraw("secret")
    assert "had a secret removed" in runs.ended(sup, run_id)["error"]["message"]
    for _ in range(2):
        runs.act(sup, run_id, "resume")
        runs.reaches(sup, run_id, "paused", "succeeded")
    assert (front.ending_of(run_id), touched(sup, front.name)) == ("done", {"key": None})


def test_an_old_worker_loses_a_remote_agent_that_left_its_calls(sup, front):
    url = f"{sup.url}/agents/back"
    deploy_front(sup, front.name, "2.0.0", calls=[url])
    run_id = front.start("later", url=url)
    front.begun()
    front.withdraw("calls")
    front.file("open").touch()
    assert runs.ended(sup, run_id)["error"]["details"]["code"] == REFUSED


def test_an_old_worker_is_held_to_a_budget_that_was_lowered(sup, front):
    with ScriptedModel(default="Hello") as model:
        budget = {"tokens_per_day": 10_000}
        deploy_front(sup, front.name, "2.0.0", model=True, environment=model.env, budget=budget)
        run_id = front.start("later")
        front.begun()
        sup.configure(front.name, {"budget.tokens_per_day": "1"})
        front.file("open").touch()
        assert (front.ending_of(run_id), model.requests) == ("failed budget_exceeded", [])


@pytest.mark.parametrize("right", ["token", "calls"])
def test_a_stream_between_agents_ends_with_the_right_to_it(front, right):
    run_id = front.start("follow")
    front.begun()
    front.withdraw(right)
    assert front.ending_of(run_id) == REFUSED


@pytest.mark.parametrize("right", ["token", "calls", "agent"])
def test_a_kept_ticket_opens_neither_the_callees_worker_nor_its_next(sup, front, right):
    def knock():
        (worker,) = wait_until(lambda: sup.status("back")["workers"])
        url = f"http://127.0.0.1:{worker['http_port']}/exports/ping"
        return worker["pid"], httpx.post(url, headers={"par-ticket": ticket}).status_code

    ticket = front.call("ticket").result().json()
    assert knock()[1] == 200
    front.withdraw(right)
    pid, status = knock()
    assert status == 403
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: [each for each in sup.status("back")["workers"] if each["pid"] != pid])
    assert knock()[1] == 403


def test_a_right_that_is_given_back_works_at_once(sup, front):
    run_id = front.start(pause=True)
    runs.reaches(sup, run_id, "paused")
    front.withdraw("calls")
    sup.configure(front.name, {"calls": None})
    runs.act(sup, run_id, "resume")
    assert front.ending_of(run_id) == "done"


@pytest.mark.heavy
def test_a_right_that_was_given_back_outlasts_the_withdrawal_of_another(sup, front):
    def follow():
        front.file("begun").unlink(missing_ok=True)
        run_id = runs.start(sup, front.name, "follow")
        front.begun()
        return run_id

    first = follow()
    front.withdraw("calls")
    assert front.ending_of(first) == REFUSED
    sup.configure(front.name, {"calls": None})
    kept = follow()
    front.call("ticket").result().raise_for_status()
    front.withdraw("token")
    sup.act("back", "stop")
    sup.act("back", "start")
    assert front.ending_of(kept) == "stopped"


@pytest.mark.parametrize("right", ["token", "calls", "agent"])
def test_a_queued_message_is_not_delivered_for_a_publisher_that_lost_the_right(sup, front, right):
    sup.act("back", "stop")
    (delivery,) = front.call("publish").result().json()
    front.withdraw(right)
    sup.act("back", "start")
    assert runs.ended(sup, delivery)["state"] == "cancelled"
    assert touched(sup, front.name) is None


@pytest.mark.heavy
def test_a_removed_agents_message_is_not_delivered_for_the_next_of_that_name(sup, front):
    sup.act("back", "stop")
    (delivery,) = front.call("publish").result().json()
    front.withdraw("agent")
    deploy_front(sup, front.name)
    sup.act("back", "start")
    assert front.ending_of(delivery) == "cancelled agent_removed"
    assert touched(sup, front.name) is None


def test_a_revoked_token_loses_its_grpc_stream_download_and_websocket(sup, front):
    headers, url = bearer(front.token), f"/agents/{front.name}"
    with (
        sup.grpc() as stub,
        sup.http.stream("GET", f"{url}/download", headers=headers) as download,
        connect(f"ws://127.0.0.1:{sup.port}{url}/socket", additional_headers=headers) as websocket,
    ):
        items = stub.Stream(invocation(front.name, "stream"), 30, list(headers.items()))
        lines = download.iter_lines()
        websocket.send("first")
        assert [json.loads(next(items).output_json), next(lines), websocket.recv(30)] == [
            "first"
        ] * 3
        front.withdraw("token")
        front.file("open").touch()
        with pytest.raises(grpc.RpcError) as failure:
            next(items)
        assert failure.value.code() is grpc.StatusCode.UNAUTHENTICATED
        with pytest.raises(httpx.RemoteProtocolError):
            next(lines)
        with pytest.raises(ConnectionClosed) as closed:
            websocket.recv(30)
        assert (closed.value.rcvd.code, closed.value.rcvd.reason) == (1008, "unauthenticated")


@pytest.mark.parametrize("surface", ["mcp", "a2a"])
def test_a_revoked_token_gets_no_result_over_mcp_or_a2a(sup, front, surface):
    message = {"messageId": "1", "role": "ROLE_USER", "parts": [{"data": {}}]}
    path, method, params = {
        "mcp": ("/mcp", "tools/call", {"name": f"{front.name}__work"}),
        "a2a": (
            f"/agents/{front.name}/a2a",
            "SendMessage",
            {"message": message | {"metadata": {"export": "work"}}},
        ),
    }[surface]
    headers = {"accept": "application/json, text/event-stream", "a2a-version": "1.0"}
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    call = front.pool.submit(sup.http.post, path, json=body, headers=headers | bearer(front.token))
    front.begun()
    front.withdraw("token")
    front.file("open").touch()
    assert call.exception() or call.result().status_code == 401
    assert touched(sup, front.name) is None


def test_a_revoked_admin_token_stops_following_logs_and_can_revoke_itself(sup):
    made = sup.http.post("/v1/tokens", json={"label": "root", "admin": True}).json()
    headers = bearer(made["token"])
    with sup.http.stream("GET", "/v1/agents/back/logs?follow=true", headers=headers) as reply:
        assert sup.http.delete("/v1/tokens/root", headers=headers).status_code == 200
        with pytest.raises(httpx.RemoteProtocolError):
            reply.read()


def test_an_anonymous_caller_loses_its_call_and_its_task_with_the_setting(sup, front):
    sup.configure(front.name, {"anonymous": "true"})
    call = front.pool.submit(httpx.post, f"{sup.url}/agents/{front.name}/exports/work", timeout=60)
    front.begun()
    sup.configure(front.name, {"anonymous": None})
    assert call.result().status_code == 401


def test_a_scoped_token_gets_one_answer_about_an_anonymous_agent(sup, front):
    def answers():
        return (
            sup.call("back", "ping", token=front.token).is_success,
            runs.try_start(sup, "back", "ping", token=front.token).is_success,
            sup.http.post("/v1/topics/news", headers=bearer(front.token)).is_success,
            any(run["agent"] == "back" for run in runs.listed(sup, front.token)),
        )

    assert answers() == (False,) * 4
    sup.configure("back", {"anonymous": "true"})
    try:
        assert answers() == (True,) * 4
    finally:
        sup.configure("back", {"anonymous": None})
    assert answers() == (False,) * 4


def test_a_field_that_would_restrict_is_refused_rather_than_dropped(sup, front):
    run_id = front.start(pause=True)
    runs.reaches(sup, run_id, "paused")
    assert sup.http.post(f"/v1/runs/{run_id}/resume", json={"approved": False}).status_code == 422
    assert runs.get(sup, run_id)["state"] == "paused"
    assert sup.http.post("/v1/tokens", json={"label": "x", "agent": ["back"]}).status_code == 422
