"""`cors`, `public` and the API pages, over TLS, with tokens required and with replicas."""

import http.client
import itertools
import json
import random
import shutil
import ssl
import subprocess
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from tests.supervisor.features.dashboard.conftest import QUIET
from tests.support.supervisor import EXAMPLES, Supervisor, wait_until
from tests.support.talker import write_talker

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(400)]
PUBLIC = "/webhook,/ui/*,/open/*,/exports/lasting,/mcp"
PREFLIGHT = {"access-control-request-method": "POST"}
# Gives a reply's status and text, or "blocked".
FETCH = """async ([url, token, body]) => {
    const headers = {authorization: `Bearer ${token}`, "content-type": "application/json"};
    const sent = body ? {method: "POST", body: JSON.stringify(body)} : {};
    const reply = await fetch(url, {headers, ...sent}).catch(() => null);
    return reply ? [reply.status, await reply.text()] : "blocked";
}"""


@pytest.fixture(scope="module")
def sup(tmp_path_factory):
    folder = tmp_path_factory.mktemp("front-door")
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=a -keyout key.pem -out cert.pem"
    subprocess.run(make.split(), cwd=folder, check=True, capture_output=True)
    tls = "--tls-cert", "cert.pem", "--tls-key", "key.pem"
    with Supervisor(folder, "--require-auth", "--agent-domain", "agents.test", *tls) as sup:
        sup.site = f"https://pages.test:{sup.port}"
        sup.deploy(write_talker(folder))
        sup.deploy(EXAMPLES / "hello")
        sup.deploy(Path(__file__).with_name("node"))
        sup.configure("talker", {"public": PUBLIC, "cors": sup.site.upper() + "/", "replicas": "2"})
        sup.configure("express", {"public": PUBLIC})
        yield sup
        assert "Traceback" not in sup.output()


@pytest.fixture
def stranger(sup):
    with httpx.Client(base_url=sup.url, verify=False, trust_env=False, timeout=60) as client:
        yield client


@pytest.fixture(scope="module")
def context(sup):
    names = "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium") or shutil.which("chromium-browser"),
            args=[*QUIET.split(), names, "--disable-gpu"],
        )
        yield browser.new_context(ignore_https_errors=True)
        browser.close()


def trusting():
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def chat(model, text, **more):
    return {"model": model, "messages": [{"role": "user", "content": text}], **more}


def test_a_listed_page_calls_streams_and_reads_errors(sup, context):
    page, token = context.new_page(), sup.create_token("page")

    def fetch(path, body=None, token=token, host="par.test"):
        return page.evaluate(FETCH, [f"https://{host}:{sup.port}{path}", token, body])

    page.goto(f"{sup.site}/healthz")
    assert fetch("/agents/talker/exports/deaf", {"question": ""}) == [200, '"what?"']
    assert fetch("/exports/deaf", {"question": ""}, host="talker.agents.test") == [200, '"what?"']
    assert "event: done" in fetch("/agents/talker/exports/talk", {"message": "hi"})[1]
    assert fetch("/agents/talker/secret") == [200, '"SECRET"']  # It has CORS headers of its own.
    assert fetch("/agents/talker")[0] == 200
    assert fetch("/agents/talker/exports/talk", {"wrong": 1})[0] == 422
    assert fetch("/agents/talker/secret", token="par_revoked")[0] == 401

    completions = "/openai/v1/chat/completions"
    assert fetch(completions, chat("talker", "hi", stream=True))[1].endswith("[DONE]\n\n")
    assert fetch(completions, chat("talker", "hi"), token="none")[0] == 401
    assert fetch(completions, chat("absent", "hi"))[0] == 404
    assert fetch(completions, chat("express", "hi"))[0] == 403
    assert [it["id"] for it in json.loads(fetch("/openai/v1/models")[1])["data"]] == ["talker"]

    slow = sup.http.post("/v1/tokens", json={"label": "slow", "rate": "1/h"}).json()["token"]
    assert fetch(completions, chat("talker", "hi"), slow)[0] == 200
    status, text = fetch(completions, chat("talker", "hi"), slow)
    assert (status, json.loads(text)["error"]["type"]) == (429, "rate_limit_error")

    run = json.loads(fetch("/v1/runs", {"agent": "talker", "export": "deaf"})[1])["id"]
    assert "event: done" in fetch(f"/v1/runs/{run}/events")[1]
    assert run in fetch("/v1/runs?agent=talker")[1]
    greeting = {"agent": "hello", "export": "greet"}
    other = sup.http.post("/v1/runs", json=greeting).json()["id"]
    for path, body in (("/v1/runs", greeting), ("/v1/runs", None), (f"/v1/runs/{other}", None)):
        assert fetch(path, body, sup.token)[0] == 403
    for path in ("/agents/hello/openapi.json", "/v1/agents", "/v1/agents/talker"):
        assert fetch(path, token=sup.token) == "blocked"

    page.goto(f"https://other.test:{sup.port}/healthz")
    for path in ("/agents/talker/secret", "/openai/v1/models", "/v1/runs?agent=talker"):
        assert fetch(path) == "blocked"


