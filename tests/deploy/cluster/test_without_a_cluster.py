"""The parts that need no API server."""

import base64
import json

import pytest

from apkg_tools.manifest import Manifest, Subscription
from par_operator import network
from par_operator.agent.access import access_objects
from par_operator.agent.plan import plan_for
from par_operator.config import Config
from par_operator.health import check_rollout
from par_operator.resource import Problem, Resource
from par_supervisor.core.pod import parse_pod
from par_supervisor.features.cluster.peers import PeersFile


def agent(name="a", **spec):
    metadata = {"name": name, "uid": "u", "generation": 1}
    return Resource({"kind": "Agent", "metadata": metadata, "spec": spec})


def config(**more):
    return Config.model_validate({"namespace": "n", "image": "i", "builderUrl": "b", **more})


def test_a_key_is_shared_by_one_pair_alone(tmp_path):
    def peers(name):
        secret, _ = access_objects(
            agent(name), config(), b"root", {"a": ["*"], "b": ["c"], "c": []}
        )
        (tmp_path / name).write_bytes(base64.b64decode(secret["data"]["peers.json"]))
        return PeersFile(tmp_path / name).current()

    a, b, c = map(peers, "abc")
    assert (list(a.callees), list(b.callees), list(c.callees)) == (["a", "b", "c"], ["c"], [])
    assert c.callers == {"a": a.callees["c"].key, "b": b.callees["c"].key}
    assert len({*a.callers.values(), *b.callers.values(), *c.callers.values()}) == 4


def test_an_unreadable_peers_file_admits_nobody_and_shows_no_key(tmp_path, caplog):
    path = tmp_path / "peers.json"
    path.write_text(json.dumps({"format": 1, "callers": {"a": "hush"}}))
    peers = PeersFile(path)
    assert peers.current().callers == {"a": "hush"}
    (tmp_path / "new").write_text(json.dumps({"format": 2, "callers": ["hush"]}))
    (tmp_path / "new").replace(path)
    assert peers.current().callers == {}
    assert "can't be read" in caplog.text and "hush" not in caplog.text


@pytest.mark.parametrize("text", ["", "[]", "3", '{"format": 2}', '{"format": 1, "agent": "a"}'])
def test_a_malformed_pod_description_is_refused(text):
    with pytest.raises(ValueError, match="format 1"):
        parse_pod(text)


@pytest.mark.parametrize(
    "keys",
    [
        {"affinity": "session_id"},
        {"subscriptions": [Subscription(topic="t", export="e")]},
        {"workflow": "workflow.yaml"},
    ],
)
def test_state_that_is_local_to_a_pod_keeps_an_agent_to_one(keys):
    manifest = Manifest(name="a", version="1", **keys)
    assert not plan_for(agent(), manifest).replicated
    for spec in ({"replicas": 2}, {"autoscaling": {"minReplicas": 1, "maxReplicas": 2}}):
        with pytest.raises(Problem, match="one replica"):
            plan_for(agent(**spec), manifest)


@pytest.mark.parametrize("config", [{"mounts.docs": "/srv"}, {"mounts": "{docs: /srv}"}])
def test_a_host_folder_is_refused(config):
    with pytest.raises(Problem, match=r"Name a claim under spec\.mounts"):
        plan_for(agent(config=config), Manifest(name="a", version="1"))


def test_a_gateway_route_leads_to_the_service():
    route = {"kind": "gateway", "host": "example.com", "parentRefs": [{"name": "edge"}]}
    made = network.route(agent(), config(route=route), 300)
    match = {"path": {"type": "PathPrefix", "value": "/agents/a"}}
    assert (made["kind"], made["spec"]) == (
        "HTTPRoute",
        {
            "parentRefs": [{"name": "edge"}],
            "hostnames": ["example.com"],
            "rules": [
                {
                    "matches": [match],
                    "backendRefs": [{"name": "a", "port": 8000}],
                    "timeouts": {"request": "0s"},
                }
            ],
        },
    )


def test_an_ingress_outlasts_the_agents_timeout_unless_the_operator_says_otherwise():
    manifest = Manifest(name="a", version="1.0.0")
    timeout = plan_for(agent(config={"timeout": "20m"}), manifest).manifest.timeout
    own = {"haproxy.org/timeout-server": "5s"}
    made = network.route(agent(), config(route={"annotations": own}), timeout)
    annotations = made["metadata"]["annotations"]
    assert annotations["nginx.ingress.kubernetes.io/proxy-read-timeout"] == "1270"
    assert annotations["haproxy.org/timeout-server"] == "5s"


def test_no_clients_and_no_callers_admit_nobody():
    spec = network.agent_policy(agent(), config(), [], [])["spec"]
    assert "Ingress" in spec["policyTypes"] and "ingress" not in spec


@pytest.mark.parametrize(
    ("status", "reason"),
    [
        ({"conditions": [{"type": "PodScheduled", "status": "False"}]}, "Unschedulable"),
        ({"state": {"waiting": {"reason": "ImagePullBackOff"}}}, "ImagePullBackOff"),
        ({"lastState": {"terminated": {"reason": "OOMKilled", "exitCode": 137}}}, "OOMKilled"),
        ({"state": {"waiting": {"reason": "ContainerCreating"}}}, "Progressing"),
    ],
)
def test_a_pod_s_trouble_becomes_the_reason(status, reason):
    deployment = {
        "metadata": {"name": "a", "generation": 1},
        "spec": {"replicas": 1, "selector": {"matchLabels": {}}},
        "status": {"observedGeneration": 1},
    }
    if "conditions" not in status:
        status = {"containerStatuses": [{"ready": False, **status}]}
    pod = {"metadata": {"name": "p", "labels": {}, "creationTimestamp": ""}, "status": status}
    with pytest.raises(Problem) as problem:
        check_rollout([deployment], [pod])
    assert problem.value.reason == reason
