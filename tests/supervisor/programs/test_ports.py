"""A program's port and confinement, as root and as an ordinary user."""

import os
import shutil
import socket
import sys
import tempfile
from pathlib import Path

import httpx
import pytest

from tests.supervisor.programs.node import node_agent
from tests.supervisor.programs.test_mcp_server import package as mcp_package
from tests.support import as_nobody
from tests.support.supervisor import BIN, Supervisor

pytestmark = pytest.mark.heavy

FIXED = {"command": "node server.js 8080", "port": 8080}


@pytest.fixture(scope="module", params=["this user", "nobody"])
def sup(request):
    folder, command = Path(tempfile.mkdtemp(prefix="par-test-")), None
    if request.param == "nobody" and os.geteuid() == 0:
        os.chown(folder, as_nobody.NOBODY, as_nobody.NOBODY)
        command = [sys.executable, as_nobody.__file__, str(BIN / "par-supervisor")]
    with Supervisor(folder, "--require-auth", command=command) as supervisor:
        supervisor.deploy(node_agent(folder, "one", **FIXED))
        supervisor.deploy(node_agent(folder, "two", **FIXED, network=False, calls=["one"]))
        supervisor.deploy(node_agent(folder, "free"))
        yield supervisor
    shutil.rmtree(folder)


def test_agents_share_a_fixed_port(sup):
    for name in ("one", "two"):
        assert sup.result(name, "about")["env"]["AGENT_NAME"] == name
        assert sup.status(name)["warnings"] == []
    old = sup.result("one", "about")["pid"]
    sup.act("one", "restart")
    assert sup.result("one", "about")["pid"] != old


@pytest.mark.parametrize(("name", "neighbour"), [("one", "free"), ("free", "one")])
def test_the_port_is_no_way_round_the_tokens(sup, name, neighbour):
    assert httpx.get(f"{sup.url}/agents/{name}/about", trust_env=False).status_code == 401
    about = sup.result(name, "about")
    assert sup.result(name, "connect", {"port": int(about["env"]["PORT"])}) == "ok"
    assert sup.result(neighbour, "connect", {"port": about["port"]}) != "ok"
    with pytest.raises(OSError):
        socket.create_connection(("127.0.0.1", about["port"]), 0.3).close()


def test_with_no_network_it_reaches_only_the_agents_in_calls(sup):
    assert sup.result("two", "call", {"agent": "one", "name": "secret"})["text"] == '"for agents"'
    assert sup.result("two", "call", {"agent": "free", "name": "echo"})["status"] == 403
    assert sup.result("two", "connect", {"port": sup.port}) != "ok"
    assert sup.result("one", "connect", {"port": sup.port}) == "ok"


def test_the_program_is_confined(sup):
    assert sup.result("one", "read", {"path": f"{sup.data_dir}/admin-token"}) == "EACCES"
    assert sup.result("one", "write", {"path": "server.js"}) == "EACCES"
    assert sup.result("one", "write", {"path": f"{sup.workspace('two')}/a"}) == "EACCES"
    assert sup.result("one", "write", {"path": f"{sup.workspace('one')}/a"}) == "ok"


def test_an_mcp_server_runs_there_too(sup, tmp_path):
    sup.deploy(mcp_package(tmp_path, "box", extra="network: false"))
    assert sup.result("box", "add", {"a": 1, "b": 2}) == 3


def test_where_no_port_can_be_private_the_deploy_says_so(tmp_path):
    with Supervisor(tmp_path, env={"PAR_DISABLE_KERNEL_FEATURES": "broker"}) as sup:
        warnings = sup.deploy(node_agent(tmp_path, "open"))["warnings"]
        assert any("can call it with no token" in warning for warning in warnings)
        assert sup.result("open", "echo", [1]) == [1]
        for keys, fix in ((FIXED, "remove `port`"), ({"network": False}, "network=true")):
            refusal = sup.try_deploy(node_agent(tmp_path, "open", **keys)).json()["error"]
            assert "can't give the program a private port" in refusal["message"]
            assert fix in refusal["message"]
