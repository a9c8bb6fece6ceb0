"""What an operator does and is told, in a browser. The supervisor is in open mode."""

import re
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from tests.support.dashboard import card, too_wide_for_a_phone
from tests.support.model_server import Say, ScriptedModel
from tests.support.runs import bearer
from tests.support.supervisor import Supervisor, package_bytes, wait_until, write_agent

pytestmark = pytest.mark.heavy
MARKUP = "<img src=x>"
MAIN = """
import os, time, traceback

def run(request):
    if "crash" in request:
        try:
            raise LookupError(request["crash"])
        except LookupError:
            traceback.print_exc()
            os._exit(1)
    return [VERSION, os.environ.get("KEY"), os.environ.get("STYLE")]

while os.path.exists("hold"):
    time.sleep(0.02)
"""


@pytest.fixture(scope="module")
def sup(tmp_path_factory, agents):
    with (
        ScriptedModel(default=Say("Hello", usage=(1234, 56))) as model,
        Supervisor(tmp_path_factory.mktemp("operating"), env=model.env) as sup,
    ):
        sup.deploy(agents / "sampler")
        yield sup


def version(sup, name, number="1.0.0", more="", main=MAIN, files=None):
    manifest = f"name: {name}\nversion: {number}\nentrypoint: main:run\n{more}"
    folder = sup.folder / f"{name}-{number}"
    return write_agent(folder, manifest, f"VERSION = '{number}'\n{main}", files)


def press(place, label):
    """By keyboard."""
    place.get_by_role("button", name=label, exact=True).press("Enter")


def confirm(page, label, question):
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text(question)
    press(dialog, label)


def test_an_agent_that_keeps_crashing_is_marked_while_it_runs(sup, visit):
    sup.deploy(version(sup, "flaky"))
    for crashes in (1, 2):
        sup.call("flaky", "invoke", {"crash": MARKUP})
        wait_until(lambda crashes=crashes: sup.status("flaky")["restarts"] == crashes)
        sup.wait_for_state("flaky", "running")
    page = visit("?state=unstable")
    cause = f"LookupError: {MARKUP}"
    expect(page.locator(".agents tbody tr")).to_contain_text([f"flaky{cause}unstable2 restarts"])
    page.get_by_role("link", name="flaky").click()
    expect(page.get_by_role("alert").locator("strong")).to_have_text(cause)
    expect(card(page, "Recent failures").locator("summary")).to_contain_text([cause, cause])
    assert page.locator("main img").count() == 0


def test_a_nested_import_error_comes_first_with_its_time_and_is_kept(sup, visit):
    sup.deploy(version(sup, "nested"))
    chain = {f"m{depth}.py": f"import m{depth + 1}" for depth in range(12)}
    broken = version(sup, "nested", "2.0.0", main=f"import m0\n{MAIN}", files=chain)
    assert sup.try_deploy(broken).status_code == 422
    page, cause = visit("agents/nested"), "ModuleNotFoundError: No module named 'm12'"
    alert = page.get_by_role("alert")
    dated = rf"^{cause}.*20\d\d, \d+:\d\d:\d\d.*Version 2.0.0 did not start"
    expect(alert).to_contain_text(re.compile(dated))
    expect(alert.locator("strong")).to_be_in_viewport()
    press(page, "Restart")
    expect(alert).to_have_count(0)
    page.reload()
    kept = card(page, "Recent failures")
    expect(kept.locator("summary")).to_have_text(re.compile(rf"{cause} .*20\d\d"))
    kept.locator("summary").press("Enter")
    expect(kept.get_by_text("m11.py")).to_be_visible()
    sup.http.delete("/v1/agents/nested").raise_for_status()
    sup.deploy(version(sup, "nested"))
    assert sup.http.get("/v1/agents/nested/failures").json() == {"failures": []}


def test_a_confirmation_holds_for_the_state_that_it_showed(sup, visit):
    for number in ("1.0.0", "2.0.0"):
        sup.deploy(version(sup, "moving", number))
    page = visit("agents/moving")
    press(page, "Roll back to 1.0.0")
    sup.deploy(version(sup, "moving", "3.0.0"))
    confirm(page, "Roll back to 1.0.0", "Replace moving 2.0.0 with 1.0.0?")
    expect(page.get_by_role("dialog")).to_contain_text("it is now at 3.0.0. Nothing was done")
    assert sup.result("moving", "invoke")[0] == "3.0.0"
    page.keyboard.press("Escape")

    sup.act("moving", "stop")
    page.reload()
    press(page, "Roll back to 2.0.0")
    (hold := sup.workspace("moving") / "hold").touch()
    confirm(page, "Roll back to 2.0.0", "It is stopped now, and this starts it.")
    expect(page.get_by_role("progressbar", name="Rolling back moving…")).to_be_visible()
    hold.unlink()
    expect(page.get_by_role("progressbar")).to_have_count(0)
    assert sup.result("moving", "invoke")[0] == "2.0.0"


