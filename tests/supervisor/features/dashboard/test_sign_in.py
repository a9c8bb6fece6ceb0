"""Signing in, and what an agent's own page can do with that: nothing."""

import itertools

import pytest
from playwright.sync_api import expect

from tests.support.runs import bearer
from tests.support.supervisor import EXAMPLES, Supervisor, wait_until

pytestmark = pytest.mark.heavy
HOSTILE = "/agents/hostile/page"
TITLE_OF_HELD = "() => { try { return held.document.title } catch { return null } }"


@pytest.fixture(scope="module")
def sup(tmp_path_factory, agents):
    with Supervisor(tmp_path_factory.mktemp("sign-in"), "--allowed-host", "par.test") as sup:
        sup.deploy(agents / "hostile")
        yield sup


@pytest.fixture
def hostile(context):
    page = context.new_page()
    page.goto(HOSTILE)
    return page


def open_from(page, url):
    with page.context.expect_page() as opened:
        page.evaluate("url => { window.held = open(url) }", url)
    opened.value.wait_for_load_state()
    return opened.value


def test_a_token_that_only_calls_does_not_sign_in(sup, context, sign_in):
    page = context.new_page()
    page.goto("/")
    for token, refusal in [
        ("nonsense", "unknown or revoked"),
        ("naïve €", "unknown or revoked"),
        (sup.create_token("caller"), "needs an admin token"),
    ]:
        page.get_by_label("Token", exact=True).fill(token)
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text(refusal)
    sign_in(page).get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token", exact=True)).to_have_value("")
    assert "hostile" not in page.content()
    assert sup.http.get("/v1/audit?limit=2").json()["events"][1]["action"] == "sign-in"


def test_revoking_the_token_signs_out(sup, visit):
    token = sup.http.post("/v1/tokens", json={"label": "brief", "admin": True}).json()["token"]
    page = visit(token=token)
    expect(page.get_by_role("link", name="hostile")).to_be_visible()
    sup.http.delete("/v1/tokens/brief").raise_for_status()
    expect(page.get_by_role("alert")).to_have_text("The session has ended. Sign in again.")


def test_the_sign_in_leaves_nothing_to_find(sup, visit):
    page = visit("agents/hostile")
    page.get_by_role("button", name="Call", exact=True).click()
    expect(page.locator(".answer")).to_have_text("called")
    page.goto(HOSTILE)  # In the same tab, which has its own sessionStorage and name.
    found = page.evaluate("""async () => ({
        kept: [document.cookie, name, ...Object.keys(localStorage), ...Object.keys(sessionStorage),
               ...await caches.keys(), ...await indexedDB.databases()].filter(Boolean),
        history: [history.state, ...navigation.entries().map((entry) => entry.getState())]
            .filter(Boolean),
        fresh: (await fetch("/v1/runs", {credentials: "include", cache: "no-store"})).status,
        cached: (await fetch("/v1/agents", {cache: "force-cache"})).status,
    })""")
    assert found == {"kept": [], "history": [], "fresh": 401, "cached": 401}
    assert not page.context.cookies()
    assert "par_" not in sup.http.get("/agents/hostile/seen").text
    popup = open_from(page, HOSTILE)  # It holds the tab, which then goes back to the session.
    page.go_back()
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    assert popup.evaluate("() => { try { return opener.history.state } catch {} }") is None


def test_a_reload_shows_the_same_page_with_its_filters(sup, visit):
    page = visit()
    page.get_by_label("Find an agent").fill("host")
    page.get_by_label("State", exact=True).select_option("running")
    page.get_by_label("Order").select_option("name")
    page.reload()
    expect(page.get_by_label("Find an agent")).to_have_value("host")
    expect(page.get_by_label("State", exact=True)).to_have_value("running")
    expect(page.get_by_label("Order")).to_have_value("name")
    page.get_by_role("link", name="hostile").click()
    for _ in range(2):  # The second click leads to where the tab already is.
        page.get_by_role("link", name="Settings").click()
        expect(page.get_by_role("heading", name="Config")).to_be_visible()
    page.reload()
    expect(page.get_by_role("heading", name="Config")).to_be_visible()
    assert "par_" not in page.url


