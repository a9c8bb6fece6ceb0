"""The manual's example through all six agents, with the supervisor killed halfway."""

import re
import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support import runs
from tests.support.model_server import ScriptedModel, unanswered
from tests.support.supervisor import REPO, Supervisor, wait_until
from tests.support.team import parser_replies
from tests.support.web import Web

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(600)]

TEAM = "router,orchestrator,planner,research,coder,python-exec,memory"


def test_killed_halfway_it_finishes_and_repeats_no_finished_task(tmp_path):
    [goal] = re.findall(r'"message": "(.*)"', (REPO / "docs/agents/orchestrator.md").read_text())
    plan, findings, code = parser_replies()
    with (
        Web() as web,
        ScriptedModel() as model,
        ThreadPoolExecutor(1) as client,
        Supervisor(tmp_path, env=model.env, bundled=TEAM) as sup,
        unanswered() as silence,
    ):
        sup.configure("research", web.config)
        sup.configure("memory", {"settings.embedding_model": "off"})
        model.script(plan, findings, silence, code)
        routed = client.submit(sup.call, "router", "route", {"message": goal})
        [run] = wait_until(lambda: runs.listed(sup, agent="orchestrator"), 120)

        def is_halfway():
            """Research and memory are done, and the coder waits for the model."""
            steps = sup.http.get(f"/v1/runs/{run['id']}/steps").json()["steps"]
            ended = {step["name"] for step in steps if step["ended_at"]}
            return "tool memory__remember" in ended and len(model.requests) == 3

        wait_until(is_halfway, 120, lambda: runs.get(sup, run["id"]))
        sup.restart(signal.SIGKILL)
        assert isinstance(routed.exception(), httpx.TransportError)

        wait_until(lambda: runs.get(sup, run["id"])["finished_at"], 300)
        run = runs.get(sup, run["id"])
        output = run["output"]
        assert (run["attempt"], output["status"]) == (2, "completed"), output
        assert [each["filename"] for each in output["artifacts"]] == ["tlv.py", "test_tlv.py"]
        tasks = {task["id"]: task["output"] for task in output["tasks"]}
        assert tasks["code"]["checks"]["tests_passed"]
        assert f"Source: {web.links[0]}" in output["answer"]

        assert (len(web.queries), web.site.paths.count("/tlv-7"), len(model.requests)) == (1, 1, 4)
        assert tasks["find"]["answer"] in model.requests[-1].text
        [memory] = sup.result("memory", "recall", {"query": "TLV-7"})["memories"]
        assert (memory["id"], memory["text"]) == (tasks["keep"]["id"], tasks["find"]["answer"])
        # Agents that idle begin idle, so nothing has called these two since the restart.
        assert sup.status("research")["state"] == sup.status("planner")["state"] == "idle"
