"""What an Agent becomes, and what it says when it can't."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

pytestmark = pytest.mark.cluster

CODE = """
from par_worker import Context

def save(ctx: Context):
    with ctx.state.edit() as values:
        values["saves"] = values.get("saves", 0) + 1
    return [ctx.agent.version, ctx.state["saves"]]
"""


def package(site, name, more="", version="1.0.0", code=CODE):
    exports = 'exports: [{name: save, handler: "main:save"}]'
    return site.publish(f"name: {name}\nversion: {version}\n{exports}\n{more}", code)


def save(site, name):
    with site.client(name) as client:
        return client.post(f"/agents/{name}/exports/save").json()


def gapless(site, name):
    conditions = site.cluster.get("agents", name)["status"]["conditions"]
    return next((it["status"], it["reason"]) for it in conditions if it["type"] == "GaplessUpgrade")


def keep_calling(site, name, done):
    """Returns the replies, up to the first after `done` is set."""
    replies = []
    with site.client(name) as client:
        while True:
            is_last = done.wait(0.05)
            replies.append(client.post(f"/agents/{name}/exports/save").raise_for_status().json())
            if is_last:
                return replies


def test_an_agent_is_created_broken_mended_scaled_and_deleted(site):
    cluster = site.cluster
    first = package(site, "notes")
    cluster.create("Agent", "notes", spec={"package": first})
    site.wait_for("agents", "notes")
    assert save(site, "notes") == ["1.0.0", 1]
    (rule,) = cluster.get("ingresses", "notes")["spec"]["rules"]
    assert (rule["host"], rule["http"]["paths"][0]["path"]) == (
        "agents.example.com",
        "/agents/notes",
    )
    (container,) = site.pods("notes")[0]["spec"]["containers"]
    assert container["resources"]["limits"] == {"cpu": "1500m", "memory": "896Mi"}
    assert "1.0.0" in cluster.tool("kubectl", "get", "agents").stdout

    broken = package(site, "notes", version="2.0.0", code="raise RuntimeError('no luck')\n" + CODE)
    (pod,), done = site.pods("notes"), Event()
    with ThreadPoolExecutor() as pool:
        calling = pool.submit(keep_calling, site, "notes", done)
        try:
            cluster.patch("agents", "notes", spec={"package": broken})
            assert "RuntimeError: no luck" in site.wait_for("agents", "notes", "UpgradeFailed")
            assert save(site, "notes")[0] == "1.0.0"
            newer = {"package": package(site, "notes", version="1.1.0"), "config": {"timeout": "9"}}
            cluster.patch("agents", "notes", spec=newer)
            site.wait_for("agents", "notes")
        finally:
            done.set()
    saves = len(calling.result()) + 2
    assert calling.result()[-1] == ["1.1.0", saves]
    with site.client("notes") as client:
        assert client.get("/v1/agents/notes/config").json()["overrides"] == {"timeout": "9"}
    assert site.pods("notes")[0]["metadata"]["uid"] == pod["metadata"]["uid"]
    assert gapless(site, "notes") == ("True", "InPlace")

    larger = {"limits": {"memory": "1Gi"}}
    cluster.patch("agents", "notes", spec={"package": broken, "resources": larger})
    assert "RuntimeError: no luck" in site.wait_for("agents", "notes", "PodFailed")
    assert gapless(site, "notes") == ("False", "PodReplaced")
    site.wait(lambda: {("Normal", "Ready"), ("Warning", "PodFailed")} <= site.events("notes"))

    cluster.patch("agents", "notes", spec={"package": first})
    site.wait_for("agents", "notes")
    assert save(site, "notes") == ["1.0.0", saves + 1]

    cluster.patch("agents", "notes", spec={"autoscaling": {"maxReplicas": 5}, "route": False})
    site.wait_for("agents", "notes")
    assert "Read-only file system" in save(site, "notes")["error"]["message"]
    assert cluster.get("horizontalpodautoscalers", "notes")["spec"]["maxReplicas"] == 5
    assert cluster.get("ingresses", "notes") is None
    assert gapless(site, "notes") == ("True", "Rolling")

    cluster.delete("agents", "notes")
    site.wait(lambda: site.children("notes") == {"persistentvolumeclaims/notes-data"})


def test_the_operator_leaves_the_count_to_an_autoscaler_and_undoes_other_changes(site):
    cluster = site.cluster
    unset = [{"name": "KEY", "secretKeyRef": {"name": "nowhere", "key": "k"}}]
    spec = {"package": package(site, "held"), "secrets": unset, "autoscaling": {"maxReplicas": 4}}
    cluster.create("Agent", "held", spec=spec)
    assert "nowhere" in site.wait_for("agents", "held", "CreateContainerConfigError")

    cluster.patch("deployments", "held", spec={"replicas": 3, "revisionHistoryLimit": 9})
    site.wait(lambda: cluster.get("deployments", "held")["spec"]["revisionHistoryLimit"] == 2)
    assert cluster.get("deployments", "held")["spec"]["replicas"] == 3

    cluster.patch("agents", "held", spec={"autoscaling": None, "replicas": 0})
    site.wait_for("agents", "held")
    assert cluster.get("deployments", "held")["spec"]["strategy"] == {"type": "Recreate"}
    assert cluster.get("horizontalpodautoscalers", "held") is None
    cluster.delete("agents", "held")


@pytest.mark.parametrize(
    ("name", "manifest", "changes", "reason", "said"),
    [
        ("sum", "", {"sha256": "0" * 64}, "ChecksumMismatch", "0" * 64),
        ("gone", "", {"url": "http://10.244.0.1:9000/no?key=hush"}, "DownloadFailed", "404"),
        ("keyed", "secrets: [API_KEY]", {}, "MissingSecret", "API_KEY"),
        ("typo", "", {"config": {"timeuot": "1s"}}, "InvalidConfig", "timeout"),
        ("undo", "", {"config": {"auto_rollback": "true"}}, "InvalidConfig", "auto_rollback"),
        ("sticky", "affinity: session_id", {"replicas": 2}, "PodLocalState", "session_id"),
    ],
)
def test_a_refused_agent_says_why_and_makes_nothing(site, name, manifest, changes, reason, said):
    spec = {"package": package(site, name, manifest)}
    (spec["package"] if changes.keys() <= {"sha256", "url"} else spec).update(changes)
    site.cluster.create("Agent", name, spec=spec)
    message = site.wait_for("agents", name, reason)
    assert said in message and "hush" not in message
    site.wait(lambda: ("Warning", reason) in site.events(name))
    assert site.children(name) == set()
    site.cluster.delete("agents", name)


def test_another_s_deployment_is_not_taken_over(site):
    site.cluster.create("Agent", "par-builder", spec={"package": package(site, "par-builder")})
    site.wait_for("agents", "par-builder", "NameTaken")
    assert "ownerReferences" not in site.cluster.get("deployments", "par-builder")["metadata"]
    site.cluster.patch("agents", "par-builder", spec={"package": package(site, "other")})
    assert "other" in site.wait_for("agents", "par-builder", "NameMismatch")
    site.cluster.delete("agents", "par-builder")


@pytest.mark.parametrize(
    ("name", "changes", "said"),
    [
        ("has.dot", {}, "must start with a letter"),
        ("both", {"replicas": 2, "autoscaling": {"maxReplicas": 3}}, "not both"),
        ("file", {"package": {"url": "file:///a.apkg", "sha256": "0" * 64}}, "package.url"),
        (
            "own",
            {"secrets": [{"name": "PAR_HOST", "secretKeyRef": {"name": "a", "key": "b"}}]},
            "would change PAR itself",
        ),
    ],
)
def test_the_api_server_refuses_a_malformed_agent(site, name, changes, said):
    spec = {"package": {"url": "http://10.244.0.1:9000/a", "sha256": "0" * 64}} | changes
    reply = site.cluster.try_create("Agent", name, spec=spec)
    assert reply.status_code == 422 and said in reply.text