def test_a_link_signs_in_once_and_sign_out_ends_every_tab(sup, context, hostile):
    link = sup.cli("dashboard").stdout.strip()
    # Pasted into a tab where an agent's page can see the next address, and try it at once.
    hostile.evaluate("void (onpageswap = (e) => (sessionStorage.next = e.activation.entry.url))")
    page = hostile
    page.goto(link)
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    assert (page.url, page.evaluate("sessionStorage.next")) == (f"{sup.url}/", link)
    late = context.new_page()
    late.goto(link)
    expect(late.get_by_role("alert")).to_contain_text("That link was used")

    with context.expect_page() as opened:
        page.get_by_role("link", name="hostile").click(modifiers=["Control"])
    second = opened.value
    expect(second.get_by_role("heading", name="hostile")).to_be_visible()
    key = {"authorization": f"Bearer {page.evaluate('history.state.key')}"}
    assert sup.http.get("/v1/agents", headers=key).status_code == 200
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token", exact=True)).to_be_visible()
    assert sup.http.get("/v1/agents", headers=key).status_code == 401
    second.reload()
    expect(second.get_by_label("Token", exact=True)).to_be_visible()
    events = sup.http.get("/v1/audit?limit=5").json()["events"]
    assert [event["action"] for event in events] == ["sign-out", *["sign-in", "sign-in.link"] * 2]


def test_a_tokens_expiry_ends_its_session(sup):
    def session_of(label):
        wanted = {"label": label, "admin": True, "expires": 1}
        token = sup.http.post("/v1/tokens", json=wanted).json()["token"]
        return sup.http.post("/v1/session", headers=bearer(token)).json().get("key")

    labels = (f"short-{number}" for number in itertools.count())
    key = wait_until(lambda: session_of(next(labels)))  # On a slow machine, one may expire first.
    wait_until(lambda: sup.http.get("/v1/session", headers=bearer(key)).status_code == 401)


def test_a_sessions_reads_leave_its_tokens_rate_for_calls(sup):
    wanted = {"label": "sparing", "manage": ["hostile"], "rate": "2/d"}
    token = bearer(sup.http.post("/v1/tokens", json=wanted).json()["token"])
    key = bearer(sup.http.post("/v1/session", headers=token).json()["key"])
    assert [sup.http.get("/v1/overview", headers=key).status_code for _ in range(3)] == [200] * 3
    assert [sup.http.get(HOSTILE, headers=key).status_code for _ in range(2)] == [200, 429]
    assert sup.http.get("/v1/overview", headers=token).status_code == 429


def test_an_approver_gets_the_inbox_and_a_manager_its_agents(sup, visit):
    def token(**rights):
        wanted = {"label": "-".join(rights), **rights}
        return sup.http.post("/v1/tokens", json=wanted).json()["token"]

    page = visit(token=token(approve=["hostile"]))
    expect(page.get_by_role("heading", name="Inbox")).to_be_visible()
    expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(["Inbox"])
    page.goto("/#/tokens")
    expect(page.get_by_text("This page is not for your token.")).to_be_visible()

    sup.deploy(EXAMPLES / "hello")
    page = visit(token=(manager := token(manage=["hello"])))
    expect(page.locator(".agents tbody a")).to_have_text(["hello"])
    expect(page.get_by_role("link", name="Tokens")).to_have_count(0)
    page.get_by_role("link", name="hello").click()
    page.get_by_role("button", name="Restart").click()
    wait_until(lambda: sup.http.get("/v1/audit").json()["events"][0]["action"] == "restart")
    expect(page.get_by_role("button", name="Stop")).to_have_count(0)
    expect(page.get_by_role("link", name="Settings")).to_have_count(0)
    expect(page.locator(".outage")).to_have_text("")
    assert sup.http.get("/v1/agents/hostile/failures", headers=bearer(manager)).status_code == 403
    assert "hostile" not in sup.http.get("/v1/overview?whole=hostile", headers=bearer(manager)).text


def test_a_page_has_no_hold_on_a_dashboard_that_it_opened(hostile, sign_in):
    dashboard = sign_in(open_from(hostile, "/"))
    assert hostile.evaluate(TITLE_OF_HELD) is None
    assert dashboard.evaluate("opener") is None


