"""Questions and sleeps: who may answer, with what, and what a wait outlasts."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.durable import (
    MAIN,
    answer,
    deploy,
    done,
    failure,
    output,
    set_flag,
    steps,
    waiting,
)
from tests.support.runs import act, bearer, ended, events, get, listed, start
from tests.support.supervisor import Supervisor, wait_until


def approver(sup, label, *agents, **more):
    wanted = {"label": label, "approve": agents, **more}
    return sup.http.post("/v1/tokens", json=wanted).raise_for_status().json()


def test_an_answer_is_checked_taken_once_and_recorded(sup):
    run = start(sup, "shop", "refund")
    question = waiting(sup, run)["waiting_for"]
    assert question | {"id": 0} == {
        "id": 0,
        "kind": "ask",
        "name": "approve",
        "question": "Refund 40?",
        "schema": {"type": "boolean"},
        "by": "caller",
        "until": None,
    }
    assert answer(sup, run, "yes", name="approve").status_code == 422
    assert answer(sup, run, True, name="other").status_code == 409
    assert sup.http.post(f"/v1/runs/{run}/answer", json={"name": "approve"}).status_code == 422
    assert sup.http.post(f"/v1/runs/{run}/resume").status_code == 409
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: answer(sup, run, False, name="approve"), range(8)))
    assert sorted(reply.status_code for reply in replies) == [200] + [409] * 7
    assert output(sup, run)["paid"] is False
    assert done(sup, run) == ["look-up", "refused"]
    asked = steps(sup, run)[1]
    assert (asked["name"], asked["output"], asked["answered_by"]) == ("approve", False, "admin")
    told = [data.get("state", data) for _, event, data in events(sup, run) if event != "done"]
    assert told == [
        "queued",
        "running",
        {"amount": 40},
        "waiting",
        "queued",
        "running",
        "succeeded",
    ]


def test_a_sync_handler_waits_too_and_its_steps_stay_in_its_thread(sup):
    run = start(sup, "shop", "refund_sync")
    waiting(sup, run)
    answer(sup, run, True).raise_for_status()
    assert output(sup, run) == [True, True]
    assert done(sup, run) == ["look-up"]


def test_time_ends_a_sleep_and_a_question(sup):
    assert output(sup, start(sup, "shop", "nap", {"seconds": 0.1})) == 2
    late = start(sup, "shop", "refund", {"timeout": 0.1})
    assert output(sup, late) == "nobody answered"
    assert answer(sup, late, True).status_code == 409

    asleep = start(sup, "shop", "nap", {"seconds": 86400})
    assert waiting(sup, asleep)["waiting_for"]["kind"] == "sleep"
    assert answer(sup, asleep, True, name="nap").status_code == 409
    assert act(sup, asleep, "cancel")["waiting_for"] is None


def test_parallel_questions_are_answered_in_any_order(sup):
    run = start(sup, "shop", "panel")
    assert [wait["name"] for wait in waiting(sup, run)["waits"]] == ["legal", "code"]
    assert "Several questions are open" in answer(sup, run, "AB").text
    assert answer(sup, run, "ab", name="code").status_code == 422
    assert "$.amount" in answer(sup, run, {"approved": True, "amount": "1"}, name="legal").text
    answer(sup, run, "AB", name="code").raise_for_status()
    # A rule that the schema can't state is found by the handler, which asks again.
    answer(sup, run, {"approved": True, "amount": 1}, name="legal").raise_for_status()
    assert "it must be even" in waiting(sup, run)["waiting_for"]["question"]
    answer(sup, run, {"approved": True, "amount": 2}).raise_for_status()
    assert output(sup, run) == [{"approved": True, "amount": 2}, "AB", "meanwhile"]
    assert done(sup, run) == ["meanwhile"]


def test_only_another_approver_of_that_agent_sees_and_answers_its_question(sup):
    clerk, boss = approver(sup, "clerk", "shop"), approver(sup, "boss", "shop")
    strangers = [approver(sup, "auditor", "helper")["token"], sup.create_token("customer")]
    run = start(sup, "shop", "refund", {"by": "approver"}, token=clerk["token"])
    private = start(sup, "shop", "refund", token=clerk["token"])
    waiting(sup, run), waiting(sup, private)

    def status(path, token):
        return sup.http.get(f"/v1/runs/{path}", headers=bearer(token)).status_code

    assert [each["id"] for each in listed(sup, boss["token"], state="waiting")] == [run]
    assert [status(path, boss["token"]) for path in (run, private, f"{run}/input")] == [
        200,
        404,
        404,
    ]
    assert answer(sup, private, True, boss["token"]).status_code == 404
    for token in strangers:
        assert listed(sup, token) == []
        assert answer(sup, run, True, token).status_code == status(run, token) == 404
    own = answer(sup, run, True, clerk["token"])
    assert (own.status_code, "can't approve" in own.text) == (403, True)
    assert sup.call("helper", "echo", token=boss["token"]).status_code == 403

    answer(sup, run, True, boss["token"]).raise_for_status()
    assert output(sup, run)["paid"] is True
    assert steps(sup, run)[1]["answered_by"] == f"token:{boss['id']}"
    assert answer(sup, run, False, boss["token"]).status_code == 409
    assert (listed(sup, boss["token"]), status(run, boss["token"])) == ([], 404)


def test_an_approver_sees_no_question_that_is_for_the_caller(sup):
    deploy(sup, "court")
    judge = approver(sup, "judge", "court")["token"]
    run = start(sup, "court", "jury", {"by": ["caller", "approver"]})
    assert len(waiting(sup, run)["waits"]) == 2
    for seen in (
        *listed(sup, judge),
        sup.http.get(f"/v1/runs/{run}", headers=bearer(judge)).json(),
    ):
        assert seen["waits"] == [seen["waiting_for"]]
        assert seen["waiting_for"]["question"] == "1?"


def test_an_admin_cannot_approve_their_own_run(sup):
    run = start(sup, "shop", "refund", {"by": "approver"})
    waiting(sup, run)
    assert answer(sup, run, True).status_code == 403
    assert answer(sup, run, True, approver(sup, "deputy", admin=True)["token"]).status_code == 200


def test_a_run_whose_token_was_revoked_does_not_wake(sup):
    run = start(sup, "shop", "refund", token=sup.create_token("leaver"))
    waiting(sup, run)
    sup.http.delete("/v1/tokens/leaver").raise_for_status()
    assert answer(sup, run, True).json()["error"]["code"] == "token_revoked"
    assert (get(sup, run)["state"], done(sup, run)) == ("cancelled", ["look-up"])


def test_later_messages_do_not_overtake_one_that_waits(sup):
    deploy(sup, "inbox", subscriptions=[{"topic": "refunds", "export": "refund"}])
    first, second = (sup.http.post("/v1/topics/refunds").json()["runs"][0]["id"] for _ in "12")
    waiting(sup, first)
    output(sup, start(sup, "inbox", "quick"))
    assert get(sup, second)["state"] == "queued"
    answer(sup, first, True).raise_for_status()
    waiting(sup, second)
    sup.http.delete("/v1/agents/inbox").raise_for_status()
    assert ended(sup, second)["error"]["code"] == "agent_removed"


def test_the_operator_can_move_a_run_to_the_present_version(sup):
    deploy(sup, "moving")
    token = sup.create_token("mover")
    run = start(sup, "moving", "refund", token=token)
    waiting(sup, run)
    deploy(sup, "moving", "2.0.0")
    assert sup.http.post(f"/v1/runs/{run}/move", headers=bearer(token)).status_code == 403
    act(sup, run, "move")
    answer(sup, run, True).raise_for_status()
    assert output(sup, run) == {"paid": True, "version": "2.0.0"}
    assert sup.http.post(f"/v1/runs/{run}/move").status_code == 409


def test_an_old_version_does_not_get_back_the_keys_that_an_upgrade_took(sup):
    deploy(sup, "keyholder", model=True)
    run = start(sup, "keyholder", "keys")
    waiting(sup, run)
    deploy(sup, "keyholder", "2.0.0")
    answer(sup, run, True).raise_for_status()
    assert output(sup, run) == [True, False, "1.0.0"]


def test_a_run_whose_version_no_longer_starts_fails_and_can_be_resumed(sup):
    deploy(sup, "rotting", main=MAIN + "\nassert not os.path.exists('rotten'), 'It rotted.'")
    run = start(sup, "rotting", "refund")
    waiting(sup, run)
    deploy(sup, "rotting", "2.0.0")
    set_flag(sup, "rotting", "rotten")
    answer(sup, run, True).raise_for_status()
    error = failure(sup, run)
    assert (error["code"], "It rotted." in error["message"]) == ("version_unavailable", True)
    act(sup, run, "resume")
    assert output(sup, run) == {"paid": True, "version": "2.0.0"}


@pytest.mark.heavy
def test_a_wait_outlasts_two_upgrades_a_restart_retention_and_a_restore(tmp_path):
    def packages(sup):
        return len(list((sup.data_dir / "packages").iterdir()))

    with Supervisor(tmp_path / "first", "--run-retention", "0.2s") as sup:
        deploy(sup, "shop", idle_timeout="0.2s")
        token, boss = sup.create_token("clerk"), approver(sup, "boss", "shop")["token"]
        run = start(sup, "shop", "refund", {"by": "approver"}, token=token)
        waiting(sup, run)
        for version in ("2.0.0", "3.0.0", "4.0.0"):
            deploy(sup, "shop", version, without=["refund"], idle_timeout="0.2s")
        assert sup.wait_for_state("shop", "idle")["workers"] == []
        wait_until(lambda: packages(sup) == 3)
        sup.restart(signal.SIGKILL)
        short_lived = start(sup, "shop", "quick")
        wait_until(lambda: sup.http.get(f"/v1/runs/{short_lived}").status_code == 404)
        assert sup.cli("backup", tmp_path / "backup.tgz").returncode == 0

    second = Supervisor(tmp_path / "second")
    restored = second.cli("restore", tmp_path / "backup.tgz")
    assert restored.returncode == 0, restored.stderr
    with second as sup:
        assert sup.status("shop")["workers"] == []
        answer(sup, run, False, boss).raise_for_status()
        assert output(sup, run) == {"paid": False, "version": "1.0.0"}
        assert done(sup, run) == ["look-up", "refused"]
        assert sup.status("shop")["state"] == "idle"
        wait_until(lambda: packages(sup) == 2)


def test_a_stop_lets_the_step_under_way_end_and_begins_no_other(tmp_path):
    with Supervisor(tmp_path) as sup:
        deploy(sup, "shop")
        run = start(sup, "shop", "gated", {"flag": "open"})
        wait_until(lambda: "during" in done(sup, run))
        sup.process.terminate()
        wait_until(lambda: "Stopping after" in sup.output())
        set_flag(sup, "shop", "open")
        assert sup.process.wait(60) == 0
        assert (sup.workspace("shop") / run).read_text().split() == ["before", "during"]
        sup.start()
        assert output(sup, run) == ["after", "1.0.0"]
        assert done(sup, run) == ["before", "during", "after"]
