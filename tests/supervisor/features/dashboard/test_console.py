"""Calls with files and nested forms, results, runs, the inbox and chat, in a browser."""

import base64
import json
import re

import pytest
from playwright.sync_api import expect

from tests.support.dashboard import card, fill_form, set_hidden, too_wide_for_a_phone
from tests.support.supervisor import Supervisor, wait_until

pytestmark = pytest.mark.heavy
MARKUP = '<img src=x onerror="window.injected = 1">'


@pytest.fixture(scope="module")
def sup(tmp_path_factory, agents):
    with Supervisor(tmp_path_factory.mktemp("console"), "--require-auth") as sup:
        sup.deploy(agents / "desk")
        sup.deploy(agents / "chores")
        yield sup


def group(page, name):
    return page.get_by_role("group", name=name, exact=True)


def button(page, label):
    return page.get_by_role("button", name=label, exact=True)


def press(page, label):
    button(page, label).press("Enter")


def call(page):
    """Gives what was sent, once the page has all of the answer."""
    with page.expect_request("**/exports/*") as sent:
        press(page, "Call")
    expect(page.locator("form [role=status]")).not_to_have_text("Calling…")
    return sent.value.post_data_json


def saved(page, label):
    with page.expect_download() as download:
        press(page, label)
    return download.value.path().read_bytes()


def drag_onto(target, *paths):
    """As the desktop does it, so the browser finds the element under the pointer."""
    target.scroll_into_view_if_needed()
    box, browser = target.bounding_box(), target.page.context.new_cdp_session(target.page)
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "dragOver", "drop"):
        place = {"x": box["x"] + box["width"] - 9, "y": box["y"] + box["height"] / 2}
        browser.send("Input.dispatchDragEvent", {"type": kind, "data": data, **place})


def fits_a_phone_as_text(page):
    assert too_wide_for_a_phone(page) == []
    assert page.locator("main :is(b, i, script, img[src=x])").count() == 0
    assert page.evaluate("window.injected") is None


def token(sup, label, **scope):
    return sup.http.post("/v1/tokens", json={"label": label, **scope}).json()["token"]


def start(sup, export, agent="desk", **input):
    return sup.http.post("/v1/runs", json={"agent": agent, "export": export, "input": input}).json()


def test_dropped_files_are_uploaded_and_those_of_a_result_are_saved(visit, tmp_path):
    csv, blob, html = "\ufeffby,n\r\nTromsø,1\r\n".encode(), bytes(range(256)), MARKUP.encode()
    (tmp_path / "site").mkdir()
    contents = {"a.csv": csv, "b.bin": blob, "site/page.html": html}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    page = visit("agents/desk")
    deploys = []
    page.on("request", lambda request: request.url.endswith("/v1/agents") and deploys.append(1))
    drag_onto(group(page, "files"), tmp_path / "a.csv", tmp_path / "site")
    expect(page.get_by_label("path")).to_have_count(2)
    expect(page.locator(".drop")).to_be_hidden()
    for label in ("Choose files", "Choose a file"):
        with page.expect_file_chooser() as chooser:
            press(page, label)
        chooser.value.set_files(tmp_path / "b.bin")
    binary = {"base64": base64.b64encode(blob).decode()}
    files = {"a.csv": csv.decode(), "site/page.html": MARKUP, "b.bin": binary}
    assert call(page) == {"files": files, "seal": binary}

    for name, content in (contents | {"seal": blob}).items():
        assert saved(page, f"Save {name}") == content
    assert len(page.context.pages) == 1
    assert page.locator("[href^='blob:'], [href^='data:text']").count() == 0
    drag_onto(page.get_by_role("heading", name="desk"), tmp_path / "a.csv")
    expect(page.get_by_role("dialog")).to_contain_text("Nothing was deployed")
    assert not deploys
    fits_a_phone_as_text(page)


