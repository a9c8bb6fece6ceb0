"""An agent's page, runs and deploying, against real agents."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.support.dashboard import card, fill_form, set_hidden, too_wide_for_a_phone
from tests.support.model_server import Say, ScriptedModel
from tests.support.supervisor import Supervisor, package_bytes, wait_until, write_agent

pytestmark = pytest.mark.heavy
MARKUP = '<img src=x onerror="window.injected = 1">'


@pytest.fixture(scope="module")
def sup(tmp_path_factory, agents):
    with (
        ScriptedModel(default=Say("Hello", usage=(1234, 56))) as model,
        Supervisor(tmp_path_factory.mktemp("pages"), "--require-auth", env=model.env) as sup,
    ):
        sup.deploy(agents / "sampler")
        sup.deploy(agents / "chores")
        yield sup


def press(page, label):
    page.get_by_role("button", name=label, exact=True).last.click()


def answer_of(page):
    with page.expect_response("**/exports/*"):
        press(page, "Call")
    page.locator(".answer .json summary").click()
    return json.loads(page.locator(".answer .json pre").text_content())


def drop(page, name, content):
    transfer = page.evaluate_handle(
        """([name, bytes]) => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([new Uint8Array(bytes)], name));
            return transfer;
        }""",
        [name, list(content)],
    )
    page.dispatch_event("main", "dragenter", {"dataTransfer": transfer})
    expect(page.get_by_text("Drop a package to deploy it")).to_be_visible()
    page.dispatch_event(".drop", "drop", {"dataTransfer": transfer})


def test_the_overview_shows_use_against_limits_and_charts_the_calls(sup, visit):
    page = visit()
    row = page.get_by_role("row", name="sampler")
    expect(row).to_contain_text(f"{MARKUP}running1.0.0")
    expect(row.locator("[data-label=Memory]")).to_have_text(re.compile(r"[1-9][\d.]* MB / 256 MB"))
    assert 0 < int(row.get_by_role("meter", name="Memory").get_attribute("aria-valuenow")) < 90
    assert sup.call("sampler", "say", {"text": "hi"}).status_code == 200
    assert sup.call("sampler", "say", {}).status_code == 422
    for measure in ("Calls", "Errors", "Latency"):
        chart = row.get_by_role("img", name=re.compile(rf"{measure}: peak [\d.]*[1-9]"))
        expect(chart.locator(".dot")).to_have_attribute("d", re.compile(r"^M[\d.,L]+h0$"))
    expect(row.locator("[data-label=CPU]")).to_have_text(re.compile(r"\d\.\d\d / 0\.50"))


def test_the_overview_is_not_a_callers_and_holds_one_whole_status(sup):
    def chores(query):
        return sup.http.get(f"/v1/overview{query}").json()["agents"][0]

    row, whole = chores(""), chores("?whole=chores")
    assert row.keys() | sup.status("chores").keys() <= whole.keys()
    assert (row["state"], row["workers"][0]["pid"]) == ("running", whole["workers"][0]["pid"])
    scoped = {"authorization": f"Bearer {sup.create_token('scoped', ['chores'])}"}
    assert sup.http.get("/v1/overview", headers=scoped).status_code == 403


def test_a_form_sends_each_type_exactly(visit):
    page = visit("agents/sampler")
    fill_form(page, "echo", text=f"{MARKUP}\n", number="1.5", city="Tromsø")
    assert "hidden" not in page.get_by_label("Export", exact=True).inner_text()
    press(page, "Call")
    expect(page.get_by_label("number")).to_be_focused()
    page.get_by_label("number").fill(str(2**64 + 1))
    given = {"text": f"{MARKUP}\n", "number": 2**64 + 1, "place": {"city": "Tromsø"}}
    assert answer_of(page) == given | {"colour": "red", "loud": True, "ratio": 0.5, "tags": None}

    page.get_by_text("4 optional").click()
    page.get_by_label("colour").select_option(label="green")
    page.get_by_label("loud").select_option(label="false")
    fill_form(page, "echo", ratio="1e-3")
    press(page, "Add to tags")
    page.keyboard.type("a")
    chosen = {"colour": "green", "loud": False, "ratio": 0.001, "tags": ["a"]}
    assert answer_of(page) == given | chosen

    fill_form(page, "anything", input='{"a": [1]}')
    assert answer_of(page) == {"a": [1]}
    fill_form(page, "tree", label="a")
    press(page, "Add to children")
    page.keyboard.type("b")
    assert answer_of(page) == {"label": "a", "children": [{"label": "b", "children": []}]}
    assert page.locator("main img, main b").count() == 0


def test_a_stream_is_shown_as_it_comes_with_its_image_once(sup, visit):
    page = visit("agents/sampler")
    fill_form(page, "draw", gate="open")
    page.keyboard.press("Control+Enter")
    expect(page.get_by_label("Streamed output")).to_have_text("<b>before</b> the gate")
    (sup.workspace("sampler") / "open").touch()
    expect(page.locator(".answer dl")).to_contain_text("drawn")
    expect(page.locator(".answer img")).to_have_js_property("naturalWidth", 40)
    assert page.evaluate("window.injected") is None
    expect(page.locator("form [role=status]")).to_contain_text("Done")

    page.get_by_label("fail", exact=True).select_option(label="true")
    press(page, "Call")
    expect(page.locator(".answer [role=alert]")).to_have_text(
        "400 out_of_inkThe pen is <i>dry</i>."
    )

    fill_form(page, "draw", gate="never")
    press(page, "Call")
    expect(page.get_by_label("Streamed output")).to_contain_text("the gate")
    press(page, "Cancel")
    wait_until(lambda: sup.status("sampler")["workers"][0]["in_flight"] == 0)


def test_logs_arrive_live_as_text_and_stay_bounded(sup, visit):
    page = visit("agents/sampler")
    expect(card(page, "Logs")).to_contain_text("live")
    sup.result("sampler", "say", {"text": MARKUP, "times": 3000})
    log = page.get_by_label("Log lines")
    expect(log.locator("div").last).to_contain_text(f"{MARKUP} 2999")
    assert log.evaluate("box => box.scrollHeight - box.scrollTop - box.clientHeight") < 2
    assert (log.locator("div").count(), log.locator("img").count()) == (1000, 0)
    # A browser has six connections for all its tabs, so a hidden one must give its stream up.
    with page.expect_event("requestfailed", lambda request: "follow=true" in request.url):
        set_hidden(page, True)
    sup.result("sampler", "say", {"text": "meanwhile"})
    set_hidden(page, False)
    expect(log.locator("div").last).to_contain_text("meanwhile")
    page.get_by_label("Filter the log").fill("> 299")
    expect(log.locator("div")).to_have_count(11)


def test_schedules_token_use_and_the_last_failure(sup, visit):
    sup.result("sampler", "ask")
    sup.call("sampler", "crash")
    page = visit("agents/sampler")
    expect(card(page, "Schedules")).to_contain_text(
        re.compile(r"0 3 29 2 \* · Europe/OsloNext.*20")
    )
    expect(card(page, "Token use").get_by_role("row", name="Input")).to_contain_text("1,234")
    expect(page.get_by_role("alert")).to_contain_text(re.compile(r"3.*<u>last words</u>", re.S))
    sup.act("sampler", "restart")  # Or the other tests would find it marked as unstable.


def test_deploy_by_drop_and_by_button_then_roll_back_and_stop(sup, visit, tmp_path):
    def package(version):
        manifest = f"name: dropped\nversion: {version}\nentrypoint: main:run\ncalls: [chores]"
        folder = write_agent(tmp_path / version, manifest, f"def run(request): return '{version}'")
        return package_bytes(folder)

    page = visit()
    dialog = page.get_by_role("dialog")
    drop(page, "notes.txt", b"not a package")
    refusal = sup.http.post("/v1/agents", content=b"not a package").json()["error"]
    expect(dialog.get_by_role("alert")).to_contain_text(refusal["message"])
    page.keyboard.press("Escape")

    drop(page, "dropped.apkg", package("1.0.0"))
    expect(dialog).to_contain_text("dropped 1.0.0 is running.May callchores")
    press(page, "Open dropped")
    with page.expect_file_chooser() as chooser:
        press(page, "Deploy")
    chooser.value.set_files({"name": "2.apkg", "mimeType": "", "buffer": package("2.0.0")})
    expect(dialog).to_contain_text("dropped 2.0.0 is running.")
    press(page, "Close")

    press(page, "Roll back to 1.0.0")
    press(page, "Not now")
    assert sup.result("dropped", "invoke") == "2.0.0"
    press(page, "Roll back to 1.0.0")
    dialog.get_by_role("button", name="Roll back").click()
    expect(card(page, "Versions")).to_contain_text("Current1.0.0")
    assert sup.result("dropped", "invoke") == "1.0.0"

    press(page, "Stop")
    dialog.get_by_role("button", name="Stop").click()
    expect(page.locator(".heading .badge")).to_have_text("stopped")
    press(page, "Start")
    expect(page.locator(".heading .badge")).to_have_text("running")


def test_a_waiting_run_shows_its_question(sup, visit):
    manifest = "{name: asker, version: 1.0.0, workflow: w.yaml}"
    files = {"w.yaml": "steps: [{id: ok, ask: <b>Pay</b> 40, schema: {type: boolean}}]"}
    sup.deploy(write_agent(sup.folder / "asker", manifest, files=files))
    run = sup.call("asker", "run").json()["id"]
    page = visit(f"runs/{run}")
    expect(card(page, "Waiting for")).to_contain_text("<b>Pay</b> 40")
    press(page, "Yes")
    expect(page.locator(".heading .badge")).to_have_text("succeeded")
    sup.http.delete("/v1/agents/asker").raise_for_status()


def test_a_background_call_is_followed_cancelled_and_listed(sup, visit):
    page = visit("agents/sampler")
    fill_form(page, "draw", gate="never")
    press(page, "Run in background")
    expect(card(page, "Steps")).to_contain_text("<b>before</b> the gate")
    press(page, "Cancel run")
    page.get_by_role("dialog").get_by_role("button", name="Cancel run").click()
    expect(page.locator(".heading .badge")).to_have_text("cancelled")

    for _ in range(51):
        sup.http.post("/v1/runs", json={"agent": "sampler", "export": "anything"})
    page.get_by_role("link", name="Runs", exact=True).click()
    rows = page.locator(".runs tbody tr")
    page.get_by_label("Agent", exact=True).select_option("sampler")
    expect(rows).to_have_count(50)
    press(page, "Older")
    expect(rows).to_have_count(2)
    page.get_by_label("State", exact=True).select_option("cancelled")
    expect(rows).to_contain_text(["sampler/draw"])
    expect(rows).to_have_count(1)


def test_a_call_by_keyboard_alone(visit):
    page = visit()

    def tab_to(target):
        expect(target).to_be_visible()
        for _ in range(30):
            page.keyboard.press("Tab")
            if target.evaluate("node => node === document.activeElement"):
                assert target.evaluate("node => getComputedStyle(node).outlineStyle") != "none"
                return
        pytest.fail(f"Tab never reaches {target}")

    page.keyboard.type("/sampl")
    expect(page.locator(".agents tbody tr")).to_have_count(1)
    tab_to(page.get_by_role("link", name="sampler"))
    with page.expect_response("**/v1/history/latest"):  # The focus survives a refresh.
        set_hidden(page, False)
    page.keyboard.press("Enter")
    tab_to(page.get_by_label("Export", exact=True))
    page.keyboard.type("say")
    tab_to(page.get_by_label("text", exact=True))
    page.keyboard.type("by keyboard")
    tab_to(page.get_by_role("button", name="Call", exact=True))
    page.keyboard.press("Enter")
    expect(page.locator(".answer")).to_have_text("by keyboard")


def test_pages_fit_a_phone_and_follow_the_colour_scheme(sup, visit):
    run = sup.http.post("/v1/runs", json={"agent": "chores", "export": "run"}).json()["id"]
    page = visit()
    for place, sign in [
        ("", ".agents tbody tr"),
        ("agents/sampler", "form"),
        ("runs", "[aria-label='All runs'] tbody tr"),
        (f"runs/{run}", "[aria-label=Input] .console"),
    ]:
        page.goto(f"/#/{place}")
        expect(page.locator(sign).first).to_be_visible()
        assert too_wide_for_a_phone(page) == []
        for chart in page.locator(".spark, .bar").all():
            assert chart.bounding_box()["width"] > 60
    red = "Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/))"
    assert page.evaluate(red) > 200
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(red) < 50


def test_a_wrong_link_says_so(visit):
    page = visit("agents/nobody")
    expect(page.get_by_text("No agent has this name.")).to_be_visible()
    page.goto("/#/runs/nothing")
    expect(page.locator("main .empty:visible")).to_contain_text("nothing")
    page.goto("/#/agents/..%2Ftokens")
    expect(page.get_by_role("heading", name="Not found")).to_be_visible()
