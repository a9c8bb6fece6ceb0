"""Tokens' expiry and rates, and the rate for callers with no token."""

import contextlib
import json
import sqlite3
from datetime import UTC, datetime, timedelta
from ipaddress import ip_network
from types import SimpleNamespace

import grpc
import httpx
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from par_supervisor.auth.rate_limits import RateLimits, client_address
from par_supervisor.core.rates import Buckets, Rate
from par_supervisor.core.settings import Settings
from par_wire.errors import AgentError
from tests.supervisor.auth.delegation_agents import deploy, make_token
from tests.supervisor.reload import scene
from tests.support.runs import bearer
from tests.support.supervisor import Supervisor, invocation, wait_until

heavy = pytest.mark.heavy


def test_a_rate_is_read_as_people_write_it():
    typed = ("60/m", " 60 / Min ", "60 per minute", "60/60s")
    assert {Rate.parse(text)[:2] for text in typed} == {(60, 60)}
    for text in ("60", "0/m", "-1/m", "1/0s", "60/", "1.5/s", "60/week", "1/../m", "9" * 99 + "/m"):
        with pytest.raises(ValueError, match="Write it like 60/m"):
            Rate.parse(text)


def test_a_bucket_allows_its_burst_and_refills_evenly_in_bounded_memory():
    now, rate = [1e6], Rate.parse("7/m")
    buckets = Buckets(3, lambda: now[0])
    assert [buckets.take("a", rate) for _ in range(9)] == [0] * 7 + [9, 9]
    now[0] += 9
    assert [buckets.take("a", rate) for _ in range(2)] == [0, 9]
    for other in range(50):
        assert (buckets.take(other, rate), buckets.take("a", rate)) == (0, 9)
    assert len(buckets) == 3
    now[0] += 10**6
    assert [buckets.take("a", rate) for _ in range(8)].count(0) == 7


@pytest.mark.parametrize(
    ("peer", "forwarded", "client"),
    [
        ("192.0.2.1", "192.0.2.9", "192.0.2.1"),
        ("127.0.0.1", "192.0.2.9, 192.0.2.1", "192.0.2.1"),
        ("::ffff:10.0.0.1", "192.0.2.9, 192.0.2.1:443, 10.0.0.2", "192.0.2.1"),
        ("[::1]:5000", "[2001:db8::1]:443", "2001:db8::1"),
        ("10.0.0.1", "192.0.2.9, unknown", "10.0.0.1"),
        ("10.0.0.1", "", "10.0.0.1"),
    ],
)
def test_only_a_trusted_proxy_says_who_the_client_is(peer, forwarded, client):
    assert str(client_address(peer, forwarded, [ip_network("10.0.0.0/8")])) == client


def is_limited(peers, public=False, **settings):
    """Nothing is sent: the addresses are only keys."""
    limits = RateLimits(Settings(**settings), SimpleNamespace(scopes={}))
    try:
        for peer in peers:
            limits.charge_address(lambda peer=peer: (peer, ""), public=public)
    except AgentError as error:
        return error.code == "rate_limited"
    return False


def test_by_default_only_the_internet_and_public_paths_are_limited():
    local, private, internet = (["127.0.0.1"] * 9999, ["172.17.0.1"] * 9999, ["11.0.0.1"] * 9999)
    assert not is_limited(local, public=True) and not is_limited(internet)
    assert not is_limited(local, require_auth=True) and not is_limited(private, require_auth=True)
    assert is_limited(local, public=True, require_auth=True)
    assert is_limited(internet, require_auth=True)
    assert not is_limited(internet, require_auth=True, anonymous_rate="none")
    once = {"anonymous_rate": Rate.parse("1/d")}
    assert is_limited(local, **once)
    assert is_limited(["2001:db8::1", "2001:db8::2"], **once)
    assert not is_limited(["2001:db8::1", "2001:db8:0:1::1", "192.0.2.1", "192.0.2.2"], **once)


@pytest.fixture(scope="module")
def sup(tmp_path_factory):
    with Supervisor(tmp_path_factory.mktemp("limits"), "--anonymous-rate", "1/d") as sup:
        deploy(sup, "one").raise_for_status()
        yield sup
    assert "Traceback" not in sup.output(), sup.output()


HTTP_SURFACES = [
    ("POST", "/agents/one/exports/ping"),
    ("GET", "/agents/one/openapi.json"),
    ("POST", "/agents/one/a2a"),
    ("POST", "/agents/one/mcp"),
    ("POST", "/mcp"),
    ("POST", "/openai/v1/chat/completions"),
    ("GET", "/openai/v1/models"),
    ("GET", "/agents/one"),
]
TOKENS_ONLY = [("POST", "/v1/runs"), ("POST", "/v1/topics/news"), ("GET", "/metrics")]


def answers(sup, headers, surfaces):
    """The status and the Retry-After of a request on each surface."""
    with httpx.Client(base_url=sup.url, headers=headers, trust_env=False, timeout=60) as http:
        replies = [http.request(method, path, json={}) for method, path in surfaces]
        replies.append(http.post("/exports/ping", headers={"host": "one.localhost"}))
    found = [(reply.status_code, reply.headers.get("retry-after")) for reply in replies]
    with pytest.raises(InvalidStatus) as refused:
        connect(f"ws://127.0.0.1:{sup.port}/agents/one/socket", additional_headers=headers)
    reply = refused.value.response
    found.append((reply.status_code, reply.headers.get("retry-after")))
    methods = ("par.v1.Agent/Invoke", "lf.a2a.v1.A2AService/GetTask", "own.Service/Method")
    with grpc.insecure_channel(sup.grpc_target) as channel:
        for method in methods:
            routing = [("par-agent", "one")] if "a2a" not in method else []
            body = (
                b"\n\x03one" if "a2a" in method else invocation("one", "ping").SerializeToString()
            )
            with pytest.raises(grpc.RpcError) as failure:
                channel.unary_unary(f"/{method}")(body, 60, [*headers.items(), *routing])
            trailers = dict(failure.value.trailing_metadata())
            found.append((int(trailers["par-status"]), trailers.get("retry-after")))
    return found


