"""A sentence becomes a workflow, through the real builder and a scripted model."""

import httpx
import pytest

pytestmark = pytest.mark.cluster

DESCRIPTION = "Write a greeting to a file."
SPEC = {"name": "greeter", "kind": "workflow", "description": "Greets."}


def steps(text):
    return {"steps": [{"id": "save", "write": "greeting.txt", "input": text}]}


def edit(site, name, text):
    site.cluster.patch("configmaps", f"{name}-code", data={"workflow.yaml": text})


def wait_for_greeting(site, text):
    file = site.kubelet.folder / "claims/greeter-workspace/greeting.txt"
    site.wait(lambda: file.exists() and file.read_text() == text)


def test_a_language_agent_is_built_once_edited_rebuilt_and_deleted(site):
    cluster, model = site.cluster, site.model
    model.script(SPEC, steps("Hello"))
    spec = {"description": DESCRIPTION, "model": "small", "schedule": {"cron": "* * * * * *"}}
    cluster.create("LanguageAgent", "greeter", spec=spec)
    site.wait_for("languageagents", "greeter")
    assert DESCRIPTION in model.requests[0].text
    assert "Hello" in cluster.get("configmaps", "greeter-code")["data"]["workflow.yaml"]
    wait_for_greeting(site, "Hello")
    (pod,) = site.pods("greeter")
    process = site.kubelet.container(pod).process

    edited = {"workflow.yaml": "steps: [{id: save, write: greeting.txt, input: Edited}]"}
    replacement = {"metadata": {"name": "greeter-code"}, "data": edited}
    cluster.http.put(cluster.path("configmaps", "greeter-code"), json=replacement)
    wait_for_greeting(site, "Edited")
    site.restart_operator()
    cluster.patch("languageagents", "greeter", spec={"schedule": {"cron": "*/2 * * * * *"}})
    site.wait_for("languageagents", "greeter")
    assert "Edited" in cluster.get("configmaps", "greeter-code")["data"]["workflow.yaml"]

    edit(site, "greeter", "steps: [{id: save, wirte: greeting.txt}]")
    assert "wirte" in site.wait_for("languageagents", "greeter", "InvalidWorkflow")
    cluster.delete("configmaps", "greeter-code")
    wait_for_greeting(site, "Hello")
    assert len(model.requests) == 2

    model.script(SPEC, steps("Bonjour"))
    cluster.patch("languageagents", "greeter", spec={"description": "Greet in French."})
    wait_for_greeting(site, "Bonjour")

    cluster.patch("languageagents", "greeter", spec={"schedule": {"cron": "0 0 1 1 *"}})
    site.wait_for("languageagents", "greeter")
    model.script(default="Salut")
    edit(site, "greeter", "steps: [{id: ask, instruction: Greet me.}]")
    url = f"http://{pod['status']['podIP']}:8001/exports/run"
    site.wait(lambda: httpx.post(url, timeout=60, trust_env=False).json()["result"] == "Salut")
    assert model.requests[-1].body["model"] == "small"
    assert model.requests[-1].headers["authorization"] == "Bearer model-key"
    assert site.kubelet.container(site.pods("greeter")[0]).process is process

    cluster.delete("languageagents", "greeter")
    site.wait(lambda: site.children("greeter") == {"persistentvolumeclaims/greeter-workspace"})


def test_a_failed_build_says_why_and_waits_for_a_new_spec(site):
    cluster, model = site.cluster, site.model
    model.script(default=SPEC | {"missing_tools": ["reading mail"]})
    cluster.create("LanguageAgent", "mail", spec={"description": "Read my mail."})
    assert "reading mail" in site.wait_for("languageagents", "mail", "BuildFailed")
    site.wait(lambda: ("Warning", "BuildFailed") in site.events("mail"))

    cluster.patch("languageagents", "mail/status", status={"conditions": []})
    site.restart_operator()
    site.wait_for("languageagents", "mail", "BuildFailed")
    assert len(model.requests) == 1 and site.children("mail") == set()

    cluster.patch("languageagents", "mail", spec={"schedule": {"cron": "daily"}})
    assert "spec.schedule.cron" in site.wait_for("languageagents", "mail", "InvalidSchedule")
    cluster.delete("languageagents", "mail")
