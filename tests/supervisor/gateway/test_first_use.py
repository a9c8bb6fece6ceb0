"""A worker starts gRPC's threads when it first needs them."""

import grpc
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.support.supervisor import wait_until, write_agent

pytestmark = pytest.mark.heavy

MANIFEST = """
    name: {name}
    version: "1"
    exports:
      - {{name: echo, handler: "main:echo"}}
      - {{name: relay, handler: "main:relay"}}
      - {{name: leave_free, handler: "main:leave_free"}}
    calls: ["*"]
    grpc: main:{register}
    network: {network}
    resources: {{open_files: 200}}
"""
MAIN = """
    import contextlib, os
    import grpc

    held = []

    async def leave_free(files: int):
        with contextlib.suppress(OSError):
            while True:
                held.append(os.dup(1))
        for _ in range(files):
            os.close(held.pop())

    async def echo(text: str):
        return text

    async def relay(agent: str, ctx):
        return await ctx.call(agent, "echo", {"text": "heard"})

    def register(server):
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("own.Service", {})])

    def mistaken(server):
        server.add_service("own.Service")
"""


def agent(folder, name, network="true", register="register"):
    manifest = MANIFEST.format(name=name, network=network, register=register)
    return write_agent(folder / name, manifest, MAIN)


def threads(worker):
    return psutil.Process(worker["pid"]).num_threads()


@pytest.mark.parametrize(
    ("name", "network"), [("open", "true"), ("closed", "false"), ("listed", "[example.com]")]
)
def test_each_way_in_and_out_works_as_the_first_use(sup, tmp_path, name, network):
    names = [f"{name}-{role}" for role in ("caller", "callee", "port")]
    workers = [sup.deploy(agent(tmp_path, each, network))["workers"][0] for each in names]
    assert [sup.result(each, "echo", {"text": "hi"}) for each in names] == ["hi"] * 3
    assert [threads(worker) for worker in workers] == [1, 1, 1]

    assert sup.result(names[0], "relay", {"agent": names[1]}) == "heard"
    with grpc.insecure_channel(f"127.0.0.1:{workers[2]['grpc_port']}") as channel:
        asked = health_pb2.HealthCheckRequest(service="own.Service")
        answer = health_pb2_grpc.HealthStub(channel).Check(asked)
    assert answer.status == health_pb2.HealthCheckResponse.SERVING
    assert min(map(threads, workers)) > 1


def test_a_worker_that_is_out_of_files_survives_its_first_connection(sup, tmp_path):
    (worker,) = sup.deploy(agent(tmp_path, "full"))["workers"]
    sup.result("full", "leave_free", {"files": 3})
    with grpc.insecure_channel(f"127.0.0.1:{worker['grpc_port']}") as channel:
        check = health_pb2_grpc.HealthStub(channel).Check
        answer = check.future(health_pb2.HealthCheckRequest(), wait_for_ready=True)
        wait_until(lambda: "resources.open_files" in sup.logs("full"))
        sup.result("full", "leave_free", {"files": 100})
        assert answer.result().status == health_pb2.HealthCheckResponse.SERVING
    assert sup.status("full")["workers"][0]["pid"] == worker["pid"]


def test_a_worker_that_is_out_of_files_survives_its_first_call_to_another(sup, tmp_path):
    sup.deploy(agent(tmp_path, "roomy"))
    sup.deploy(agent(tmp_path, "cramped"))
    sup.result("cramped", "leave_free", {"files": 3})
    assert "resources.open_files" in sup.call("cramped", "relay", {"agent": "roomy"}).text
    sup.result("cramped", "leave_free", {"files": 100})
    assert sup.result("cramped", "relay", {"agent": "roomy"}) == "heard"


def test_a_service_that_fails_to_register_fails_the_start(sup, tmp_path):
    refused = sup.try_deploy(agent(tmp_path, "mistaken", register="mistaken"))
    assert refused.status_code == 422 and "no attribute 'add_service'" in refused.text
