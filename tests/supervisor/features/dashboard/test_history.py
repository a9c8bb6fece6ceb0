"""History and requests, through the API and in a browser. The tests share one supervisor."""

import os
import re
import signal

import pytest
from playwright.sync_api import expect

from tests.support.dashboard import set_hidden
from tests.support.model_server import Say, ScriptedModel
from tests.support.supervisor import Supervisor, wait_until, write_agent

pytestmark = pytest.mark.heavy
MARKUP = "<img src=x onerror=alert(1)>"
MB = 2**20
DESK = """
name: desk
version: 1.0.0
model: gateway
calls: [clerk]
exports:
  - {name: ask, handler: "main:ask"}
  - {name: plan, handler: "main:plan", durable: true}
"""
DESK_CODE = """
from par_worker import Context

async def ask(ctx: Context, text: str, broken: bool = False):
    print("asked", text)
    await ctx.model.complete([{"role": "user", "content": text}])
    return await ctx.call("clerk", "file", {"text": text, "broken": broken})

async def plan(ctx: Context):
    async def draft():
        return await ask(ctx, "a plan")

    await ctx.run.step("draft", draft)
    return await ctx.run.ask("approve", "Go on?", schema=bool)
"""
CLERK = """
name: clerk
version: 1.0.0
exports: [{name: file, handler: "main:file"}, {name: grow, handler: "main:grow"}]
"""
CLERK_CODE = """
held = []

async def file(text: str = "", broken: bool = False):
    if broken:
        raise ValueError(text)
    return "filed"

async def grow(mb: int):
    held.append(b"x" * mb * 2**20)
"""


@pytest.fixture(scope="module")
def sup(tmp_path_factory):
    folder = tmp_path_factory.mktemp("history")
    with ScriptedModel(default=Say(f"Said {MARKUP}", usage=(1000, 200))) as model:
        env = {**model.env, "MODEL_PRICES": "scripted=2/10"}
        with Supervisor(folder, env=env) as sup:
            sup.deploy(write_agent(folder / "clerk", CLERK, CLERK_CODE))
            sup.deploy(write_agent(folder / "desk", DESK, DESK_CODE))
            sup.configure("desk", {"record_prompts": "true"})
            yield sup


def call(sup, path, request_id, **input):
    return sup.http.post(f"/agents/{path}", json=input, headers={"x-request-id": request_id})


def timeline(sup, request_id, entries, token=None):
    def whole():
        headers = {"authorization": f"Bearer {token or sup.token}"}
        found = sup.http.get(f"/v1/requests/{request_id}", headers=headers).json()
        return found if len(found.get("entries", ())) >= entries else None

    return wait_until(whole)


def outline(found):
    return [(it["depth"], it["kind"], it["agent"], it["name"]) for it in found["entries"]]


def history(sup, agent, period="1h"):
    return sup.http.get("/v1/history", params={"agent": agent, "period": period}).json()


def total(series, key):
    return sum(filter(None, series[key]))


def test_a_failed_request_is_found_and_shown_whole_by_keyboard(sup, visit):
    assert call(sup, "desk/exports/ask", "order.17", text=MARKUP, broken=True).status_code == 502
    found = timeline(sup, "order.17", 3)
    assert outline(found) == [
        (0, "call", "desk", "ask"),
        (1, "model", "desk", "scripted"),
        (1, "call", "clerk", "file"),
    ]
    assert found["usage"] == {"input_tokens": 1000, "output_tokens": 200, "cost": 0.004}
    assert [entry["principal"] for entry in found["entries"]] == ["admin"] * 3
    wait_until(lambda: f"ValueError: {MARKUP}" in str(timeline(sup, "order.17", 3)["log"]))

    page = visit("requests?only=failed")
    row = page.get_by_role("row", name="desk/ask")
    expect(row).to_contain_text(f"ValueError: {MARKUP}")
    row.get_by_role("link").press("Enter")
    expect(page.get_by_text("tokens: 1,000 in, 200 out · cost 0.0040")).to_be_visible()
    rows = page.locator(".timeline li > details > summary")
    expect(rows).to_contain_text(["desk/ask", "scripted", f"handler_error: ValueError: {MARKUP}"])
    rows.first.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("group", name="Prompt")).to_contain_text(MARKUP)
    expect(page.get_by_role("group", name="Reply")).to_contain_text(f"Said {MARKUP}")
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Zoom out")).to_be_focused()
    assert rows.nth(1).locator(".track span").get_attribute("style") == "left: 0%; width: 100%;"
    lines = page.get_by_role("group", name="Its log lines")
    expect(lines).to_contain_text(f"asked {MARKUP}")
    expect(lines).to_contain_text("raise ValueError(text)")
    expect(page.locator("main img")).to_have_count(0)

    page.goto("/#/agents/clerk/requests")
    expect(page.get_by_role("row", name=MARKUP)).to_contain_text("desk")
    page.get_by_label("Request or run id").fill("never-made")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Nothing is recorded of the request or run never-made")).to_be_visible()


def test_a_call_that_became_a_run_is_found_by_either_id(sup):
    run = call(sup, "desk/exports/plan", "planning").json()["id"]
    found = timeline(sup, run, 6)
    assert sorted(outline(found)) == [
        (0, "run", "desk", "plan"),
        (1, "call", "desk", "plan"),
        (1, "wait", "desk", "approve"),
        (2, "step", "desk", "draft"),
        (3, "call", "clerk", "file"),
        (3, "model", "desk", "scripted"),
    ]
    assert outline(timeline(sup, "planning", 6)) == outline(found)


