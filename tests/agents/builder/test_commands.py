"""`create` and `repair`, against a real supervisor with the three agents and a scripted model."""

import json
import os
import signal

import pytest

from tests.agents.builder import samples
from tests.agents.builder.samples import coder_reply, finished_run, fix_reply, mail_server
from tests.support import durable, runs
from tests.support.clock import HOUR, stay_within_one
from tests.support.model_server import Say, unanswered
from tests.support.supervisor import Supervisor, wait_until, write_agent

pytestmark = pytest.mark.heavy

SHIPPED = ["builder", "coder", "python-exec"]
PRICES = """\
import os


def total(order: dict, quantity: int = 1) -> float:
    # The rate is the operator's.
    rate = float(os.environ["RATE"])
    return order["Unit Price"] * quantity * rate


def share(parts: int) -> float:
    return 1 / parts
"""
PRICES_MANIFEST = """\
name: prices
version: 1.10  # as typed
environment: {RATE: "1"}
exports: [{name: total, handler: main:total}, {name: share, handler: main:share}]
"""


@pytest.fixture(scope="module")
def mail(tmp_path_factory):
    return tmp_path_factory.mktemp("mail")


@pytest.fixture(scope="module")
def sup(tmp_path_factory, model, mail):
    with mail_server(mail) as url:
        env = model.env | {"MCP_SERVERS": url}
        with Supervisor(tmp_path_factory.mktemp("par"), env=env, bundled=",".join(SHIPPED)) as it:
            yield it


@pytest.fixture(autouse=True)
def only_shipped_agents(sup, model):
    model.script()
    yield
    assert not [name for name in names(sup) if name.startswith("par-trial-")]
    for name in set(names(sup)) - set(SHIPPED):
        sup.http.delete(f"/v1/agents/{name}?purge=true")
    sup.result("builder", "clear_history")


def names(sup):
    return [each["name"] for each in sup.http.get("/v1/agents").json()["agents"]]


