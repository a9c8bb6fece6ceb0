"""One agent's backlog of runs is that agent's alone."""

import pytest

from tests.support.runs import act, deploy, ended, get, listed, start, try_start
from tests.support.supervisor import Supervisor, wait_until

pytestmark = pytest.mark.heavy
HALF_A_MEGABYTE = {"text": "x" * 2**19}


@pytest.fixture
def sup(tmp_path):
    with Supervisor(tmp_path, "--max-run-storage", "2MB") as supervisor:
        for name in ("stuck", "neighbour"):
            deploy(supervisor, name, subscriptions=[{"topic": "news", "export": "echo"}])
        supervisor.act("stuck", "stop")
        yield supervisor


def fill(sup, agent):
    replies = [try_start(sup, agent, "echo", HALF_A_MEGABYTE) for _ in range(6)]
    assert [reply.status_code for reply in replies] == [202] * 4 + [429] * 2
    assert f"{agent} already has" in replies[-1].text and "--max-run-storage" in replies[-1].text


def test_only_the_agent_with_the_backlog_is_refused_and_loses_results(sup):
    earlier = ended(sup, start(sup, "neighbour", "echo", {"n": 1}))
    fill(sup, "stuck")
    later = ended(sup, start(sup, "neighbour", "echo", {"n": 2}))
    sup.act("stuck", "start")
    wait_until(lambda: sup.status("stuck")["runs"] == {"succeeded": 1})
    assert listed(sup, agent="neighbour") == [earlier, later]
    assert try_start(sup, "stuck", "echo").status_code == 202


def test_a_stuck_subscriber_holds_up_no_other_and_its_message_can_be_resumed(sup):
    fill(sup, "stuck")
    reply = sup.http.post("/v1/topics/news", json={"n": 1})
    delivered, refused = reply.raise_for_status().json()["runs"]
    assert ended(sup, delivered["id"])["output"] == {"n": 1}
    assert (refused["state"], refused["error"]["code"]) == ("failed", "overloaded")
    assert sup.http.post(f"/v1/runs/{refused['id']}/resume").status_code == 429

    for run in listed(sup, agent="stuck", state="queued")[:1]:
        act(sup, run["id"], "cancel")
    act(sup, refused["id"], "resume")
    assert get(sup, refused["id"])["state"] == "queued"


def test_a_topic_whose_every_subscriber_is_stuck_refuses_the_publisher(sup):
    sup.act("neighbour", "stop")
    for name in ("stuck", "neighbour"):
        fill(sup, name)
    assert sup.http.post("/v1/topics/news", json={}).status_code == 429
    assert listed(sup, source="topic") == []


def test_an_agents_newest_result_stays_long_enough_to_be_fetched(sup):
    for name in ("second", "third"):
        deploy(sup, name)
    for name in ("neighbour", "second"):
        ended(sup, start(sup, name, "echo", {"text": "x" * 3 * 2**17}))
    older = ended(sup, start(sup, "third", "echo"))
    newest = start(sup, "third", "echo", HALF_A_MEGABYTE)
    wait_until(lambda: sup.http.get(f"/v1/runs/{older['id']}").status_code == 404)
    assert get(sup, newest)["output"] == HALF_A_MEGABYTE
    assert [len(listed(sup, agent=name)) for name in ("neighbour", "second")] == [1, 1]