def test_lists_and_optional_models_have_controls_and_are_marked_where_wrong(visit):
    page = visit("agents/desk")
    fill_form(page, "order")
    assert call(page) == {"lines": []}
    for sku in ("gone", "abc", "x"):
        press(page, "Add to lines")
        page.keyboard.type(sku)
    press(page, "Remove lines 1")
    first, second = group(page, "lines 1"), group(page, "lines 2")
    first.get_by_label("count").fill("many")
    page.get_by_role("checkbox", name="ship_to").press("Space")
    press(page, "Call")
    expect(first.get_by_label("count")).to_be_focused()
    expect(first.get_by_label("count")).to_have_accessible_description(re.compile("whole number"))

    first.get_by_label("count").fill("0")
    call(page)
    for field, problem in [
        (first.get_by_label("count"), "greater than or equal to 1"),
        (second.get_by_label("sku"), "at least 3 characters"),
        (page.get_by_label("city"), "at least 2 characters"),
    ]:
        expect(field).to_have_accessible_description(re.compile(problem))
        field.fill("123")
    expect(page.locator("[aria-invalid], .answer [role=alert]")).to_have_count(0)
    press(page, "Add to fees")
    page.keyboard.type("a.b")
    page.get_by_label("value", exact=True).fill("1.5")
    lines = [{"sku": "abc", "count": 123}, {"sku": "123"}]
    wanted = {"lines": lines, "ship_to": {"city": "123"}, "fees": {"a.b": 1.5}}
    assert call(page) == wanted

    press(page, "Edit as JSON")
    assert json.loads(page.get_by_label("input", exact=True).input_value()) == wanted
    odd = wanted | {"lines": [*lines, 7], "spare": [2**64]}
    page.get_by_label("input", exact=True).fill(json.dumps(odd))
    press(page, "Edit as a form")
    assert call(page) == odd
    expect(page.get_by_label("spare")).to_have_accessible_description(re.compile("not permitted"))
    fits_a_phone_as_text(page)


def test_a_call_and_its_form_outlive_the_page_and_a_reload_asks_first(sup, visit):
    page = visit("agents/desk")
    fill_form(page, "stream", items='["be", "fore"]', gate="later")
    press(page, "Call")
    expect(page.get_by_label("Streamed output")).to_have_text("be")
    page.get_by_role("link", name="Runs", exact=True).click()
    expect(page.get_by_role("heading", name="Runs")).to_be_visible()
    asked = []
    page.on("dialog", refuse := lambda dialog: (asked.append(dialog.type), dialog.dismiss()))
    with page.expect_event("dialog"):
        page.evaluate("setTimeout(() => location.reload())")
    assert asked == ["beforeunload"]
    (sup.workspace("desk") / "later").touch()
    page.go_back()
    expect(page.get_by_label("Streamed output")).to_have_text("before")
    expect(page.get_by_label("gate")).to_have_value("later")
    expect(page.locator("form [role=status]")).to_contain_text("Done")
    page.reload()  # Nothing would be lost now.
    page.remove_listener("dialog", refuse)
    assert asked == ["beforeunload"]


def test_results_are_shown_whole(visit):
    page = visit("agents/desk")
    shown = page.locator(".answer .console").first

    def show(export, **values):
        fill_form(page, export, **{name: json.dumps(value) for name, value in values.items()})
        call(page)

    hits = [{"id": 7, "text": MARKUP, "score": 0.25}, {"id": 8, "text": "two", "score": None}]
    show("stream", items=hits)
    expect(shown.locator("tr")).to_have_text(["idtextscore", f"7{MARKUP}0.25", "8twonull"])
    page.get_by_text("2 items").press("Enter")
    assert json.loads(saved(page, "Save JSON")) == hits
    show("stream", items=["Hel", "lo, wor", "ld"])
    assert shown.inner_text() == "Hello, world"
    show("stream", items=[{"type": "step", "text": "Look", "tool": "grep"}, []])
    expect(shown).to_have_text('{"tool":"grep"}Look[]')
    show("stream", items=[])
    expect(shown).to_have_text("The stream had no items.")

    show("give", value=[])
    expect(shown).to_have_text("[]")
    frame = {"type": "table", "shape": [900, 2], "columns": ["n", MARKUP], "text": "…"}
    frame |= {"index": list(range(201)), "rows": [[n * 2, "x"] for n in range(201)]}
    show("give", value={"matches": [], "error": None, "result": frame})
    expect(shown.locator("dd")).to_contain_text(["[]", "null", "201 of 900 rows"])
    press(page, "Show more (1 left)")
    expect(shown.locator("tr").last).to_have_text("200400x")
    fits_a_phone_as_text(page)