def test_a_token_sees_only_what_it_manages(sup):
    assert call(sup, "desk/exports/ask", "shared", text="private").status_code == 200
    timeline(sup, "shared", 3)
    manager = sup.http.post("/v1/tokens", json={"label": "ci", "manage": ["clerk"]}).json()["token"]
    caller = sup.create_token("caller")

    def get(path, token):
        return sup.http.get(path, headers={"authorization": f"Bearer {token}"})

    seen = timeline(sup, "shared", 1, manager)
    assert outline(seen) == [(0, "call", "clerk", "file")]
    assert "private" not in str(seen)
    assert {it["agent"] for it in get("/v1/requests", manager).json()["requests"]} == {"clerk"}
    assert set(get("/v1/history/latest", manager).json()["agents"]) == {"clerk"}
    assert total(get("/v1/history", manager).json()["total"], "tokens") == 0
    for path in ("/v1/history?agent=desk", "/v1/requests?agent=desk"):
        assert get(path, manager).status_code == 403
    for path in ("/v1/history", "/v1/history/latest", "/v1/requests", "/v1/requests/shared"):
        assert (get(path, caller).status_code, get(path, "wrong").status_code) == (403, 401)


def test_a_hidden_tab_comes_back_to_what_really_happened(sup, visit):
    def memory_until(holds):
        """The time and the value of the first reading after now for which this holds."""
        now = history(sup, "clerk")["times"][-1]

        def reading():
            found = history(sup, "clerk", "5m")
            pairs = zip(found["times"], found["agents"]["clerk"]["memory_bytes"], strict=True)
            later = [(time, size) for time, size in pairs if time > now and size]
            return next((pair for pair in later if holds(pair[1])), None)

        return wait_until(reading, 60)

    sup.result("clerk", "grow", {"mb": 150})
    before_sign_in = memory_until(lambda size: size > 150 * MB)
    page = visit("agents/clerk/history")
    memory = page.get_by_role("slider", name="Memory")
    expect(memory.locator("canvas")).to_be_visible()
    set_hidden(page, True)
    pid = sup.status("clerk")["workers"][0]["pid"]
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: [it for it in sup.status("clerk")["workers"] if it["pid"] != pid])
    fallen = memory_until(lambda size: MB < size < 60 * MB)
    sup.result("clerk", "grow", {"mb": 80})
    climbed = memory_until(lambda size: size > 80 * MB)
    with page.expect_response(
        lambda it: "period=15m" in it.url and climbed[0] in it.json()["times"]
    ):
        set_hidden(page, False)
    expect(page.get_by_role("slider", name="Restarts")).to_have_attribute(
        "aria-valuetext", "in all: 1"
    )

    def shown():
        """Steps back through the chart with the arrow key."""
        values = {}
        memory.press("End")
        while earliest not in values and len(values) < 179:
            when, value = memory.get_attribute("aria-valuetext").rsplit(": ", 1)
            values[re.search(r":\d\d:\d\d", when)[0]] = value
            page.keyboard.press("ArrowLeft")
        return values

    def clock(time):
        return page.evaluate("(time) => new Date(time * 1000).toTimeString().slice(2, 8)", time)

    earliest, newest = clock(before_sign_in[0]), clock(climbed[0])
    values = wait_until(lambda: newest in (found := shown()) and found, 120)
    for time, size in (before_sign_in, fallen, climbed):
        assert float(values[clock(time)].removesuffix(" MB")) == pytest.approx(size / MB, abs=0.51)

    page.goto("/#/history")
    page.get_by_label("Period").select_option("24h")
    page.reload()
    expect(page.get_by_role("region", name="Calls")).to_contain_text("per 5 min")


def test_all_is_counted_once_outlasts_a_reload_and_a_restart_and_goes_with_its_agent(sup, tmp_path):
    sup.deploy(write_agent(tmp_path, DESK.replace("name: desk", "name: brief"), DESK_CODE))
    for number in range(3):
        call(sup, "brief/exports/ask", f"brief-{number}", text="hello", broken=number == 0)
        if number == 1:
            timeline(sup, "brief-1", 3)
            sup.http.post("/v1/reload", timeout=300).raise_for_status()
    timeline(sup, "brief-2", 3)
    sup.restart()
    for period in ("1h", "24h", "7d"):
        found = history(sup, "brief", period)
        own = found["agents"]["brief"]
        assert [total(own, key) for key in ("calls", "errors", "tokens")] == [3, 1, 3600]
        assert total(own, "cost") == pytest.approx(0.012)
        assert total(own, "latency_mean") and total(own, "cpu_cores")
        assert total(found["total"], "calls") >= 6
        assert own["calls"][0] is None  # No supervisor ran then.
    assert len(timeline(sup, "brief-0", 3)["entries"]) == 3

    assert sup.http.delete("/v1/agents/brief").is_success
    assert sup.http.get("/v1/history?agent=brief").status_code == 404
    assert outline(timeline(sup, "brief-0", 1)) == [(0, "call", "clerk", "file")]
    sup.deploy(tmp_path)
    assert total(history(sup, "brief")["agents"]["brief"], "calls") == 0


def test_with_no_history_its_routes_say_why(tmp_path):
    with Supervisor(tmp_path, "--no-history") as sup:
        for path in ("/v1/history", "/v1/requests"):
            reply = sup.http.get(path)
            assert (reply.status_code, reply.json()["error"]["code"]) == (409, "history_off")
