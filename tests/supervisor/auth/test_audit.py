"""The audit trail: every change has one event, in the change's commit, with no secret in it."""

import asyncio
import contextlib
import json
import signal
import sqlite3
from datetime import UTC, datetime

import pytest

from par_supervisor.store import audit
from par_supervisor.store.audit import Action, AuditTrail
from par_supervisor.store.database import open_database
from par_supervisor.store.writer import Writer
from par_wire.errors import AgentError
from tests.supervisor.auth.delegation_agents import (
    deploy,
    events,
    folder_of,
    make_token,
    new_name,
    routes,
)
from tests.support import runs
from tests.support.runs import bearer
from tests.support.supervisor import Supervisor, package_bytes

SECRET = "hunter2-hunter2"
# Routes that change nothing that an operator looks after, or that another test shows audited.
NOT_HERE = {
    ("POST", "/v1/runs"): "A call. The run itself records who started it",
    ("POST", "/v1/topics/{topic}"): "The same",
    ("POST", "/v1/session"): "The dashboard's test_sign_in.py",
    ("POST", "/v1/session/links"): "The same",
    ("DELETE", "/v1/session"): "The same",
}


@pytest.fixture(scope="module")
def sup(tmp_path_factory):
    supervisor = Supervisor(tmp_path_factory.mktemp("audit"))
    supervisor.flags += ["--packages", str(folder_of(supervisor, "offered"))]
    with supervisor:
        yield supervisor


def every_change(sup, name):
    """Yields the action, the route and the request's arguments. Add a new route here."""
    agent, path = "/v1/agents/{name}", {"name": name}

    def package(version):
        return {"content": package_bytes(folder_of(sup, name, version))}

    def run(export, state):
        path["run_id"] = runs.start(sup, name, export)
        runs.reaches(sup, path["run_id"], state)

    overrides = {"set": [f"environment.TOKEN={SECRET}", "timeout=9s"]}
    yield "deploy", "POST", "/v1/agents", path, package("1.0.0") | {"params": overrides}
    yield "deploy", "POST", "/v1/agents", path, package("2.0.0") | {"params": {"canary": 10}}
    for action in ("promote", "rollback", "restart", "stop"):
        yield action, "POST", f"{agent}/{action}", path, {}
    config = {"environment": f"{{TOKEN: {SECRET}}}"}
    yield "config", "PATCH", f"{agent}/config", path, {"json": config}
    path["key"] = "KEY"
    yield "secret.set", "PUT", agent + "/secrets/{key}", path, {"json": {"value": SECRET}}
    yield "secret.remove", "DELETE", agent + "/secrets/{key}", path, {}
    entry = {"config": {"environment.OTHER": SECRET}, "secrets": {"KEY": SECRET}}
    yield "apply", "PUT", agent, path, {"content": json.dumps(entry) + "\n"}
    yield "start", "POST", f"{agent}/start", path, {}
    run("ask", "waiting")
    yield "run.move", "POST", "/v1/runs/{run_id}/move", path, {}
    yield "run.answer", "POST", "/v1/runs/{run_id}/answer", path, {"json": {"value": "yes"}}
    run("pause", "paused")
    yield "run.resume", "POST", "/v1/runs/{run_id}/resume", path, {}
    run("pause", "paused")
    yield "run.cancel", "POST", "/v1/runs/{run_id}/cancel", path, {}
    yield "remove", "DELETE", agent, path, {}
    yield "token.create", "POST", "/v1/tokens", {}, {"json": {"label": name}}
    yield "token.revoke", "DELETE", "/v1/tokens/{id_or_label}", {"id_or_label": name}, {}
    yield "backup", "POST", "/v1/backup", {}, {}
    yield "reload", "POST", "/v1/reload", {}, {}
    yield "trial", "POST", "/v1/trials", {}, {}
    yield "sign-in", "POST", "/v1/session", {}, {}
    yield "sign-in.link", "POST", "/v1/session/links", {}, {"json": {}}
    yield "sign-out", "DELETE", "/v1/session", {}, {}


