import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.runs import bearer

DESKTOP = {"width": 1280, "height": 800}
QUIET = "--disable-background-networking --disable-component-update --disable-sync --disable-quic"
# No name resolves but these. Those under .test stand for a server on another machine.
NAMES = (
    "--host-resolver-rules="
    "MAP *.test 127.0.0.1, MAP *.localhost 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
)


@pytest.fixture(scope="session")
def agents():
    return Path(__file__).with_name("agents")


# Not for the session: while Playwright's event loop runs, no async test can.
@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "These tests need chromium on PATH. On Debian: apt-get install chromium"
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=path,
            chromium_sandbox=os.geteuid() != 0,
            args=[*QUIET.split(), NAMES, "--disable-gpu"],
        )
        yield browser
        browser.close()


def new_context(browser, sup):
    context = browser.new_context(base_url=sup.url, viewport=DESKTOP)
    context.set_default_timeout(60_000)
    return context


@pytest.fixture
def context(browser, sup):
    with new_context(browser, sup) as context:
        yield context


@pytest.fixture
def sign_in(sup):
    def sign_in(page, token=None):
        page.get_by_label("Token", exact=True).fill(token or sup.token)
        page.keyboard.press("Enter")
        expect(page.get_by_role("button", name="Sign out")).to_be_visible()
        return page

    return sign_in


@pytest.fixture(scope="module")
def tabs(browser, sup):
    """A context whose first tab serves test after test, as loading one costs a second of CPU."""
    with new_context(browser, sup) as context:
        yield context


@pytest.fixture
def visit(sup, tabs, sign_in):
    """Opens a page of the dashboard, signed in. Script errors and CSP violations fail the test."""
    problems, spare = [], list(tabs.pages)
    listeners = {
        "weberror": lambda event: problems.append(event.error),
        "console": lambda line: "Security Policy" in line.text and problems.append(line),
    }

    def visit(place="", token=None):
        page = spare.pop() if spare else tabs.new_page()
        page.goto(f"/#/{place}")
        return sign_in(page, token)

    for event, listener in listeners.items():
        tabs.on(event, listener)
    yield visit
    for event, listener in listeners.items():
        tabs.remove_listener(event, listener)
    for number, page in enumerate(tabs.pages):
        if number == 0 and (key := page.evaluate("history.state?.key")):
            start_afresh(sup, page, key)
        elif page not in spare:
            page.close()
    assert not problems


def start_afresh(sup, page, key):
    """The end of its session makes the dashboard forget all that was typed or running."""
    sup.http.delete("/v1/session", headers=bearer(key))
    page.goto("/#/inbox")  # It makes a request at once, for any kind of token.
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    page.set_viewport_size(DESKTOP)
    page.emulate_media(color_scheme="light")