def assert_all_must_wait_hours(found):
    assert [(status, 3600 < int(wait or 0) <= 86400) for status, wait in found] == [
        (429, True)
    ] * len(found)


@heavy
def test_a_token_has_one_rate_on_every_surface(sup):
    token = make_token(sup, rate="3/d")["token"]
    assert sup.result("one", "ping", token=token) == "pong"
    assert sup.http.get("/v1/runs", headers=bearer(token)).status_code == 200
    with sup.grpc() as stub:
        stub.Invoke(invocation("one", "ping"), 60, list(bearer(token).items()))
    assert_all_must_wait_hours(answers(sup, bearer(token), HTTP_SURFACES + TOKENS_ONLY))
    assert "rate of 3/d" in sup.call("one", "ping", token=token).json()["error"]["message"]
    assert sup.result("one", "ping", token=make_token(sup, rate="3/d")["token"]) == "pong"


@heavy
def test_callers_with_no_token_have_a_rate_for_each_address(sup):
    def call(headers):
        return httpx.post(f"{sup.url}/agents/one/exports/ping", headers=headers, timeout=60)

    first, second = ({"x-forwarded-for": f"192.0.2.9, 192.0.2.{n}"} for n in (1, 2))
    assert call(first).status_code == 200
    assert_all_must_wait_hours(answers(sup, first, HTTP_SURFACES))
    assert call(second).status_code == 200
    sup.configure("one", {"public": "/exports/ping"})
    assert call(first).status_code == 429
    assert call(first | bearer(sup.token)).status_code == 200
    assert httpx.get(f"{sup.url}/healthz", headers=first, timeout=60).status_code == 200


@heavy
def test_an_expired_token_is_refused_everywhere_also_after_a_restart(sup):
    brief, lasting = make_token(sup, expires="0.2s"), make_token(sup, expires="30d", rate="1/d")
    left = datetime.fromisoformat(lasting["expires"]) - datetime.now(UTC)
    assert timedelta(days=29) < left <= timedelta(days=30)
    wait_until(lambda: sup.call("one", "ping", token=brief["token"]).status_code == 401)
    assert set(answers(sup, bearer(brief["token"]), HTTP_SURFACES + TOKENS_ONLY)) == {(401, None)}
    sup.restart()
    assert "expired" in sup.call("one", "ping", token=brief["token"]).text
    assert [sup.call("one", "ping", token=lasting["token"]).status_code for _ in "12"] == [200, 429]
    listed = {it["id"]: it["expired"] for it in sup.http.get("/v1/tokens").json()["tokens"]}
    assert (listed[brief["id"]], listed[lasting["id"]]) == (True, False)
    sup.http.delete(f"/v1/tokens/{brief['id']}").raise_for_status()


@heavy
def test_a_token_that_expires_during_a_reload_loses_its_work(sup):
    scene.deploy(sup, "held", calls=["held"])
    token = make_token(sup, expires="1d")
    headers, paused = bearer(token["token"]), {"agent": "held", "export": "pause"}
    run = f"/v1/runs/{sup.http.post('/v1/runs', json=paused, headers=headers).json()['id']}"
    wait_until(lambda: sup.http.get(run).json()["state"] == "paused")
    nested = {"agent": "held", "export": "hold", "input": {"gate": "nested"}}
    sup.http.post("/v1/runs", json=paused | {"export": "relay", "input": nested}, headers=headers)
    scene.arrived(sup, "held", "nested")
    path = "/agents/held/exports/stream"
    with sup.http.stream("POST", path, json={"gate": "shut"}, headers=headers) as stream:
        # Only the new supervisor reads this, so the time passes between the two.
        with contextlib.closing(sqlite3.connect(sup.data_dir / "par.db", 60)) as db, db:
            db.execute("UPDATE tokens SET expires = 1 WHERE id = ?", (token["id"],))
        scene.reload(sup)
        assert b"This token has expired" in stream.read()
    wait_until(lambda: sup.http.get(run).json()["state"] == "cancelled")
    wait_until((sup.workspace("held") / "nested.cancelled").exists)


@heavy
def test_a_limit_that_is_mistyped_is_refused_rather_than_dropped(sup):
    wrong = [
        *({"expires": it} for it in ("soon", "", 0, -1, True, "2001-01-01", "9" * 19 + "d", 1e999)),
        *({"rate": it} for it in ("fast", "", 60)),
        *({"expire": "1d"}, {"expires_in": 60}, {"rate_limit": "1/m"}, {"manages": ["one"]}),
        {"admin": True, "manage": ["one"]},
    ]
    for fields in wrong:
        reply = sup.http.post("/v1/tokens", content=json.dumps({"label": "wrong", **fields}))
        assert reply.status_code == 422, fields
    assert make_token(sup, expires="2999-01-01T02:00+02:00")["expires"] == "2999-01-01T00:00:00Z"


@heavy
def test_token_create_says_that_open_mode_needs_no_token(sup):
    made = sup.cli("token", "create", "site", "--agent", "one", "--expires", "1d", "--rate", "9/m")
    assert "open mode" in made.stderr and "--require-auth" in made.stderr
    assert "one; 9/m; expires " in made.stderr
    assert sup.http.get("/v1/tokens").json()["open_mode"] is True
    assert sup.status("one")["needs_token"] is False
