import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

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
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=path,
            chromium_sandbox=os.geteuid() != 0,
            args=[*QUIET.split(), NAMES, "--disable-gpu"],
        )
        yield browser
        browser.close()


@pytest.fixture
def context(browser, sup):
    with browser.new_context(base_url=sup.url, viewport={"width": 1280, "height": 800}) as context:
        context.set_default_timeout(20_000)
        yield context


@pytest.fixture
def sign_in(sup):
    def sign_in(page, token=None):
        page.get_by_label("Token", exact=True).fill(token or sup.token)
        page.keyboard.press("Enter")
        expect(page.get_by_role("button", name="Sign out")).to_be_visible()
        return page

    return sign_in


@pytest.fixture
def visit(context, sign_in):
    """Opens a page of the dashboard, signed in. Script errors and CSP violations fail the test."""
    problems = []

    def visit(place="", token=None):
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and problems.append(line))
        page.goto(f"/#/{place}")
        return sign_in(page, token)

    yield visit
    assert not problems