def test_nor_has_a_page_that_an_export_answered_with(hostile, sign_in):
    with hostile.expect_navigation() as navigation:
        hostile.evaluate("""() => {
            const form = Object.assign(document.createElement("form"), {method: "POST"});
            form.action = "exports/page";
            document.body.appendChild(form).submit();
        }""")
    assert navigation.value.headers["x-hostile"] == "yes"
    sign_in(open_from(hostile, "/"))
    assert hostile.evaluate(TITLE_OF_HELD) is None


def test_a_page_loses_its_hold_on_a_tab_that_moves_on_to_the_dashboard(hostile, sign_in):
    tab = open_from(hostile, HOSTILE)
    assert hostile.evaluate(TITLE_OF_HELD) == "hostile"
    tab.evaluate("location = '/'")
    sign_in(tab)
    assert hostile.evaluate(TITLE_OF_HELD) is None


def test_a_page_that_the_dashboard_links_to_has_no_opener(visit):
    page = visit("agents/hostile")
    with page.context.expect_page() as opened:
        page.get_by_role("link", name="Its API").click()
    assert opened.value.evaluate("opener") is None


def test_a_page_can_frame_only_its_like(hostile):
    framed = """url => new Promise((resolve) => {
        const frame = Object.assign(document.createElement("iframe"), {src: url});
        frame.onload = () => resolve(frame.contentDocument?.title ?? null);
        document.body.append(frame);
    })"""
    titles = [hostile.evaluate(framed, url) for url in ("/", "/docs", HOSTILE)]
    assert titles == [None, None, "hostile"]


def test_a_page_gets_no_service_worker(hostile):
    register = """scope => navigator.serviceWorker.register("worker.js", {scope})
        .then(() => "registered", (error) => error.message)"""
    for scope in ("/", "/agents/hostile/"):
        assert "403" in hostile.evaluate(register, scope)


def test_the_api_docs_reach_neither_the_dashboard_nor_are_they_reached(hostile, sign_in):
    docs = open_from(hostile, "/docs")
    assert docs.title() == "PAR API"
    assert hostile.evaluate(TITLE_OF_HELD) is None
    sign_in(open_from(docs, "/"))
    assert docs.evaluate(TITLE_OF_HELD) is None


def test_the_dashboard_would_run_no_markup_and_no_script_of_an_agents(context):
    page = context.new_page()
    page.goto("/")
    outcomes = page.evaluate("""async () => [
        await (async () => { document.body.innerHTML = "<b>" })().catch((error) => error.name),
        await import("/agents/hostile/inject.js").catch((error) => error.name),
    ]""")
    assert outcomes == ["TypeError", "TypeError"]
    assert page.evaluate("window.injected") is None


def test_over_plain_http_only_a_fresh_tab_signs_in_and_stays_so_through_reloads(
    sup, context, sign_in
):
    hostile = context.new_page()
    hostile.goto(f"http://par.test:{sup.port}{HOSTILE}")
    tab = open_from(hostile, HOSTILE)
    tab.evaluate("opener = null; location = '/'")
    expect(tab.get_by_text("not encrypted")).to_be_visible()
    expect(tab.get_by_label("Token", exact=True)).to_have_count(0)
    with context.expect_page() as opened:
        tab.get_by_role("link", name="Continue in a new tab").click()
    page = sign_in(opened.value)
    assert page.evaluate("[opener, isSecureContext]") == [None, False]
    assert hostile.evaluate(TITLE_OF_HELD) == "Sign in · PAR"

    page.get_by_role("link", name="Runs", exact=True).click()
    for _ in range(2):
        expect(page.get_by_role("heading", name="Runs")).to_be_visible()
        page.reload()
    expect(page.get_by_role("heading", name="Runs")).to_be_visible()
    (kept,) = page.evaluate("Object.values(history.state)")
    assert sup.http.get("/v1/session", headers=bearer(kept)).status_code == 401
    page.goto(hostile.url)
    assert page.evaluate("sessionStorage.length + localStorage.length") == 0
    page.go_back()  # The agent's page may hold the tab now, so the session does not come back.
    expect(page.get_by_role("link", name="Continue in a new tab")).to_be_visible()