def test_the_advice_of_a_refused_preflight_works(sup, stranger):
    asked = {"origin": "https://b.test", **PREFLIGHT}
    refusal = stranger.options("/agents/hello/exports/greet", headers=asked).json()["error"]
    assert refusal["code"] == "cross_site"
    command = refusal["message"].partition("par-supervisor ")[2].split()
    assert sup.cli(*command, "idle_timeout=1s").returncode == 0
    sup.wait_for_state("hello", "idle")
    assert stranger.options("/agents/hello/exports/greet", headers=asked).status_code == 204
    assert sup.status("hello")["state"] == "idle"
    assert sup.call("hello", "greet").headers["vary"] == "origin"


@pytest.mark.parametrize("name", ["talker", "express"])
def test_a_webhook_arrives_as_it_was_sent(stranger, name):
    body = b'{"a":  1.0,\r\n "\xff": "\\u00e9"}' + random.Random(1).randbytes(90_000)
    own = {"authorization": "Basic dTpw", "x-hub-signature-256": "sha256=a", "content-type": "a/b"}
    for content in (body, iter([body[:9], body[9:]])):
        headers = own | {"x-original-url": "/secret"}
        seen = stranger.post(f"/agents/{name}/webhook?a=%2f+b", content=content, headers=headers)
        assert (bytes.fromhex(seen.json()["body"]), seen.json()["query"]) == (body, "a=%2f+b")
        assert {k: it for k, it in seen.json()["headers"] if k in headers} == own


@pytest.mark.parametrize("name", ["talker", "express"])
def test_no_spelling_of_a_public_path_reaches_another(sup, name):
    starts = ["/open", "/open/x", "/webhook", "/ui", "/OPEN", "//open", "/%6fpen", ""]
    joints = ["/", "/", "/", "//", "%2f", "%252f", "\\", "%5c", ";", ";/", "%ef%bc%8f", "%c0%af"]
    steps = ["..", "..", ".", "%2e%2e", ".%2E", "%252e%252e", "..;", "..%20", ".%09.", "%00", "a"]
    ends = ["secret", "SECRET", "secret/", "%73ecret", "secret%3f", f"agents/{name}/secret"]
    chance, seen = random.Random(23), set()
    connection = http.client.HTTPSConnection("127.0.0.1", sup.port, context=trusting())

    def get(path, host=f"{name}.agents.test", **headers):
        connection.request("GET", path, headers={"host": host, **headers})
        reply = connection.getresponse()
        return reply.status, reply.read()

    plain = ["/".join(parts) for parts in itertools.product(starts[:3], steps, ["secret"])]
    for number in range(500):
        parts = [*chance.choices(steps, k=chance.randrange(3)), chance.choice(ends)]
        path = chance.choice(starts) + "".join(chance.choice(joints) + part for part in parts)
        path = plain.pop() if plain else "/" + path.removeprefix("/")
        status, body = get(path) if number % 2 else get(f"/agents/{name}{path}", "par.test")
        assert b"SECRET" not in body or status >= 400, path
        seen.add(status)
    assert {200, 401} <= seen
    assert get("/open/caf%C3%A9%20menu.pdf") == (200, b'"OPEN"')
    assert get(f"/agents/{name}/open/x", "par.test/secret?")[0] == 401
    # With a token, such a spelling does reach the other route.
    spelled = "/open/%2e%2e/secret" if name == "express" else "/webhook%2fsecret"
    assert get(spelled)[0] == 401
    assert get(spelled, authorization=f"Bearer {sup.token}") == (200, b'"SECRET"')
    connection.close()


