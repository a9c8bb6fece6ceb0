"""Steps are stored once, and replayed after a crash."""

import pytest

from tests.support.durable import answer, deploy, done, failure, output, set_flag, steps
from tests.support.runs import act, get, listed, reaches, start


def test_results_and_errors_come_back_with_their_types(sup):
    run = start(sup, "shop", "typed")
    assert output(sup, run) == {
        "same": True,
        "errors": [
            ["Declined", "pay was declined: not yet", "not yet"],
            ["FileNotFoundError", "[Errno 2] No such file or directory: '/missing'", None],
            ["KeyError", "'key'", None],
        ],
    }
    assert get(sup, run)["attempt"] == 2
    assert done(sup, run) == ["value"] * 10 + ["pay"]
    listing = steps(sup, run)
    assert [step["output"] for step in listing[:3]] == [
        {"x": 1},
        {"approved": True, "amount": 0},
        [1, 2],
    ]
    assert listing[-1]["error"] == {"type": "KeyError", "message": "'key'"}


def test_steps_are_listed_in_pages(sup):
    run = start(sup, "shop", "quick", {"n": 3})
    output(sup, run)
    page = sup.http.get(f"/v1/runs/{run}/steps", params={"limit": 2}).json()
    rest = sup.http.get(f"/v1/runs/{run}/steps", params={"after": page["next"]}).json()
    assert [step["output"] for step in page["steps"] + rest["steps"]] == [0, 1, 2]
    assert rest["next"] is None
    (last,) = rest["steps"]
    assert (last["name"], last["input"], last["error"]) == (
        "count",
        {"args": [2], "kwargs": {}},
        None,
    )
    assert last["started_at"] <= last["ended_at"]


def test_like_steps_of_parallel_tasks_are_not_mixed_up(sup):
    run = start(sup, "shop", "fan_out")
    assert output(sup, run) == [[f"{name}1", f"{name}2"] for name in "abcd"]
    assert len(done(sup, run)) == 8


def test_a_replay_sees_the_same_race_and_the_same_timeouts(sup):
    run = start(sup, "shop", "race")
    order = output(sup, run)
    assert (sorted(order[:2]), order[2:]) == (["quick", "slow"], ["timed out"])
    assert sorted(done(sup, run)) == ["late", "quick", "report", "slow"]
    states = {step["name"]: step["state"] for step in steps(sup, run)}
    assert states["never"] == states["late"] == "cancelled"


def test_steps_in_a_pool_of_threads_match_by_their_arguments(sup):
    run = start(sup, "shop", "pooled")
    assert output(sup, run) == [1, 4, 9]
    assert sorted(done(sup, run)) == ["1", "2", "3"]


@pytest.mark.parametrize(
    ("how", "asked"),
    [
        ("name", "ship"),
        ("input", "charge"),
        ("return", None),
        pytest.param("branch", "ship", marks=pytest.mark.heavy),
    ],
)
def test_a_replay_that_takes_another_path_fails_and_names_both_steps(sup, how, asked):
    run = start(sup, "shop", "wander", {"how": how})
    error = failure(sup, run)
    assert (error["code"], error["details"]) == (
        "replay_diverged",
        {"stored": "charge", "asked": asked},
    )
    assert all(repr(name) in error["message"] for name in ("charge", asked) if name)
    assert done(sup, run) == ["first", "charge"]


def test_a_resume_takes_the_failed_step_again_on_the_fixed_version(sup):
    deploy(sup, "mended")
    run = start(sup, "mended", "fragile", {"flag": "fixed"})
    assert "pay was declined" in failure(sup, run)["message"]
    assert [step["name"] for step in steps(sup, run)] == ["optional", "fallback", "pay", "alert"]
    deploy(sup, "mended", "1.0.1")
    set_flag(sup, "mended", "fixed")
    act(sup, run, "resume")
    assert output(sup, run) == ["pay", "1.0.1"]
    # The failure that the handler got over is replayed, although that step would now succeed.
    assert done(sup, run) == ["optional", "fallback", "pay", "alert", "pay"]


