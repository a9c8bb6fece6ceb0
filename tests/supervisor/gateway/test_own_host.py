"""An agent at `/` of its own host name."""

import shutil
import socket

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from par_worker._server.shadowed import shadowed_paths
from tests.supervisor.features.dashboard.conftest import QUIET
from tests.support.supervisor import Supervisor, write_agent

MANIFEST = """
    name: shop
    version: 1.0.0
    app: main:app
    ui: static
    exports: [{name: ping, handler: main:ping}]
"""
MAIN = """
    from fastapi import FastAPI, Request, WebSocket
    from fastapi.responses import RedirectResponse

    app = FastAPI()

    def ping():
        return "pong"

    @app.post("/mcp")
    @app.get("/api/status")
    def status(request: Request):
        return {"url": str(request.url), "token": request.headers.get("authorization")}

    @app.get("/go")
    def go():
        return RedirectResponse("/api/status")

    @app.websocket("/socket")
    async def echo(socket: WebSocket):
        await socket.accept()
        await socket.send_text(await socket.receive_text())
"""
PAGE = """<!doctype html><script type="module">
    const { url } = await (await fetch("/api/status")).json();
    await navigator.serviceWorker.register("worker.js");
    const socket = new WebSocket(`ws://${location.host}/socket`);
    socket.onopen = () => socket.send(url);
    socket.onmessage = (event) => (document.body.textContent = event.data);
</script>"""


def shop(folder):
    files = {"static/index.html": PAGE, "static/worker.js": ""}
    return write_agent(folder / "shop", MANIFEST, MAIN, files)


@pytest.fixture(scope="module")
def sup(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hosts")
    flags = ["--agent-domain", "Agents.test", "--allowed-host", "par.agents.test"]
    with Supervisor(folder, *flags) as sup:
        sup.deploy(shop(folder))
        yield sup


def ask(sup, host, path, method="GET", **headers):
    return httpx.request(method, sup.url + path, headers={"host": host, **headers}, trust_env=False)


def echo(sup, **headers):
    with (
        socket.create_connection(("127.0.0.1", sup.port)) as sock,
        connect("ws://shop.localhost/socket", sock=sock, additional_headers=headers) as peer,
    ):
        peer.send("hello")
        return peer.recv()


@pytest.mark.parametrize("host", ["shop.localhost:80", "shop.agents.test", "SHOP.localhost."])
def test_the_agent_is_served_at_the_root(sup, host):
    assert ask(sup, host, "/api/status").json()["url"] == f"http://{host}/api/status"
    assert ask(sup, host, "/go").headers["location"] == "/api/status"
    assert ask(sup, host, "/ui/").text == PAGE
    assert ask(sup, host, "/exports/ping", "POST").json() == "pong"


def test_the_root_of_an_agent_with_only_a_ui_leads_there(sup, tmp_path):
    manifest = "{name: site, version: 1.0.0, ui: static}"
    sup.deploy(write_agent(tmp_path, manifest, files={"static/index.html": PAGE}))
    reply = ask(sup, "site.localhost", "/")
    assert (reply.status_code, reply.next_request.url.path) == (307, "/ui/")


def test_none_of_pars_routes_is_on_an_agents_origin(sup):
    admin = {"authorization": f"Bearer {sup.token}"}
    for path in ("/v1/agents", "/agents", "/agents/shop/ui/", "/healthz", "/metrics", "/"):
        assert ask(sup, "par.agents.test", path, **admin).status_code == 200, path
        for host in ("shop.localhost", "absent.localhost"):
            assert ask(sup, host, path, **admin).status_code == 404, path
    assert ask(sup, "shop.localhost", "/.well-known/agent-card.json").status_code == 404


def test_an_own_route_at_mcp_is_reachable_there_and_named_in_a_warning(sup):
    assert ask(sup, "shop.localhost", "/mcp", "POST").json()["url"] == "http://shop.localhost/mcp"
    sup.configure("shop", {"idle_timeout": "1h"})
    sup.restart()
    [warning] = [text for text in sup.status("shop")["warnings"] if "/mcp" in text]
    assert "shop.localhost" in warning


def test_shadowed_routes_are_found_however_they_were_added():
    from fastapi import APIRouter, FastAPI
    from starlette.middleware.gzip import GZipMiddleware

    app, inner, router = FastAPI(), FastAPI(), APIRouter(prefix="/a2a")
    app.get("/{anything:path}")(lambda: None)
    assert shadowed_paths(app) == shadowed_paths(None) == []
    router.get("")(lambda: None)
    app.include_router(router)
    inner.mount("/mcp", FastAPI())
    app.mount("/", inner)
    assert shadowed_paths(GZipMiddleware(app)) == ["/mcp", "/a2a"]


def test_in_open_mode_only_its_own_pages_may_call_it(sup):
    assert echo(sup, origin="http://shop.localhost") == "hello"
    for host, origin in (("shop.localhost", "b.localhost"), ("localhost", "shop.localhost")):
        reply = ask(sup, host, "/agents", origin=f"http://{origin}")
        assert reply.json()["error"]["code"] == "cross_site"
    for host in ("shop.other.test", "a.shop.localhost"):
        assert ask(sup, host, "/api/status").json()["error"]["code"] == "foreign_host"


def test_the_access_policy_is_the_same(tmp_path):
    with Supervisor(tmp_path, "--require-auth") as sup:
        sup.deploy(shop(tmp_path))
        own, other = (f"Bearer {sup.create_token(name, [name])}" for name in ("shop", "other"))
        for host in ("shop.localhost", "absent.localhost"):
            assert ask(sup, host, "/api/status").status_code == 401
        assert ask(sup, "shop.localhost", "/api/status", authorization=other).status_code == 403
        assert ask(sup, "shop.localhost", "/api/status", authorization=own).json()["token"] is None
        assert echo(sup, authorization=own) == "hello"
        with pytest.raises(InvalidStatus, match="401"):
            echo(sup)


@pytest.mark.heavy
def test_a_packaged_page_works_in_a_browser(sup):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium") or shutil.which("chromium-browser"),
            args=[
                *QUIET.split(),
                "--host-resolver-rules=MAP shop.localhost 127.0.0.1, MAP * ~NOTFOUND",
            ],
        )
        page, site = browser.new_page(), f"http://shop.localhost:{sup.port}"
        page.goto(f"{site}/ui/")
        expect(page.locator("body")).to_have_text(f"{site}/api/status", timeout=60_000)
        browser.close()