def test_a_sentence_about_data_becomes_a_deployed_agent_after_a_repair(sup, model, tmp_path):
    write_agent(tmp_path, "", files={"data/sales.csv": samples.SALES, "data/private.txt": "x"})
    model.script(samples.SALES_SPEC, coder_reply(samples.SALES_LOGIC, samples.SALES_TEST))
    flags = ["--dir", "./data", "--self-improve", "--deploy"]
    done = sup.cli("create", samples.SALES_SENTENCE, *flags, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    shown = ["[spec]", "[generate]", "[validate]", "KeyError: 'Revenue'", "by a rule: fixed"]
    places = [done.stderr.index(text) for text in [*shown, "[trial]", "[deploy]"]]
    assert places == sorted(places)
    assert 'row["revenue"]) for row in csv.DictReader(file)' in done.stdout
    assert "# one per region" in done.stdout
    assert "kept tests: warning: test_logic.py: 1 failed" in done.stderr
    assert not (tmp_path / "average-revenue/private.txt").exists()

    assert sup.status("average-revenue")["permissions"]["calls"] == ["python-exec"]
    assert sup.result("average-revenue", "run") == {"average": 200}
    fresh = {"files": {"sales.csv": "revenue\n1\n2\n"}}
    assert sup.result("average-revenue", "run", fresh) == {"average": 1.5}

    # The same command again has the lesson in its prompt, and replaces nothing.
    model.script(samples.SALES_SPEC, coder_reply(samples.SALES_LOGIC, samples.SALES_TEST))
    again = sup.cli("create", samples.SALES_SENTENCE, *flags, cwd=tmp_path)
    assert "KeyError: 'Revenue'" in model.requests[1].text
    assert again.returncode == 1
    assert "already deployed" in again.stderr
    assert (tmp_path / "average-revenue-2/logic.py").exists()

    # Its own failed runs can be repaired too, though its code runs in python-exec.
    run = finished_run(sup, "average-revenue", "run", {"files": {"sales.csv": "REVENUE\n4\n"}})
    proposed = sup.cli("repair", run["id"], input="n\n")
    assert 'row["REVENUE"]' in proposed.stdout, proposed.stderr


def test_a_sentence_about_mail_becomes_a_scheduled_workflow(sup, model, mail, tmp_path):
    stay_within_one(HOUR)  # Or its schedule would take the model's reply.
    (mail / "inbox/Lunch.txt").write_text("Noon on Friday?")
    invented = [samples.INBOX_STEPS[0] | {"tool": "read_inbox"}]
    model.script(samples.INBOX_SPEC, {"steps": invented}, {"steps": samples.INBOX_STEPS})
    flags = ["--deploy", "--example", '{"input": {"to": "me@example.com"}}']
    done = sup.cli("create", *flags, input=f"{samples.INBOX_SENTENCE}\n", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "What should the agent do?" in done.stderr
    assert "no server lists the tool read_inbox" in model.requests[2].text
    assert "step send: not run: send_mail fits its schema" in done.stderr
    assert not (mail / "sent.jsonl").exists()
    assert [each["cron"] for each in sup.status("inbox-summary")["schedules"]] == ["0 * * * *"]
    assert "to: me@example.com" in (tmp_path / "inbox-summary/agent.yaml").read_text()

    model.script(lambda request: f"Lunch: {'Noon on Friday?' in request.text}")
    run = finished_run(sup, "inbox-summary", "run", {"to": "me@example.com"})
    assert run["state"] == "succeeded", run
    sent = json.loads((mail / "sent.jsonl").read_text())
    assert sent == {"to": "me@example.com", "subject": "New mail", "body": "Lunch: True"}


@pytest.mark.parametrize("self_improve", [False, True])
def test_a_failure_that_only_the_deployment_shows_is_fed_back(sup, model, tmp_path, self_improve):
    # python-exec has a JSON form for any value, but a worker has none for a range.
    logic = "def run(n: int) -> object:\n    return {'numbers': range(n)}\n"
    test = "from logic import run\n\n\ndef test_it():\n    assert run(1)\n"
    spec = {
        "name": "count",
        "kind": "python",
        "inputs": [{"name": "n", "type": "integer", "example": 2}],
    }
    fix = fix_reply(logic.replace("range(n)", "list(range(n))"))
    model.script(spec, coder_reply(logic, test), fix)
    flags = ["-o", tmp_path / "out", *(["--self-improve"] if self_improve else [])]
    done = sup.cli("create", f"count up to n, {self_improve}", *flags)
    assert "imports and samples: passed" in done.stderr
    assert "is not JSON" in done.stderr.partition("[trial]")[2]
    assert done.returncode == (0 if self_improve else 1), done.stderr
    assert ("list(range(n))" in (tmp_path / "out/logic.py").read_text()) == self_improve
    assert ('passed: {"numbers": [0, 1]}' in done.stderr) == self_improve
    assert names(sup) == SHIPPED


def test_repair_deploys_only_on_the_users_word_and_rollback_undoes_it(sup, model, tmp_path):
    sup.deploy(write_agent(tmp_path / "prices", PRICES_MANIFEST, PRICES))
    sup.configure("prices", {"environment.RATE": "2"})
    given = {"order": {"unit_price": 5}, "quantity": 3}
    run = finished_run(sup, "prices", "total", given)

    unanswered = sup.cli("repair", run["id"], "-o", tmp_path / "fixed", input="")
    assert unanswered.returncode == 0, unanswered.stderr
    assert '+    return order["unit_price"] * quantity * rate' in unanswered.stdout
    assert sup.status("prices")["version"] == "1.10"
    assert "version: 1.10.1  # as typed" in (tmp_path / "fixed/agent.yaml").read_text()

    assert sup.cli("repair", run["id"], input="y\n").returncode == 0
    assert sup.status("prices")["version"] == "1.10.1"
    assert sup.result("prices", "total", given) == 30
    assert "did not recur" in sup.cli("repair", run["id"], "--yes").stderr
    assert sup.act("prices", "rollback")["version"] == "1.10"
    assert sup.call("prices", "total", given).status_code == 500
    assert model.requests == []


def test_repair_changes_nothing_without_a_fix_that_passed(sup, model, tmp_path):
    sup.deploy(write_agent(tmp_path, PRICES_MANIFEST, PRICES))
    good, bad, broken = (
        finished_run(sup, "prices", "share", {"parts": parts}) for parts in (1, "many", 0)
    )
    assert "has not failed" in sup.cli("repair", good["id"]).stderr
    assert "The fault is in the input" in sup.cli("repair", bad["id"], "--yes").stderr

    sup.http.put("/v1/agents/prices/secrets/KEY", json={"value": "hunter2"})
    assert "--with-secrets" in sup.cli("repair", broken["id"], "--yes").stderr
    tries = [f"def share(parts: int) -> float:\n    return {n} / parts\n" for n in (2, 1, 2)]
    model.script(*map(fix_reply, tries))
    done = sup.cli("repair", broken["id"], "--yes", "--with-secrets")
    assert (done.returncode, done.stderr.count("by the model: dropped")) == (1, 3), done.stderr
    assert 'main.py", line 11, in share' in model.requests[0].text
    assert sup.status("prices")["version"] == "1.10"


def test_a_workflows_fix_is_checked_but_its_tools_are_not_run(sup, model, mail, tmp_path):
    def workflow(to, tool="send_mail"):
        letter = {"to": to, "subject": "Hello", "body": "Hello"}
        return json.dumps({"steps": [{"id": "send", "tool": tool, "input": letter}]})

    manifest = "name: greeter\nversion: 1.0.0\nworkflow: workflow.yaml\nmodel: true\n"
    sup.deploy(
        write_agent(tmp_path, manifest, files={"workflow.yaml": workflow("{{ input.too }}")})
    )
    run = finished_run(sup, "greeter", "run", {"to": "you@example.com"})
    fixes = [workflow("{{ input.to }}", tool) for tool in ("post_mail", "send_mail")]
    model.script(*map(fix_reply, fixes))
    done = sup.cli("repair", run["id"], "--yes")
    assert done.returncode == 0, done.stderr
    assert "no server lists the tool post_mail" in done.stderr
    assert "so it was not run" in done.stderr
    assert not any("you@" in path.read_text() for path in mail.glob("sent.jsonl"))
    assert sup.result("builder", "list_history") == {"lessons": []}
    assert finished_run(sup, "greeter", "run", {"to": "you@example.com"})["state"] == "succeeded"


def test_a_repeated_error_is_fixed_from_memory_after_a_restart(sup, model):
    code = "def share(parts):\n    return 1 / parts\n"
    request = {"code": code, "function": "share", "input": [0]}
    model.script(fix_reply(code.replace("1 / parts", "1 / parts if parts else 0")))
    assert sup.result("builder", "execute_with_recovery", request)["result"] == 0
    sup.restart()
    answer = sup.result("builder", "execute_with_recovery", request)
    assert (answer["result"], answer["errors"][0]["fix_source"]) == (0, "memory")
    assert len(model.requests) == 1
    assert sup.result("builder", "list_history", token=sup.create_token("x")) == {"lessons": []}


def test_a_build_that_is_a_run_outlives_sigkill_of_its_worker_and_of_the_supervisor(sup, model):
    def asked(count):
        wait_until(lambda: len(model.requests) >= count, 120, sup.output)

    def costing(reply):
        return Say(json.dumps(reply), usage=(100, 10))

    spec = {"name": "square", "kind": "python", "inputs": [{"name": "n", "type": "integer"}]}
    doubling = "def run(n: int) -> int:\n    return n * 2\n"
    written = coder_reply(
        doubling, "from logic import run\n\n\ndef test_it():\n    assert run(2) == 4\n"
    )
    wrong, right = (costing(fix_reply(doubling.replace("* 2", end))) for end in ("+ 2", "* n"))
    examples = [{"input": {"n": 2}, "output": 4}, {"input": {"n": 3}, "output": 9}]
    request = {"description": "square a number", "examples": examples, "self_improve": True}
    with unanswered() as held:
        model.script(costing(spec), costing(written), held, wrong, held, right)
        run = runs.start(sup, "builder", "build_stream", request)
        asked(3)
        os.kill(sup.status("builder")["workers"][0]["pid"], signal.SIGKILL)
        asked(5)
        sup.restart(signal.SIGKILL)
        asked(6)
        built = durable.output(sup, run)

    # Only the two requests that were under way are sent again.
    bodies = [request.body for request in model.requests]
    assert [bodies.index(body) for body in bodies] == [0, 1, 2, 2, 4, 4]
    assert (built["valid"], built["errors"][-1]["outcome"]) == (True, "fixed")
    assert "n * n" in next(a["code"] for a in built["artifacts"] if a["filename"] == "logic.py")
    assert built["usage"]["output_tokens"] == 30  # The coder's are not among them.
    assert {each["uses"] for each in sup.result("builder", "list_history")["lessons"]} == {1}