def test_a_failure_shows_its_traceback_to_operators_alone(sup, visit):
    run = start(sup, "fail")["id"]
    page = visit(f"runs/{run}")
    trace = re.compile(r"Traceback \(most recent.*main.py.*in fail.*KeyError: '<b>key</b>'$", re.S)
    expect(page.locator(".traceback pre")).to_have_text(trace)
    expect(page.get_by_role("link", name="Timeline")).to_have_attribute("href", f"#/requests/{run}")
    fits_a_phone_as_text(page)
    page.goto("/#/agents/desk")
    fill_form(page, "fail")
    call(page)
    expect(page.locator(".traceback pre")).to_have_text(trace)
    for managed, status in [("desk", 200), ("chores", 403)]:
        headers = {"authorization": f"Bearer {token(sup, managed, manage=[managed])}"}
        reply = sup.http.get(f"/v1/agents/desk/traceback?request={run}", headers=headers)
        assert reply.status_code == status


def test_a_workflow_is_stepped_through_one_step_at_a_time_and_mended(sup, visit):
    blocker = sup.workspace("chores") / "plum.txt"
    blocker.mkdir(parents=True)
    page = visit("agents/chores")
    page.get_by_label("word").fill("plum")
    press(page, "Step through")
    paused, steps = card(page, "Paused at"), page.locator(".steps > li")
    expect(paused).to_contain_text("stepnote")
    resumes = []
    page.on("request", lambda request: request.url.endswith("/resume") and resumes.append(request))
    button(page, "Next step").click()
    expect(paused).to_contain_text("stepcount")
    page.mouse.down(click_count=2)  # A double click's second half, after a quick step.
    page.mouse.up(click_count=2)
    steps.first.locator("summary").first.press("Enter")
    expect(card(page, "Step's input")).to_contain_text('{"word":"plum"}')
    expect(card(page, "Step's output")).to_contain_text("wordplum")
    (resume,) = resumes
    # Another tab that still showed the first pause would send the same.
    assert sup.http.post(resume.url, json=resume.post_data_json).status_code == 412

    press(page, "Run to the end")
    expect(steps.locator(".badge")).to_have_text(["finished", "finished", "skipped", "failed"])
    expect(steps.last.locator(".trouble")).to_contain_text("plum.txt")
    blocker.rmdir()
    blocker.write_text("<b>ripe</b>")
    press(page, "Resume")
    expect(card(page, "Output")).to_contain_text("<b>ripe</b>")
    expect(steps.locator(".badge")).to_have_text(["finished", "finished", "skipped", "finished"])
    expect(page.locator("main .trouble, main [role=alert]")).to_have_count(0)
    fits_a_phone_as_text(page)


def test_an_approver_answers_from_the_inbox(sup, visit):
    def questions(token):
        reply = sup.http.get("/v1/questions?limit=1", headers={"authorization": f"Bearer {token}"})
        return reply.json()

    run, other = (start(sup, "refund", order=order)["id"] for order in (MARKUP, "B2"))
    wait_until(lambda: questions(sup.token)["more"])
    assert questions(token(sup, "stranger", approve=["chores"])) == {"questions": [], "more": False}
    own = visit(f"runs/{run}")
    expect(own.locator(".steps summary")).to_contain_text(["look-up", "approveaskwaiting"])
    expect(card(own, "Waiting for")).to_contain_text("an admin who did not start the run")

    own.get_by_role("link", name="Timeline").focus()

    page = visit("inbox", token=token(sup, "clerk", approve=["desk"]))
    question = card(page, f"approve of {run}")
    expect(question).to_contain_text(f"Refund {MARKUP}?")
    press(question, "Send answer")
    expect(question.get_by_label("approved")).to_be_focused()
    page.keyboard.type("t")
    press(question, "Add to amounts")
    page.keyboard.type("40")
    question.get_by_label("note").fill("far too long for it")
    with page.expect_response("**/v1/questions*"):  # What is typed survives a refresh.
        set_hidden(page, False)
    page.keyboard.press("Control+Enter")
    expect(question.get_by_label("note")).to_have_accessible_description(re.compile("too long"))
    fits_a_phone_as_text(page)
    question.get_by_label("note").fill("fine")
    press(question, "Send answer")
    expect(question.locator(".badge")).to_have_text("answered")
    expect(question).to_be_focused()

    expect(card(own, "Waiting for")).to_contain_text(re.compile(r"Sleepcool-offUntil.*\d"))
    expect(card(own, "Details")).to_contain_text("Attempt2")
    expect(own.get_by_role("link", name="Timeline")).to_be_focused()  # Though its card was redrawn.
    step = sup.http.get(f"/v1/runs/{run}/steps").json()["steps"][1]
    assert step["output"] == {"approved": True, "amounts": [40], "note": "fine"}
    own.goto("/#/runs?state=waiting")
    expect(own.get_by_role("row", name=run)).to_contain_text("sleep cool-off")
    sup.http.post(f"/v1/runs/{other}/cancel")
    set_hidden(page, False)
    expect(page.get_by_text("No question waits for an answer.")).to_be_visible()
    expect(card(page, f"approve of {other}").locator(".badge")).to_have_text("closed")