def test_if_match_is_checked_in_the_operations_own_turn(sup):
    etag = sup.deploy(version(sup, "queued"))["etag"]
    (hold := sup.workspace("queued") / "hold").touch()
    stream = {"accept": "text/event-stream"}
    package = package_bytes(version(sup, "queued", "2.0.0"))
    with sup.http.stream("POST", "/v1/agents", content=package, headers=stream) as deploying:
        lines = deploying.iter_lines()
        next(line for line in lines if "Starting" in line)
        assert sup.status("queued")["etag"] == etag
        with ThreadPoolExecutor() as pool:
            stop = pool.submit(sup.http.post, "/v1/agents/queued/stop", headers={"if-match": etag})
            hold.unlink()
            assert stop.result().status_code == 412
    assert sup.status("queued")["state"] == "running"


def test_the_log_is_searched_whole_and_downloaded(sup, visit):
    sup.result("sampler", "say", {"text": "the needle"})
    sup.result("sampler", "say", {"text": "hay", "times": 1500})
    wait_until(lambda: "hay 1499" in sup.logs("sampler"))
    page = visit("agents/sampler")
    log = page.get_by_label("Log lines")
    expect(log).to_contain_text("hay 1499")
    page.get_by_label("Filter the log").fill("NEEDLE")
    expect(log.locator("div")).to_contain_text(["the needle"])
    page.reload()
    expect(log.locator("div")).to_have_text([re.compile("the needle")])
    with page.expect_download() as saved:
        press(card(page, "Logs"), "Download")
    assert saved.value.suggested_filename == "sampler.log"
    assert saved.value.path().read_text() == sup.logs("sampler")


def test_a_schedule_shows_its_zone_and_open_mode_is_told(sup, browser, sign_in):
    with browser.new_context(timezone_id="Asia/Tokyo", locale="en-GB") as context:
        page = context.new_page()
        page.goto(f"{sup.url}/#/agents/sampler")
        times = r"Europe/OsloNext29 Feb .* 03:00:00 CETYour time29 Feb .* 11:00:00 GMT\+9"
        expect(card(sign_in(page), "Schedules")).to_contain_text(re.compile(times))
        expect(card(page, "Permissions")).to_contain_text("Anonymousyes: in open mode")
        page.get_by_role("link", name="Tokens").click()
        expect(page.get_by_text("can call agents with no token")).to_be_visible()
    assert "--require-auth" in sup.cli("token", "create", "in-open-mode").stderr


def test_secrets_config_and_removal(sup, visit):
    sup.try_deploy(version(sup, "tuned", more="secrets: [KEY]"))
    page = visit("agents/tuned/settings")
    secrets = card(page, "Secrets")
    expect(page.get_by_text("par-supervisor secret set tuned KEY")).to_be_visible()
    expect(secrets.get_by_role("listitem")).to_contain_text("KEYmissing")
    press(secrets, "Set")
    page.keyboard.insert_text("line one\nline two")
    press(secrets, "Store secret")
    expect(page.locator(".heading .badge")).to_have_text("running")
    expect(page.get_by_label("Secret's value")).to_have_value("")

    memory = page.get_by_role("textbox", name="resources.memory")
    memory.fill("lots")
    memory.press("Enter")
    confirm(page, "Save", "→ lots")
    expect(page.get_by_role("dialog", name="Save failed")).to_contain_text("lots")
    page.keyboard.press("Escape")
    memory.fill("300MB")
    page.get_by_label("Another key").fill("environment.STYLE")
    page.get_by_label("Its value").fill(MARKUP)
    press(page, "Review changes")
    confirm(page, "Save", f"→ 300MBenvironment.STYLEnot set → {MARKUP}")
    expect(page.get_by_role("textbox", name="environment.STYLE")).to_have_value(MARKUP)
    assert sup.result("tuned", "invoke") == ["1.0.0", "line one\nline two", MARKUP]
    assert sup.status("tuned")["limits"]["memory"]["value"] == 300 * 2**20
    press(page, "Reset environment.STYLE")
    confirm(page, "Save", "the package's value")
    expect(page.get_by_role("textbox", name="environment.STYLE")).to_have_count(0)

    press(page, "Stop")
    confirm(page, "Stop", "Stop tuned 1.0.0?")
    expect(page.get_by_role("button", name="Start")).to_be_visible()
    page.reload()
    press(secrets, "Remove")
    confirm(page, "Remove", "Remove KEY from tuned?")
    expect(secrets).to_contain_text("missing")
    press(page, "Remove tuned")
    page.get_by_label("Delete its workspace too").press("Space")
    confirm(page, "Remove tuned", "can't be undone")
    expect(page.get_by_role("heading", name="Agents")).to_be_visible()
    assert not sup.workspace("tuned").exists()

    page.goto("/#/audit?agent=tuned")
    actions = ["remove", "secret.remove", "stop", "config", "config", "config failed", "secret.set"]
    expect(page.locator("[data-label=Action]")).to_contain_text(actions)
    assert set(page.locator("[data-label=Agent]").all_inner_texts()) == {"tuned"}


