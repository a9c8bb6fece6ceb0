"""Over TLS, under names that are not loopback: the session, and a private agent's own page."""

import pytest
from playwright.sync_api import expect

from tests.support.certificates import write_certificate
from tests.support.runs import bearer
from tests.support.supervisor import Supervisor, wait_until

pytestmark = pytest.mark.heavy
SEEN = "fetch('/seen', {method: 'POST'}).then((reply) => reply.json())"
OPEN_SOCKET = """url => new Promise((resolve) => {
    window.socket = new WebSocket(url);
    socket.onopen = () => resolve(true);
    socket.onerror = () => resolve(false);
})"""
ECHO = """new Promise((resolve) => {
    socket.onmessage = ({data}) => resolve(data);
    socket.onclose = () => resolve("closed");
    socket.readyState === WebSocket.OPEN ? socket.send("still here") : resolve("closed");
})"""
POST_FORM = """action => {
    const form = Object.assign(document.createElement("form"), {method: "POST", action});
    document.body.appendChild(form).submit();
}"""


@pytest.fixture(scope="module")
def sup(tmp_path_factory, agents):
    folder = tmp_path_factory.mktemp("private")
    certificate, key = write_certificate(folder)
    tls = ("--tls-cert", certificate, "--tls-key", key)
    sup = Supervisor(folder, *tls, "--require-auth", "--agent-domain", "agents.test")
    sup.flags += ["--public-url", f"https://par.test:{sup.port}"]
    with sup:
        sup.deploy(agents / "private")
        sup.deploy(agents / "hostile")
        yield sup


@pytest.fixture
def context(browser):
    with browser.new_context(ignore_https_errors=True) as context:
        context.set_default_timeout(60_000)
        yield context


def link(sup, agent=None, token=None):
    headers = bearer(token or sup.token)
    return sup.http.post("/v1/session/links", json={"agent": agent}, headers=headers)


def test_a_signed_in_person_opens_a_private_page_until_signing_out(sup, context):
    origin = f"https://private.agents.test:{sup.port}"
    dashboard = context.new_page()
    assert dashboard.goto(origin).status == 401
    dashboard.goto(link(sup).json()["url"])
    dashboard.get_by_role("link", name="private").click()
    expect(dashboard.get_by_role("heading", name="private")).to_be_visible()
    dashboard.reload()
    assert dashboard.url == f"https://par.test:{sup.port}/#/agents/private"
    with context.expect_page() as opened:
        dashboard.get_by_role("button", name="Open its page").click()
    page = opened.value
    expect(page).to_have_title("private")
    assert (page.url, page.evaluate("[document.cookie, opener]")) == (f"{origin}/", ["", None])

    with context.expect_page() as opened:
        dashboard.get_by_role("button", name="Its API").click()
    expect(opened.value.get_by_text("/seen").first).to_be_visible()
    assert opened.value.url == f"{origin}/docs"
    opened.value.close()

    page.evaluate("document.cookie = 'own=1'")
    assert page.evaluate(SEEN)["cookie"] == "own=1"
    replicas = set()
    wait_until(lambda: replicas.add(page.evaluate(SEEN)["pid"]) or len(replicas) == 2)
    socket = f"wss://private.agents.test:{sup.port}/socket"
    assert page.evaluate(OPEN_SOCKET, socket)

    # A sibling is the same site, so the browser does send the cookie with its requests.
    sibling = context.new_page()
    assert sibling.goto(f"https://hostile.agents.test:{sup.port}/page").status == 401
    sup.configure("hostile", {"anonymous": "true"})
    sibling.reload()
    assert not sibling.evaluate(OPEN_SOCKET, socket)
    with sibling.expect_navigation() as posted:
        sibling.evaluate(POST_FORM, f"{origin}/seen")
    assert "par-visit" in posted.value.request.all_headers()["cookie"]
    assert posted.value.status == 401
    sup.configure("hostile", {"anonymous": None})

    # After a reload of PAR, the old supervisor carries the socket and the new one ends sessions.
    dashboard.get_by_role("link", name="Supervisor").click()
    dashboard.get_by_role("button", name="Reload PAR").click()
    dashboard.get_by_role("dialog").get_by_role("button", name="Reload PAR").click()
    expect(dashboard.get_by_text("now serves.")).to_be_visible(timeout=160_000)
    assert page.evaluate(ECHO) == "still here"
    assert page.evaluate(SEEN)["cookie"] == "own=1"
    dashboard.get_by_role("button", name="Sign out").click()
    page.wait_for_function("socket.readyState === WebSocket.CLOSED")
    assert page.reload().status == 401


def test_the_cookie_is_good_for_its_agent_alone_and_ends_with_its_token(sup):
    def get(agent, path, **headers):
        host = f"{agent}.agents.test" if agent else "par.test"
        reply = sup.http.get(path, headers={"authorization": "", "host": host, **headers})
        sup.http.cookies.clear()
        return reply

    token = sup.create_token("visitor")
    assert link(sup, token=token).status_code == 403
    assert link(sup, "hostile", sup.create_token("narrow", ["private"])).status_code == 403
    printed = sup.cli("dashboard", "private", env={"PAR_TOKEN": token}).stdout.strip()
    path, code = printed.removeprefix(f"https://private.agents.test:{sup.port}").split("?")
    assert get("hostile", f"{path}?{code}").status_code == 401
    assert 'content="spent"' in get(None, f"/?sign-in={code}").text
    assert get("private", "/", **bearer(code)).status_code == 401
    cookie, *attributes = get("private", f"{path}?{code}").headers["set-cookie"].split("; ")
    assert cookie.startswith("__Host-") and {"Secure", "HttpOnly"} < set(attributes)
    assert get("private", f"{path}?{code}").status_code == 401

    assert get("private", "/", cookie=cookie).status_code == 200
    for agent, path in [("hostile", "/page"), (None, "/agents/private/"), (None, "/v1/runs")]:
        assert get(agent, path, cookie=cookie).status_code == 401
        assert get(agent, path, **bearer(cookie.partition("=")[2])).status_code == 401
    sup.http.delete("/v1/tokens/visitor").raise_for_status()
    assert get("private", "/", cookie=cookie).status_code == 401