def test_a_public_export_opens_no_other_export_or_protocol(stranger):
    assert stranger.post("/agents/talker/exports/lasting", json={"message": "hi"}).is_success
    for path in ("/agents/talker/exports/deaf", "/agents/talker/mcp", "/agents/talker/ui"):
        assert stranger.post(path, json={}).status_code == 401
    assert stranger.post("/openai/v1/chat/completions", json=chat("talker", "")).status_code == 401


def test_a_command_chats(sup):
    def complete(text):
        reply = sup.http.post("/openai/v1/chat/completions", json=chat("express", text))
        return reply.json()["choices"][0]["message"]["content"]

    assert (complete("plain"), complete("hi")) == ("1 message", "You said hi")


def test_public_outlasts_an_upgrade_and_narrowing_it_ends_its_work(sup, stranger, tmp_path):
    folder = write_talker(tmp_path, "narrowed")
    sup.deploy(folder)
    sup.configure("narrowed", {"public": "/open/*,/exports/talk"})
    url = f"wss://127.0.0.1:{sup.port}/agents/narrowed/open/socket"
    held = {"message": "hold"}
    with (
        stranger.stream("POST", "/agents/narrowed/exports/talk", json=held) as stream,
        connect(url, ssl=trusting(), proxy=None) as socket,
    ):
        wait_until((sup.workspace("narrowed") / "hold.began").exists)
        (folder / "new.txt").touch()
        sup.deploy(folder)
        sup.configure("narrowed", {"public": "/open/*"})
        assert '"unauthenticated"' in stream.read().decode()
        wait_until((sup.workspace("narrowed") / "hold.ended").exists)
        socket.send("still open")
        assert socket.recv(60) == "still open"
        sup.configure("narrowed", {"public": None})
        with pytest.raises(ConnectionClosed, match="1008"):
            socket.recv(60)


def test_the_api_pages_load_nothing_from_another_site(sup, context):
    pages = {
        f"https://par.test:{sup.port}/docs": "/v1/agents",
        f"https://par.test:{sup.port}/agents/express/docs": "/exports/talk",
        f"https://talker.agents.test:{sup.port}/docs": "/webhook",  # FastAPI's own page.
    }
    page, asked = context.new_page(), []
    page.set_extra_http_headers({"authorization": f"Bearer {sup.token}"})
    page.on("request", lambda request: asked.append(request.url))
    for url, route in pages.items():
        asked.clear()
        page.goto(url)
        expect(page.locator(f'[data-path="{route}"]').first).to_be_visible(timeout=60_000)
        site = url[: url.index("/", 8) + 1]
        assert [it for it in asked if not it.startswith((site, "data:"))] == []
    asked.clear()
    page.goto(f"{site}redoc")
    expect(page.get_by_role("heading", name="Webhook").first).to_be_visible(timeout=60_000)
    assert [it for it in asked if not it.startswith((site, "data:", "blob:"))] == []
