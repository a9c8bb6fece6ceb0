"""A supervisor with `--pod`, which here is its own callee."""

import json

from apkg_tools.package.archive import file_digest
from apkg_tools.package.build import build_package
from tests.support.supervisor import PortBlock, Supervisor, write_agent

MANIFEST = """
name: solo
version: 1.0.0
exports:
  - {name: pid, handler: "main:pid"}
  - {name: ask, handler: "main:ask"}
  - {name: tell, handler: "main:tell"}
affinity: session
subscriptions: [{topic: own, export: pid}]
"""
CODE = """
import os
from par_worker import Context

def pid(session: str = ""):
    return os.getpid()

async def ask(ctx: Context, about: str):
    return [await ctx.call("solo", "pid", {"session": about}) for _ in range(4)]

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
