"""Tokens, open mode and TLS."""

import json
import ssl

import grpc
import httpx
import pytest

from par_wire.protos.agent_pb2_grpc import AgentStub
from tests.support.certificates import write_certificate
from tests.support.supervisor import invocation

ADMIN = "chosen-admin-token"


@pytest.fixture(scope="module")
def closed(supervisor_for, probe):
    with supervisor_for("--require-auth", env={"PAR_ADMIN_TOKEN": ADMIN}) as sup:
        sup.deploy(probe("one"))
        sup.deploy(probe("two"))
        yield sup


@pytest.fixture(scope="module")
def opened(supervisor_for, probe):
    with supervisor_for("--allowed-host", "par.test") as sup:
        sup.deploy(probe("one"))
        yield sup


def send(sup, path, token=None, method="POST", **headers):
    bearer = {"authorization": f"Bearer {token}"} if token else {}
    return httpx.request(method, sup.url + path, headers=bearer | headers)


def over_grpc(sup, agent, token=None):
    with sup.grpc() as stub:
        try:
            stub.Invoke(
                invocation(agent, "who"),
                metadata=[("authorization", f"Bearer {token}")] if token else [],
            )
        except grpc.RpcError as failure:
            return failure.code().name
    return "OK"


def test_every_management_route_needs_the_admin_token_even_in_open_mode(opened):
    scoped = opened.create_token("not-admin")
    paths = opened.http.get("/openapi.json").json()["paths"]
    routes = [(m, p) for p in paths for m in paths[p] if p.startswith(("/v1/agents", "/v1/tokens"))]
    assert len(routes) >= 17
    for method, path in routes:
        path = path.replace("{name}", "one")
        assert send(opened, path, None, method).status_code == 401, path
        assert send(opened, path, "wrong", method).status_code == 401, path
        assert send(opened, path, scoped, method).status_code == 403, path


def test_calls_need_a_token_and_unknown_agents_look_the_same(closed):
    for path in ("/agents/one/exports/who", "/agents/one/headers", "/agents/none/exports/who"):
        reply = send(closed, path)
        assert (reply.status_code, reply.headers["www-authenticate"]) == (401, "Bearer")
    assert send(closed, "/agents", method="GET").status_code == 401
    assert send(closed, "/healthz", method="GET").status_code == 200
    assert send(closed, "/agents/one/exports/who", ADMIN).json() == [None, "admin"]
    assert (over_grpc(closed, "one"), over_grpc(closed, "one", ADMIN)) == ("UNAUTHENTICATED", "OK")


def test_a_scoped_token_reaches_its_agents_until_it_is_revoked(closed):
    token = closed.cli("token", "create", "ci", "--agent", "one").stdout.strip()
    [listed] = json.loads(closed.cli("token", "list", "--json").stdout)["tokens"]
    assert send(closed, "/agents/one/exports/who", token).json() == [None, f"token:{listed['id']}"]
    assert send(closed, "/agents/two/exports/who", token).status_code == 403
    assert (over_grpc(closed, "one", token), over_grpc(closed, "two", token)) == (
        "OK",
        "PERMISSION_DENIED",
    )
    assert [a["name"] for a in send(closed, "/agents", token, "GET").json()["agents"]] == ["one"]
    closed.restart()
    assert send(closed, "/agents/one/exports/who", token).status_code == 200
    stored = b"".join(path.read_bytes() for path in closed.data_dir.iterdir() if path.is_file())
    assert b"ci" in stored and token.encode() not in stored and ADMIN.encode() not in stored
    assert closed.cli("token", "revoke", "ci").returncode == 0
    assert send(closed, "/agents/one/exports/who", token).status_code == 401
    assert over_grpc(closed, "one", token) == "UNAUTHENTICATED"


def test_pars_token_never_reaches_the_agent_but_another_does(closed):
    doubled = [("authorization", f"Bearer {ADMIN}"), ("authorization", f"bearer  {ADMIN}")]
    assert (
        ADMIN
        not in httpx.get(f"{closed.url}/agents/one/headers", headers=doubled)
        .raise_for_status()
        .text
    )
    assert send(closed, "/agents/two/headers", "the-apps-own", "GET").status_code == 401
    closed.configure("two", {"anonymous": "true"})
    seen = dict(send(closed, "/agents/two/headers", "the-apps-own", "GET").json())
    assert seen["authorization"] == "Bearer the-apps-own"
    assert send(closed, "/agents/two/exports/who").json() == [None, "anonymous"]
    assert send(closed, "/agents/two/headers", "par_mistyped", "GET").status_code == 401
    closed.configure("two", {"anonymous": None})
    assert send(closed, "/agents/two/exports/who").status_code == 401


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"host": "localhost:8000"}, 200),
        ({"host": "[::1]:8000"}, 200),
        ({"host": "par.test"}, 200),
        ({"host": "localhost:1", "origin": "http://localhost:1"}, 200),
        ({"host": "rebound.example"}, 403),
        ({"host": "localhost.rebound.example"}, 403),
        ({"origin": "https://other.example"}, 403),
        ({"host": "localhost:1", "origin": "http://localhost:2"}, 403),
        ({"origin": "null"}, 403),
    ],
)
def test_open_mode_refuses_foreign_hosts_and_origins(opened, headers, status):
    assert send(opened, "/agents/one/exports/who", **headers).status_code == status
    assert send(opened, "/agents", method="GET", **headers).status_code == status


def test_tls_on_both_public_ports(supervisor_for, probe):
    sup = supervisor_for("--tls-cert", "cert.pem", "--tls-key", "key.pem")
    write_certificate(sup.folder)
    with sup:
        assert sup.cli("deploy", probe("one")).returncode == 0
        trust = ssl.create_default_context(cafile=sup.folder / "cert.pem")
        seen = dict(httpx.get(f"{sup.url}/agents/one/headers", verify=trust).json())
        assert seen["x-forwarded-proto"] == "https"
        credentials = grpc.ssl_channel_credentials((sup.folder / "cert.pem").read_bytes())
        with grpc.secure_channel(sup.grpc_target, credentials) as channel:
            assert "anonymous" in AgentStub(channel).Invoke(invocation("one", "who")).output_json
        assert over_grpc(sup, "one") == "UNAVAILABLE"
        with pytest.raises(httpx.TransportError):
            httpx.get(f"http://127.0.0.1:{sup.port}/healthz")