def test_a_manager_reads_others_runs_and_steers_only_its_own(sup, visit):
    others = start(sup, "pose", schema={"type": "boolean"})["id"]
    page = visit("inbox", token=token(sup, "team", manage=["desk"]))
    question = card(page, f"pose of {others}")
    expect(question).to_contain_text("Only whoever started the run, or an admin, can answer.")
    question.get_by_role("link", name="desk/pose").press("Enter")
    expect(card(page, "Waiting for")).to_contain_text("Well?")
    expect(page.locator("main").get_by_role("button")).to_have_count(0)
    sup.http.post(f"/v1/runs/{others}/cancel").raise_for_status()

    page.goto("/#/agents/desk")
    fill_form(page, "pose", schema='{"type": "boolean"}')
    press(page, "Run in background")
    expect(card(page, "Details")).to_contain_text("Callerteam")
    expect(button(page, "Cancel run")).to_be_visible()
    press(page, "Yes")
    expect(page.locator(".heading .badge")).to_have_text("succeeded")


def test_a_direct_call_that_waits_leads_to_its_question_even_with_an_endless_schema(visit):
    parts = {"type": "array", "items": {"$ref": "#/$defs/Part"}, "default": [{}]}
    schema = {"$ref": "#/$defs/Part", "$defs": {"Part": {"properties": {"parts": parts}}}}
    page = visit("agents/desk")
    fill_form(page, "pose", schema=json.dumps(schema))
    call(page)
    page.locator(".answer").get_by_role("link").press("Enter")
    press(page, "Send answer")
    expect(card(page, "Output")).to_contain_text("parts[{}]")


def test_a_chat_streams_keeps_its_transcript_and_survives_a_failure(sup, visit):
    page = visit("agents/desk")
    page.get_by_role("link", name="Chat", exact=True).press("Enter")
    box, replies = page.get_by_label("Message"), page.get_by_role("article", name="desk")

    def say(text):
        expect(button(page, "Send")).to_be_enabled()
        box.fill(text)
        box.press("Enter")
        return replies.last

    expect(say("gate-1").locator(".markdown")).to_have_text("1 so far.")
    page.goto("/#/runs")
    expect(page.get_by_role("heading", name="Runs")).to_be_visible()
    (sup.workspace("desk") / "gate-1").touch()
    page.go_back()
    expect(replies.locator(".markdown > p")).to_have_text(["1 so far.", "gate-1"])

    expect(say("break").get_by_role("alert")).to_contain_text("It <b>broke</b>.")
    expect(box).to_have_value("break")
    odd = f"{MARKUP} <b>b</b> [a](javascript:injected=1) ![c](/x.png)"
    reply = say(f"Text {odd}\n\n<script>injected=1</script>\n\n```\n<i>code</i>\n```")
    expect(reply.locator("pre")).to_have_text("<i>code</i>")
    expect(reply.locator("strong")).to_have_text("3")  # The failed turn was not sent again.
    expect(reply).to_contain_text(f"{odd}<script>injected=1</script>")
    assert reply.locator(".markdown :is(a, img)").count() == 0

    expect(say("gate-never")).to_contain_text("5 so far.")
    press(page, "Stop reply")
    expect(replies.last).to_contain_text("Stopped")
    wait_until(lambda: sup.status("desk")["workers"][0]["in_flight"] == 0)
    transcript = json.loads(saved(page, "Save transcript"))
    assert [message["role"] for message in transcript] == ["user", "assistant"] * 3
    fits_a_phone_as_text(page)
    replies.first.get_by_role("link", name="Timeline").press("Enter")
    expect(page).to_have_url(re.compile(r"#/requests/\w+$"))
