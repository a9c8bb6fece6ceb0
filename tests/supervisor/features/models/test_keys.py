"""What a worker is given, and when that ends."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import httpx
import pytest

from tests.support.gateway import GatewayUser, write_user
from tests.support.model_server import ScriptedModel
from tests.support.supervisor import wait_until

pytestmark = pytest.mark.heavy


def test_no_real_key_reaches_the_worker_however_it_was_given(sup, deploy, model, tmp_path):
    more = 'secrets: [OPENAI_API_KEY]\nenvironment: {COPY: "${OPENAI_API_KEY} ${MODEL_API_KEYS:-}"}'
    sup.deploy(write_user(tmp_path, "keyless", more))
    for key in ("OPENAI_API_KEY", "MODEL_API_KEYS"):
        stored = sup.cli("secret", "set", "keyless", key, input="real-key-as-a-secret")
        assert stored.returncode == 0, stored.stderr
    sup.configure("keyless", {"environment.ANTHROPIC_API_KEY": "real-key-as-an-override"})
    user = GatewayUser(sup, "keyless")
    assert "real-key" not in json.dumps(user.variables)
    assert user.variables["COPY"].strip() == user.variables["ANTHROPIC_API_KEY"] == user.key
    assert not sup.result("keyless", "holds", {"backwards": "real-key"[::-1]})
    model.script("ok")
    assert user.chat().status_code == 200
    assert model.requests[0].headers["authorization"] == "Bearer real-key-as-a-secret"
    sup.configure("keyless", {"model": "true"})
    assert sup.result("keyless", "holds", {"backwards": "real-key"[::-1]})


def test_a_package_chooses_its_model_but_not_where_the_gateway_goes(sup, deploy, model):
    with ScriptedModel(default="from the package's server") as other:
        own = {"MODEL_ENDPOINTS": other.url, "MODEL_NAME": "mine", "MODEL_ALLOWED": "none"}
        user = deploy(f"environment: {json.dumps(own)}")
        model.script(default="ok")
        assert user.chat().json()["model"] == "mine" and sup.result(user.name, "ask") == ["ok"]
        assert other.requests == []
        assert any("MODEL_ENDPOINTS is ignored" in it for it in sup.status(user.name)["warnings"])
        sup.configure(user.name, {"environment.MODEL_ENDPOINTS": other.url})
        assert sup.result(user.name, "ask") == ["from the package's server"]
        assert "authorization" not in other.requests[0].headers


def test_a_key_and_its_calls_keys_end_with_the_worker(sup, deploy, model):
    user = deploy("idle_timeout: 1h")
    of_call = {"authorization": f"Bearer {sup.result(user.name, 'key')}"}
    model.script(default="ok")
    assert user.chat(headers=of_call).status_code == 200
    sup.configure(user.name, {"idle_timeout": "0.2s"})
    wait_until(lambda: user.chat().status_code == 401)
    assert user.chat(headers=of_call).status_code == 401
    assert user.request("GET", "/models").status_code == 401
    sup.wait_for_state(user.name, "idle")
    assert sup.result(user.name, "post", {"own_key": True})["statuses"] == [200]


@pytest.mark.parametrize(
    ("change", "statuses"),
    [
        ({"model": "false"}, [403, 403]),
        ({"budget.tokens_per_day": "1"}, [200, 429]),
        ({"environment.MODEL_ALLOWED": "another"}, [200, 403]),
    ],
)
def test_a_change_binds_an_old_worker_at_once(sup, deploy, model, change, statuses):
    """Withdrawing `model` also ends the request that is in flight."""
    user, release = deploy(), threading.Event()
    model.script(lambda request: release.wait(60) and "late", default="too late")
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(sup.result, user.name, "post", {"times": 2, "own_key": True})
        wait_until(lambda: model.requests)
        sup.configure(user.name, change)
        if statuses[0] == 403:
            call.result()
        release.set()
        assert call.result()["statuses"] == statuses
    assert len(model.requests) == 1


def test_a_narrowed_list_binds_a_request_whose_body_was_still_to_come(sup, deploy, model):
    user, release = deploy(), threading.Event()
    model.script(lambda request: release.wait(60) and "late", default="too late")
    body = b'{"model": "scripted", "messages": []}'
    headers = {"x-api-key": user.key, "content-length": len(body), "expect": "100-continue"}
    address = httpx.URL(user.url).netloc.decode()
    with ThreadPoolExecutor(1) as pool, closing(HTTPConnection(address)) as slow:
        pool.submit(sup.result, user.name, "post")  # It keeps the old worker alive.
        wait_until(lambda: model.requests)
        slow.request("POST", "/v1/chat/completions", headers=headers)
        assert b" 100 " in slow.sock.recv(1000)
        sup.configure(user.name, {"environment.MODEL_ALLOWED": "another"})
        wait_until(lambda: user.request("GET", "/models/scripted").status_code == 403)
        slow.send(body)
        status = slow.getresponse().status
        release.set()
    assert status == 403


def test_removing_an_agent_ends_its_requests_and_its_key(sup, deploy, model):
    user, release = deploy(), threading.Event()
    model.script(default=lambda request: release.wait(60) and "late")
    with ThreadPoolExecutor(1) as pool:
        draining = pool.submit(sup.result, user.name, "post")
        wait_until(lambda: model.requests)
        assert sup.http.delete(f"/v1/agents/{user.name}").is_success
        release.set()
        assert draining.result()["statuses"] == [403]
    assert user.chat().status_code == 401
    assert len(model.requests) == 1


def test_an_agent_with_no_network_reaches_the_gateway_whatever_its_proxy(sup, deploy, model):
    user = deploy(f"network: false\nenvironment: {{http_proxy: '{model.url}'}}")
    model.script(default="ok")
    assert sup.result(user.name, "post")["statuses"] == [200]
    assert sup.result(user.name, "ask") == ["ok"]
    assert [request.path for request in model.requests] == ["/v1/chat/completions"] * 2
