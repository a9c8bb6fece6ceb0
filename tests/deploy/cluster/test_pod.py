"""A supervisor with `--pod`, which here is its own callee."""

import json
import socket

import pytest
from aiohttp import test_utils, web

from apkg_tools.manifest import Manifest
from apkg_tools.package.archive import file_digest
from apkg_tools.package.build import build_package
from par_operator.agent.package import packaged_manifest
from par_operator.agent.plan import plan_for
from par_operator.resource import Problem, Resource
from tests.support.supervisor import PortBlock, Supervisor, package_bytes, wait_until, write_agent
from tests.worker.sandbox.network.world import refuse_pidfd_getfd

MANIFEST = """
name: solo
version: 1.0.0
exports:
  - {name: pid, handler: "main:pid"}
  - {name: ask, handler: "main:ask"}
  - {name: reach, handler: "main:reach"}
  - {name: tell, handler: "main:tell"}
affinity: session
subscriptions: [{topic: own, export: pid}]
"""
CODE = """
import os, socket
from par_worker import Context

def pid(session: str = ""):
    return os.getpid()

async def ask(ctx: Context, about: str):
    return [await ctx.call("solo", "pid", {"session": about}) for _ in range(4)]

def reach(port: int):
    with socket.socket() as client:
        return client.connect_ex(("localhost", port)) == 0

async def tell(ctx: Context):
    return await ctx.publish("own")
"""


def test_calls_from_other_pods_keep_their_affinity_and_own_topics_work(tmp_path):
    package = build_package(write_agent(tmp_path / "solo", MANIFEST, CODE), tmp_path)
    ports = PortBlock()
    callee = {"host": "127.0.0.1", "port": ports.first, "key": "k"}
    peers = {"format": 1, "callers": {"solo": "k"}, "callees": {"solo": callee}}
    (tmp_path / "peers.json").write_text(json.dumps(peers))
    pod = {
        "format": 1,
        "agent": "solo",
        "digest": file_digest(package),
        "peers_file": str(tmp_path / "peers.json"),
        "peer_port": ports.first,
        "overrides": {"replicas": "2", "calls": "solo"},
    }
    with Supervisor(tmp_path / "par", "--packages", package, "--pod", json.dumps(pod)) as par:
        direct = {session: par.result("solo", "pid", {"session": session}) for session in "ad"}
        assert len(set(direct.values())) == 2
        for session, pid in direct.items():
            assert par.result("solo", "ask", {"about": session}) == [pid] * 4
        assert len(par.result("solo", "tell")) == 1
    ports.close()


@pytest.mark.heavy
def test_a_list_in_spec_config_binds_the_agent_and_leaves_its_calls_alone(tmp_path):
    package = build_package(write_agent(tmp_path / "solo", MANIFEST, CODE), tmp_path)
    ports, peers = PortBlock(), tmp_path / "peers.json"
    callee = {"host": "127.0.0.1", "port": ports.first, "key": "k"}
    keys = {"format": 1, "callers": {"solo": "k"}, "callees": {"solo": callee}}
    peers.write_text(json.dumps(keys))

    def pod_with(network):
        spec = {"calls": ["solo"], "config": {"network": network}}
        agent = Resource({"kind": "Agent", "metadata": {"name": "solo", "uid": "1"}, "spec": spec})
        overrides = plan_for(agent, Manifest(name="solo", version="1.0.0")).overrides
        pod = {"format": 1, "agent": "solo", "digest": file_digest(package), "overrides": overrides}
        pod |= {"peers_file": str(peers), "peer_port": ports.first}
        flags = ("--packages", package, "--pod", json.dumps(pod))
        return Supervisor(tmp_path / "par", *flags, popen={"preexec_fn": refuse_pidfd_getfd})

    with socket.create_server(("127.0.0.1", 0)) as service:
        port = service.getsockname()[1]
        with pod_with("api.test") as par:
            assert par.result("solo", "reach", {"port": port}) is False
            assert len(par.result("solo", "ask", {"about": "a"})) == 4
            wait_until(lambda: "spec.config the key network: '" in par.logs("solo"))
            advised = par.logs("solo").partition("the key network: '")[2].partition("'")[0]
        with pod_with(advised) as par:  # The next pod has the same data folder.
            assert par.result("solo", "reach", {"port": port}) is True
    ports.close()


@pytest.mark.heavy
async def test_the_operator_refuses_a_new_misspelt_package_and_a_pod_starts_a_known_one(tmp_path):
    package = tmp_path / "solo.apkg"
    package.write_bytes(
        package_bytes(write_agent(tmp_path / "solo", f"{MANIFEST}netwrok: no", CODE))
    )
    sha256 = file_digest(package).removeprefix("sha256:")
    app = web.Application()
    app.router.add_static("/", tmp_path)
    async with test_utils.TestServer(app) as server:
        spec = {"package": {"url": str(server.make_url("/solo.apkg")), "sha256": sha256}}
        agent = Resource({"kind": "Agent", "metadata": {"name": "solo", "uid": "1"}, "spec": spec})
        with pytest.raises(Problem, match="Did you mean `network`"):
            await packaged_manifest(agent)
    # As an earlier release's operator left it.
    agent.status["package"] = {"sha256": sha256, "manifest": '{"name": "solo", "version": "1"}'}
    assert (await packaged_manifest(agent)).name == "solo"

    ports, peers = PortBlock(), tmp_path / "peers.json"
    peers.write_text(json.dumps({"format": 1, "callers": {}, "callees": {}}))
    pod = {"format": 1, "agent": "solo", "digest": file_digest(package)}
    pod |= {"peers_file": str(peers), "peer_port": ports.first}
    with Supervisor(tmp_path / "par", "--packages", package, "--pod", json.dumps(pod)) as par:
        assert par.result("solo", "pid") > 0
    ports.close()