@pytest.mark.heavy
def test_every_route_that_changes_something_leaves_one_event(sup):
    name, operator = new_name(), make_token(sup, admin=True)
    headers, covered = bearer(operator["token"]), set()
    for action, method, route, path, arguments in every_change(sup, name):
        began, last = datetime.now(UTC), events(sup, limit=1)[0]["id"]
        with sup.http.stream(method, route.format(**path), headers=headers, **arguments) as reply:
            assert reply.is_success, reply.read()
            next(reply.iter_bytes()) if action == "trial" else reply.read()
            (event,) = [each for each in events(sup) if each["id"] > last]
        who = (f"token:{operator['id']}", operator["label"])
        assert (event["action"], event["principal"], event["label"]) == (action, *who)
        assert event["error"] is None and (event["agent"] == name) == ("name" in path)
        assert began <= datetime.fromisoformat(event["time"]) <= datetime.now(UTC)
        if action == "sign-in":
            headers = bearer(reply.json()["key"])
        covered.add((method, route))
    changing = {(method, path) for method, path in routes(sup) if method != "GET"}
    assert changing - covered - set(NOT_HERE) == set(), "Audit these: see store/audit.py"

    sup.http.delete(f"/v1/tokens/{operator['id']}").raise_for_status()
    trail = events(sup, agent=name)[::-1]
    assert {event["label"] for event in trail} == {operator["label"]}
    assert trail[0]["details"]["set"] == {"environment.TOKEN": "(hidden)", "timeout": "9s"}
    assert [event["details"]["version"] for event in trail[:4]] == [
        "1.0.0",
        "2.0.0",
        "2.0.0",
        "1.0.0",
    ]
    assert [e["details"]["value"] for e in trail if e["action"] == "run.answer"] == ["yes"]
    whole = json.dumps(events(sup, limit=1000))
    assert SECRET not in whole and operator["token"] not in whole


@pytest.mark.heavy
def test_no_secret_gets_in_by_a_failure_an_answer_or_a_mistake(sup):
    deploy(sup, name := new_name()).raise_for_status()
    refused = sup.http.put(f"/v1/agents/{name}/secrets/KEY", json={"value": f"bad-{SECRET}"})
    assert SECRET.upper() in refused.text
    runs.reaches(sup, run_id := runs.start(sup, name, "ask", {"by": "caller"}), "waiting")
    runs.act(sup, run_id, "answer", value=SECRET)
    assert sup.http.delete(f"/v1/tokens/{SECRET}").status_code == 404
    mistaken = {"API_KEY": SECRET, "settings.key": SECRET}
    assert sup.http.patch("/v1/agents/offered/config", json=mistaken).status_code == 422
    trail = events(sup, agent=name)
    outcomes = [(event["action"], event["error"]) for event in trail]
    assert outcomes == [("run.answer", None), ("secret.set", "start_failed"), ("deploy", None)]
    assert SECRET not in json.dumps(events(sup, limit=1000)).lower()

    first = sup.cli("audit", name, "--limit", "2")
    assert "admin  secret.set" in first.stdout and "FAILED (start_failed) key=KEY" in first.stdout
    rest = sup.cli("audit", name, "--json", "--before", first.stderr.split()[-1])
    assert json.loads(rest.stdout) == {"events": trail[2:], "next": None}


@pytest.mark.heavy
def test_what_par_deploys_is_recorded_once_and_outlasts_a_kill(sup):
    sup.restart(signal.SIGKILL)
    (event,) = [each for each in events(sup, agent="offered") if each["principal"] == "par"]
    assert event["action"] == "deploy"
    assert event["details"]["source"] == "--packages"


def with_trail(folder, use):
    async def main():
        writer = Writer(folder / "par.db")
        with contextlib.closing(open_database(folder / "par.db")) as db:
            try:
                await use(AuditTrail(db, writer), db)
            finally:
                await writer.close()

    asyncio.run(main())


def test_a_change_and_its_event_are_stored_together_or_not_at_all(tmp_path):
    def change(db):
        db.execute("INSERT INTO allowances VALUES ('one', '')")

    def refuse(db):
        raise AgentError("forbidden", "No.", 403)

    async def use(trail, db):
        def stored():
            errors = [event["error"] for event in trail.page(None, None, 9)]
            return db.execute("SELECT count(*) FROM allowances").fetchall()[0][0], errors

        with pytest.raises(AgentError):
            async with trail.performing(Action("admin", "deploy", in_commit=refuse)):
                await trail.write(change)
        assert stored() == (0, ["forbidden"])
        db.execute("CREATE TRIGGER no BEFORE INSERT ON audit BEGIN SELECT raise(ABORT, 'no'); END")
        async with trail.performing(Action("admin", "deploy")):
            with pytest.raises(sqlite3.IntegrityError):
                await trail.write(change)
            assert stored() == (0, ["forbidden"])
            db.execute("DROP TRIGGER no")
            await trail.write(change)
            assert stored() == (1, [None, "forbidden"])
        assert stored() == (1, [None, "forbidden"])

    with_trail(tmp_path, use)


def test_the_trail_is_bounded_and_one_principal_cannot_flush_it(tmp_path, monkeypatch):
    monkeypatch.setattr(audit, "KEPT", 6)
    monkeypatch.setattr(audit, "KEPT_ALIKE", 3)

    async def use(trail, db):
        def kept():
            return [event["principal"] for event in trail.page(None, None, 99)]

        for principal in ["admin", *["busy"] * 20]:
            audit.record(db, Action(principal, "restart", details={"long": "x" * 10**5}))
        assert kept() == ["busy"] * 3 + ["admin"]
        assert trail.page(None, None, 1)[0]["details"] == {"long": "(too long to keep)"}
        for principal in "abcdefgh":
            audit.record(db, Action(principal, "restart"))
        assert kept() == list("hgfedc")

    with_trail(tmp_path, use)