def test_a_canary_is_tried_dropped_and_promoted(sup, visit):
    sup.deploy(version(sup, "bird"))
    package = package_bytes(version(sup, "bird", "2.0.0"))
    page = visit("agents/bird")
    versions = card(page, "Versions")
    for action, question, current in [
        ("Drop canary", "Stop bird 2.0.0, and send all calls to 1.0.0?", "1.0.0"),
        ("Promote", "to 2.0.0, in place of 1.0.0?", "2.0.0"),
    ]:
        press(page, "Try a canary")
        page.get_by_label("Package").set_input_files(
            {"name": "bird.apkg", "mimeType": "", "buffer": package}
        )
        page.get_by_label("Percent of calls").fill("25")
        press(page, "Deploy canary")
        confirm(page, "Close", "2.0.0 takes 25% of its calls")
        expect(versions).to_contain_text("Share75%25%")
        assert sup.http.get("/v1/overview").json()["agents"][0]["canary"] == {"version": "2.0.0"}
        press(page, action)
        confirm(page, action, question)
        expect(versions).not_to_contain_text("Share")
        status = sup.status("bird")
        assert (status["version"], status["canary"]) == (current, None)


def test_a_token_is_made_used_and_revoked(sup, visit):
    page = visit()
    expect(page.get_by_role("link", name="sampler")).to_be_visible()
    page.get_by_role("link", name="Tokens").press("Enter")
    given = {"Label": "ci", "Expires after": "30d", "Rate": "often", "May manage": "sampler"}
    for label, text in (given | {"May approve for": "sampler, typo"}).items():
        page.get_by_label(label, exact=True).fill(text)
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("60/m")
    page.get_by_label("Rate").fill("600/m")
    page.keyboard.press("Enter")
    token = page.locator(".token").inner_text()
    expect(page.get_by_text("No agent typo is deployed yet.")).to_be_visible()
    row = page.get_by_role("row", name="manage sampler; approve for sampler, typo")
    expect(row).to_contain_text(re.compile(r"^ci.*600/m.*20\d\d.*20\d\d"))
    sup.result("sampler", "ask", token=token)
    wait_until(lambda: "token:" in sup.http.get("/v1/usage?by=principal").text)

    page.goto("/#/usage?by=principal")
    expect(page.locator("tbody tr")).to_contain_text(["ci11,234056"])
    page.go_back()
    assert token not in page.content()
    press(row, "Revoke")
    confirm(page, "Revoke", "Revoke ci?")
    expect(row).to_have_count(0)
    assert sup.http.get("/v1/session", headers=bearer(token)).status_code == 401


def test_a_backup_is_saved(visit):
    page = visit("supervisor")
    press(page, "Download a backup")
    with page.expect_download() as saved:
        confirm(page, "Download a backup", "holds every secret")
    with tarfile.open(saved.value.path()) as archive:
        assert any(name.endswith("par.db") for name in archive.getnames())


def test_the_operators_pages_fit_a_phone(sup, visit):
    sup.create_token("long" * 25)
    page = visit()
    for place, sign in [
        ("agents/sampler/settings", ".config input"),
        ("tokens", "[data-label=Rate]"),
        ("audit", "[data-label=Who]"),
        ("supervisor", ".halves"),
    ]:
        page.goto(f"/#/{place}")
        expect(page.locator(sign).first).to_be_visible()
        assert too_wide_for_a_phone(page) == []
