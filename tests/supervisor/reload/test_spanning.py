"""What is under way during a reload, on a supervisor that is not root's."""

import contextlib
import http.client
import os
import shutil
import signal
import socket
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from websockets.sync.client import connect

from tests.supervisor.agents.canary_scene import Subject
from tests.supervisor.reload.scene import Supervisor, arrived, deploy, open_gate, reload
from tests.support import as_nobody, runs
from tests.support.model_server import Say, ScriptedModel
from tests.support.supervisor import BIN, invocation, read_events, wait_until, write_agent

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(600)]
PROGRAM = """
import os
from http.server import BaseHTTPRequestHandler, HTTPServer

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"%d" % os.getpid())

HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""


def offer(folder, name):
    manifest = f"{{name: {name}, version: 1.0.0, exports: [{{name: go, handler: 'main:go'}}]}}"
    source = write_agent(folder / name, manifest, "def go(): pass")
    (folder / "offers").mkdir(exist_ok=True)
    source.rename(folder / "offers" / name)


@pytest.fixture(scope="module")
def model():
    with ScriptedModel() as server:
        yield server


@pytest.fixture(scope="module")
def sup(model):
    folder, command = Path(tempfile.mkdtemp(prefix="par-test-")), None
    if os.geteuid() == 0:
        os.chown(folder, as_nobody.NOBODY, as_nobody.NOBODY)
        command = [sys.executable, as_nobody.__file__, str(BIN / "par-supervisor")]
    env = {"MODEL_ENDPOINTS": model.url, "MODEL_NAME": "scripted", "PAR_SECRETS_KEY": "k" * 40}
    offer(folder, "offered")
    flags = ("--packages", folder / "offers")
    with Supervisor(folder, *flags, bundled="chat", command=command, env=env) as supervisor:
        deploy(supervisor, "a", calls=["*"], model="gateway")
        yield supervisor
        assert supervisor.stop() == 0
        assert "Traceback" not in supervisor.output(), supervisor.output()
    shutil.rmtree(folder)


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def background(sup):
    with ThreadPoolExecutor(16) as pool:
        yield pool.submit
        for workspace in (sup.data_dir / "workspaces").iterdir():  # After a failure.
            for gate in list(workspace.iterdir()):
                open_gate(sup, workspace.name, gate.name)


def begin_stream(sup, stack, agent, gate, token=None):
    path, headers = f"/agents/{agent}/exports/stream", runs.bearer(token)
    reply = stack.enter_context(sup.http.stream("POST", path, json={"gate": gate}, headers=headers))
    events = read_events(reply.iter_lines())
    assert next(events) == (None, "first")
    return events


def test_every_kind_of_call_finishes_after_two_reloads(sup, model, stack, background):
    def post(path, body, **headers):
        return (
            sup.http.post(f"/agents/a/{path}", json=body, headers=headers).raise_for_status().text
        )

    asked, may_answer = threading.Event(), threading.Event()
    stack.callback(may_answer.set)
    model.script(
        lambda _: asked.set() or (may_answer.wait() and Say("Hi", usage=(10, 5))), Say("Again")
    )
    tool = {"name": "hold", "arguments": {"gate": "mcp"}}
    message = {"messageId": "1", "role": "ROLE_USER", "parts": [{"data": {"gate": "a2a"}}]}
    stub = stack.enter_context(sup.grpc())
    waiting = {
        "plain": background(post, "exports/hold", {"gate": "plain"}),
        "durable": background(post, "exports/durable", {"gate": "durable"}),
        "relayed": background(
            post, "exports/relay", {"agent": "a", "export": "durable", "input": {"gate": "relayed"}}
        ),
        "grpc": background(
            lambda: stub.Invoke(invocation("a", "hold", {"gate": "grpc"})).output_json
        ),
        "mcp": background(
            post,
            "mcp",
            {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": tool},
            accept="application/json, text/event-stream",
        ),
        "a2a": background(
            post,
            "a2a/message:send",
            {"message": message | {"metadata": {"export": "hold"}}},
            **{"a2a-version": "1.0"},
        ),
    }
    answer = background(sup.result, "a", "ask")
    followed, cancelled = (runs.start(sup, "a", "hold", {"gate": it}) for it in ("run", "doomed"))
    paused = runs.start(sup, "a", "pause")
    events = stack.enter_context(sup.http.stream("GET", f"/v1/runs/{followed}/events"))
    log = stack.enter_context(sup.http.stream("GET", "/v1/agents/a/logs?follow=true"))
    peer = stack.enter_context(connect(f"ws://127.0.0.1:{sup.port}/agents/a/echo", proxy=None))
    kept = stack.enter_context(
        contextlib.closing(http.client.HTTPConnection("127.0.0.1", sup.port))
    )
    kept.connect()
    for gate in (*waiting, "run", "doomed"):
        arrived(sup, "a", gate)
    runs.reaches(sup, paused, "paused")
    assert asked.wait(60)

    reload(sup)
    kept.request("POST", "/agents/a/exports/pid", "{}")
    with kept.getresponse() as reply:
        assert (reply.status, reply.headers["connection"]) == (200, "close")
    reload(sup)

    assert sup.status("a")["usage"]["today"]["held_tokens"] > 0
    may_answer.set()
    assert (answer.result(), sup.result("a", "ask")) == ("Hi", "Again")
    usage = sup.status("a")["usage"]["today"]
    assert (usage["requests"], usage["held_tokens"]) == (2, 0)
    for gate, call in waiting.items():
        open_gate(sup, "a", gate)
        assert f'"{gate}' in call.result().replace("\\", "") and 'rror":true' not in call.result()
        assert (sup.workspace("a") / gate).read_text() == "here\n"
    assert "TASK_STATE_COMPLETED" in waiting["a2a"].result()
    open_gate(sup, "a", "run")
    seen = [data for _, _, data in runs.parse_events(events.iter_lines())]
    assert {"passed": "run"} in seen
    assert {"type": "state", "state": "succeeded", "attempt": 1} in seen
    runs.act(sup, cancelled, "cancel")
    arrived(sup, "a", "doomed.cancelled")
    runs.act(sup, paused, "resume")
    assert runs.ended(sup, paused)["output"] == "resumed"
    peer.send("still here")
    assert peer.recv(60) == "still here"
    sup.result("a", "pid", {"say": "printed afterwards"})
    assert any("printed afterwards" in line for line in log.iter_lines())


def test_the_new_supervisor_answers_for_old_streams_and_old_workers(sup, stack):
    service = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    port = service.getsockname()[1]
    deploy(sup, "listed", network=[f"127.0.0.1:{port}"])
    deploy(sup, "upgraded")
    deploy(sup, "sleepy", idle_timeout="1s")
    manifest = "{name: program, version: 1.0.0, command: python3 main.py}"
    sup.deploy(write_agent(sup.folder / "program", manifest, PROGRAM))
    token = sup.create_token("revoked-later")
    revoked = begin_stream(sup, stack, "a", "revoked", token)
    replaced = begin_stream(sup, stack, "upgraded", "before")
    sup.act("upgraded", "restart")
    last = begin_stream(sup, stack, "upgraded", "after")
    awake = begin_stream(sup, stack, "sleepy", "awake")
    callee = sup.result("a", "relay", {"agent": "listed"})
    program = sup.http.get("/agents/program/").text

    reload(sup)

    sup.http.delete("/v1/tokens/revoked-later").raise_for_status()
    assert [event for event, _ in revoked] == ["error"]
    assert [it["in_flight"] for it in sup.act("upgraded", "restart")["draining"]] == [1, 1]
    assert sup.status("sleepy")["state"] == "running"
    for agent, gate, stream in (
        ("upgraded", "before", replaced),
        ("upgraded", "after", last),
        ("sleepy", "awake", awake),
    ):
        open_gate(sup, agent, gate)
        assert list(stream) == [(None, "last"), ("done", {})]
    wait_until(lambda: not sup.status("upgraded")["draining"])
    sup.wait_for_state("sleepy", "idle")
    assert sup.http.get("/agents/program/").text == program

    for _ in ("the worker from before", "one that the new supervisor started"):
        assert sup.result("listed", "reach", {"port": port}) == "reached"
        refusals = sup.logs("listed").count("Refused a connection")
        assert sup.result("listed", "reach", {"port": sup.port}) == "PermissionError"
        wait_until(lambda seen=refusals: sup.logs("listed").count("Refused a connection") > seen)
        os.kill(callee, signal.SIGKILL)
        wait_until(
            lambda dead=callee: (
                [it["pid"] for it in sup.status("listed")["workers"]] not in ([], [dead])
            )
        )
        assert "SIGKILL" in sup.status("listed")["last_error"]
        callee = sup.result("a", "relay", {"agent": "listed"})
    sup.act("program", "restart")
    assert sup.http.get("/agents/program/").raise_for_status().text != program


def test_a_signal_reloads_once_the_deploy_under_way_is_done(sup, background):
    manifest = "{name: slow, version: 1.0.0, exports: [{name: go, handler: 'main:go'}]}"
    main = """
        import os, time
        open("importing", "w").close()
        while not os.path.exists("importing.open"):
            time.sleep(0.05)
        def go(): return "up"
    """
    deployed = background(sup.deploy, write_agent(sup.folder / "slow", manifest, main))
    arrived(sup, "slow", "importing")
    done, begun = sup.output().count("Reloaded"), sup.output().count("Reloading")
    sup.process.send_signal(signal.SIGUSR2)
    wait_until(lambda: sup.output().count("Reloading") > begun)
    assert sup.http.post("/v1/reload").json()["error"]["code"] == "conflict"
    open_gate(sup, "slow", "importing")
    assert deployed.result()["state"] == "running"
    wait_until(lambda: sup.output().count("Reloaded") > done, 120, sup.output)
    assert sup.result("slow", "go") == "up"
    event = sup.http.get("/v1/audit?limit=1").json()["events"][0]
    assert (event["action"], event["principal"], event["error"]) == ("reload", "par", None)


def test_a_canary_and_a_tokens_rate_carry_on_and_removed_agents_stay_away(sup):
    agent = Subject(sup).deploy()
    agent.canary()
    before = agent.on_each_version("who")
    workers, counted = [it["pid"] for it in agent.status["workers"]], agent.status["canary"]
    token = sup.http.post("/v1/tokens", json={"label": "slow", "rate": "1/d"}).json()["token"]
    assert sup.call("a", "pid", token=token).status_code == 200
    for name in ("offered", "chat"):
        sup.http.delete(f"/v1/agents/{name}").raise_for_status()
    reload(sup)
    assert sup.call("a", "pid", token=token).status_code == 429
    assert agent.status["canary"]["calls"] == counted["calls"]
    assert agent.on_each_version("who").keys() == before.keys()
    assert [it["pid"] for it in agent.status["workers"]] == workers
    assert [it["pid"] for it in sup.act(agent.name, "promote")["workers"]] == workers[1:]
    offer(sup.folder, "later")  # The others would be offered no later than this.
    wait_until(lambda: sup.call("later", "go").is_success, 120, sup.output)
    assert [sup.http.get(f"/v1/agents/{it}").status_code for it in ("offered", "chat")] == [404] * 2
