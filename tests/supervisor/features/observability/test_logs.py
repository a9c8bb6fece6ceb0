import json
from concurrent.futures import ThreadPoolExecutor

from hypothesis import given, settings
from hypothesis import strategies as st

from par_supervisor.core.logs import _read_agent_line
from tests.support.supervisor import wait_until, write_agent


def entries(sup, **wanted):
    """Every whole line must be JSON."""
    logged = map(json.loads, sup.output().split("\n")[:-1])
    return [entry for entry in logged if wanted.items() <= entry.items()]


def call(sup, export, request_id, input=None):
    headers = {"x-request-id": request_id}
    return sup.http.post(f"/agents/front/exports/{export}", json=input or {}, headers=headers)


def test_each_call_is_logged_with_its_id(sup):
    request_id = sup.call("front", "echo").headers["x-request-id"]
    (entry,) = wait_until(lambda: entries(sup, request_id=request_id))
    expected = {"level": "info", "agent": "front", "export": "echo", "route": "http", "status": 200}
    assert expected.items() <= entry.items()
    assert entry["time"].endswith("Z")


def test_what_handlers_print_and_log_at_once_carries_the_right_id(sup):
    ids = [f"chatter-{number}" for number in range(6)]
    with ThreadPoolExecutor(len(ids)) as pool:
        list(pool.map(lambda text: call(sup, "chatter", text, {"text": text}), ids))
    for text in ids:
        wait_until(lambda text=text: entries(sup, request_id=text, level="warning"))
        said = [e["message"] for e in entries(sup, request_id=text, logger="par.agents")]
        assert said == [f"printed {text}"] * 20 + [f"WARNING logged {text}"]
    assert "[request chatter-0] printed chatter-0" in sup.logs("front")


def test_the_id_follows_a_call_to_another_agent_and_its_traceback(sup):
    call(sup, "relay", "chain", {"broken": True})
    of_back = {"request_id": "chain", "agent": "back"}
    wait_until(lambda: entries(sup, **of_back, message="ValueError: private cause"))
    assert entries(sup, **of_back, message="working")
    assert entries(sup, **of_back, level="error")
    assert wait_until(lambda: entries(sup, request_id="chain", status=502, level="error"))


def test_output_outside_a_call_has_no_id(sup):
    assert "request_id" not in entries(sup, agent="front", message="loading")[0]


def test_a_callers_text_stays_inside_the_message(sup):
    text = '"}, {"level": "critical"} %s \x1b[31m \u2028 é'
    call(sup, "chatter", "odd", {"text": text})
    (entry,) = wait_until(lambda: entries(sup, request_id="odd", level="warning"))
    assert entry["message"] == f"WARNING logged {text}"


def test_secrets_are_masked_and_a_management_requests_id_ends_with_it(sup, tmp_path):
    manifest = "name: teller\nversion: 1.0.0\nexports: [{name: tell, handler: 'main:tell'}]"
    code = "import os\ndef tell():\n    print(os.environ['KEY'])\n    os._exit(1)"
    sup.http.put("/v1/agents/teller/secrets/KEY", json={"value": "hunter2-hunter2"})
    sup.http.headers["x-request-id"] = "deploying"
    try:
        sup.deploy(write_agent(tmp_path, manifest, code))
    finally:
        del sup.http.headers["x-request-id"]
    assert entries(sup, request_id="deploying", message="teller 1.0.0 is running")
    sup.call("teller", "tell")
    (crash,) = wait_until(
        lambda: [e for e in entries(sup, logger="par") if e["message"].startswith("teller: ")]
    )
    assert "request_id" not in crash
    assert entries(sup, agent="teller", message="[secret]")
    assert "hunter2" not in sup.output()


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(st.text())
def test_any_tagged_line_is_read_back(text):
    found = _read_agent_line(f"[request a-1] {text}")
    assert (found["request_id"], found["message"]) == ("a-1", text)
