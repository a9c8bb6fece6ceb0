"""Programs that need nothing but Python: a `command`, and a self-serving `entrypoint`."""

import json
from pathlib import Path

import grpc
import pytest

from tests.support.supervisor import Supervisor, invocation, write_agent

SERVER = Path(__file__).with_name("python_server.py").read_text()
ROUTES = "echo about events onward unframed"
EXPORTS = [
    *({"name": name, "handler": "http", "path": f"/{name}"} for name in ROUTES.split()),
    {"name": "secret", "handler": "http", "path": "/secret", "internal": True},
]
SERVICE = {"name": "text", "handler": "grpc", "service": "own.Text"}


def python_agent(folder, name, **keys):
    start = {} if "entrypoint" in keys else {"command": "python main.py"}
    manifest = {"name": name, "version": "1", "exports": EXPORTS, **start, **keys}
    return write_agent(folder / name, json.dumps(manifest), SERVER)


@pytest.fixture(scope="module")
def sup(tmp_path_factory):
    folder = tmp_path_factory.mktemp("python")
    with Supervisor(folder, "--max-in-flight", "8") as supervisor:
        supervisor.deploy(python_agent(folder, "plain", calls=["plain"]))
        supervisor.deploy(python_agent(folder, "old", entrypoint="main:main", network=False))
        yield supervisor


def test_a_command_gives_results_and_streams(sup):
    assert sup.result("plain", "echo", [1]) == [1]
    assert sup.http.post("/agents/plain/echo", json=[2]).json() == [2]
    assert sup.stream("plain", "events") == [1]
    with sup.grpc() as stub:
        assert stub.Invoke(invocation("plain", "events")).output_json == "[1]"


@pytest.mark.parametrize("name", ["plain", "old"])
def test_a_client_sets_no_header_that_a_server_takes_for_the_proxys(sup, name):
    """gunicorn routes by SCRIPT_NAME and PATH_INFO, and PHP reads `.` and `_` as `-`."""
    forged = ["SCRIPT_NAME", "PATH_INFO", "par.caller", "x_forwarded_for", "x-request_id"]
    headers = dict.fromkeys([*forged, "session_id", "partner"], "1")
    seen = sup.http.post(f"/agents/{name}/about", headers=headers).json()["headers"]
    assert {each for each in headers if each.lower() in seen} == {"session_id", "partner"}
    assert {"x-forwarded-for", "x-forwarded-prefix", "x-request-id"} <= set(seen)


def test_an_internal_path_is_closed_under_the_agents_prefix_too(sup):
    """An app that is given its prefix as `root_path` serves each route with and without it."""
    assert sup.http.post("/agents/plain/agents/plain/secret").status_code == 403


def test_a_cycle_ends_though_the_program_passes_on_no_header(sup):
    reply = sup.result("plain", "onward", {"to": "onward"})
    assert reply["error"]["code"] == "overloaded"


def test_an_entrypoint_is_asked_to_close_each_connection(sup):
    assert sup.result("old", "unframed") == [1]
    assert sup.http.get("/agents/old/unframed").json() == [1]


def test_an_entrypoints_export_gives_one_result_whatever_its_type(sup):
    assert sup.result("old", "events") == "data: 1\n\n"


def test_an_upgrade_that_cannot_start_leaves_the_old_version(sup, tmp_path):
    reply = sup.try_deploy(python_agent(tmp_path, "plain", command="echo No key >&2; exit 3"))
    assert "No key" in reply.text and "`sh` ended with exit status 3" in reply.text
    assert sup.result("plain", "echo", [1]) == [1]


@pytest.mark.heavy
def test_a_deploy_says_that_a_grpc_service_is_missing(tmp_path):
    with Supervisor(tmp_path, "--start-timeout", "3s") as sup:
        reply = sup.try_deploy(python_agent(tmp_path, "mute", exports=[SERVICE]))
    assert "must serve gRPC" in reply.text and "$PAR_GRPC_PORT" in reply.text


@pytest.mark.heavy
def test_a_commands_own_grpc_service_survives_a_backup_and_strict_isolation(sup, tmp_path):
    exports = [*EXPORTS, SERVICE]
    sup.deploy(python_agent(tmp_path, "both", command="python main.py --grpc", exports=exports))
    saved = sup.cli("backup", tmp_path / "saved.tgz")
    assert saved.returncode == 0, saved.stderr

    other = Supervisor(tmp_path / "other", "--isolation", "strict")
    restored = other.cli("restore", tmp_path / "saved.tgz")
    assert restored.returncode == 0, restored.stderr
    with other, grpc.insecure_channel(other.grpc_target) as channel:
        other.wait_for_state("both", "running", timeout=120)
        assert other.result("both", "echo", [1]) == [1]
        reverse = channel.unary_unary("/own.Text/Reverse")
        assert reverse(b"abc", metadata=[("par-agent", "both")], timeout=60) == b"cba"