def test_a_step_that_is_taken_again_holds_up_no_stored_one(sup):
    run = start(sup, "shop", "limited", {"flag": "unlimited"})
    failure(sup, run)
    set_flag(sup, "shop", "unlimited")
    act(sup, run, "resume")
    assert output(sup, run) == ["a", "b"]
    assert done(sup, run) == ["a", "b", "a"]


def test_the_step_under_way_runs_again_with_the_same_key(sup):
    run = start(sup, "shop", "keyed")
    output(sup, run)
    first, again, second = done(sup, run)
    assert first == again != second


def test_the_list_of_steps_shows_no_secret(sup):
    deploy(sup, "secretive")
    sup.http.put("/v1/agents/secretive/secrets/KEY", json={"value": "open-sesame"})
    run = start(sup, "secretive", "log_in")
    assert output(sup, run) is True
    shown = steps(sup, run)[0]["output"]["auth"]
    assert shown.startswith("Bearer ") and "open-sesame" not in shown


def test_a_durable_export_that_is_called_as_a_tool_is_started_once(sup):
    deploy(sup, "teller")
    deploy(sup, "customer", calls=["teller"])
    run = start(sup, "customer", "use_tool", {"name": "teller__refund"})
    assert failure(sup, run)["code"] == "tool_failed"
    (callee,) = listed(sup, agent="teller")
    answer(sup, callee["id"], True).raise_for_status()
    output(sup, callee["id"])
    act(sup, run, "resume")
    assert output(sup, run)["paid"] is True


def test_calls_streams_and_messages_are_steps(sup):
    input = {"agent": "helper", "export": "refuse", "crashes": 1}
    called = start(sup, "shop", "relay", input)
    assert output(sup, called) == {"code": "no_luck", "details": {"why": 1}}
    assert [step["name"] for step in steps(sup, called)] == ["call helper.refuse"]

    for enough, count in ((0, 3), (2, 2)):
        input = {"agent": "helper", "export": "count", "input": {"to": 3}, "enough": enough}
        heard = start(sup, "shop", "listen", input)
        expected = [f'{{"n": {n}}}' for n in range(1, count + 1)]
        assert output(sup, heard) == done(sup, heard) == expected

    published = output(sup, start(sup, "shop", "announce", {"topic": "news"}))
    assert [run["id"] for run in listed(sup, agent="helper", source="topic")] == published


def test_crashes_with_no_step_between_them_are_rationed(sup):
    run = start(sup, "shop", "doomed")
    ended = reaches(sup, run, "interrupted")
    assert (ended["attempt"], ended["error"]["code"]) == (4, "worker_died")
    assert done(sup, run) == ["first"]


@pytest.mark.heavy
def test_the_timeout_counts_from_the_last_step(sup):
    deploy(sup, "hasty", timeout="3s")
    assert output(sup, start(sup, "hasty", "patient", {"n": 8})) == 8
    run = start(sup, "hasty", "gated", {"flag": "open"})
    assert failure(sup, run)["code"] == "timeout"
    set_flag(sup, "hasty", "open")
    act(sup, run, "resume")
    assert output(sup, run) == ["after", "1.0.0"]
    assert done(sup, run) == ["before", "during", "during", "after"]


@pytest.mark.parametrize(
    ("how", "code", "advice"),
    [
        ("large", "too_large", "Keep large data in a file"),
        ("local", "unstorable_result", "Return JSON data"),
        pytest.param("history", "too_many_steps", "at most 100,000 steps", marks=pytest.mark.heavy),
        ("nested", "handler_error", "can't be used inside a step"),
        ("schema", "invalid_schema", "'odd'"),
        ("forever", "handler_error", "up to 100 years"),
    ],
)
def test_what_cannot_be_stored_fails_with_the_fix(sup, how, code, advice):
    error = failure(sup, start(sup, "shop", "misuse", {"how": how}))
    assert error["code"] == code
    assert advice in error["message"]


def test_a_step_needs_a_durable_export(sup):
    assert "needs `durable: true`" in failure(sup, start(sup, "shop", "plain"))["message"]
