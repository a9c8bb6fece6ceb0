"""A worker starts gRPC's threads when it first needs them."""

import grpc
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.support.supervisor import write_agent

pytestmark = pytest.mark.heavy

MANIFEST = """
    name: {name}
    version: "1"
    exports: [{{name: echo, handler: "main:echo"}}, {{name: relay, handler: "main:relay"}}]
    calls: ["*"]
    grpc: main:{register}
    network: {network}
"""
MAIN = """
    import grpc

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


def test_a_service_that_fails_to_register_fails_the_start(sup, tmp_path):
    refused = sup.try_deploy(agent(tmp_path, "mistaken", register="mistaken"))
    assert refused.status_code == 422 and "no attribute 'add_service'" in refused.text
