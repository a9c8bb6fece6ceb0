"""Which model keys a pod gets, and its supervisor's gateway. These need no API server."""

import json

import pytest

from apkg_tools.manifest import Manifest
from apkg_tools.package.archive import file_digest
from apkg_tools.package.build import build_package
from par_operator import pods
from par_operator.agent import objects
from par_operator.agent.plan import plan_for
from par_operator.config import Config
from par_operator.resource import Resource
from tests.support.gateway import GatewayUser, write_user
from tests.support.model_server import ScriptedModel
from tests.support.supervisor import PortBlock, Supervisor


def resource(sha256="0", **spec):
    metadata = {"name": "a", "uid": "u", "generation": 1}
    spec["package"] = {"url": "unused", "sha256": sha256}
    return Resource({"kind": "Agent", "metadata": metadata, "spec": spec})


def pod_variables(agent, model="gateway", **of_chart):
    given = {"modelName": "scripted", "modelVariables": pods.variables(**of_chart)}
    config = Config(namespace="n", image="i", builderUrl="b", **given)
    plan = plan_for(agent, Manifest(name="a", version="1", model=model))
    (container,) = objects.deployment(agent, config, plan)["spec"]["template"]["spec"]["containers"]
    variables = {each["name"]: each.get("value") for each in container["env"]}
    return variables | objects.release_variables(agent, plan)


@pytest.mark.parametrize(
    ("own", "kept"),
    [
        ("OTHER", {"MODEL_API_KEYS", "OPENAI_API_KEY"}),
        ("MODEL_ENDPOINTS", {"OPENAI_API_KEY"}),
        ("OPENAI_BASE_URL", {"MODEL_API_KEYS"}),
    ],
)
@pytest.mark.parametrize("model", ["gateway", True])
def test_the_charts_keys_do_not_go_to_an_agents_own_endpoints(own, kept, model):
    agent = resource(secrets=[{"name": own, "secretKeyRef": {"name": "s", "key": "k"}}])
    variables = pod_variables(agent, model, MODEL_API_KEYS="key", OPENAI_API_KEY="key")
    assert {name for name, value in variables.items() if value == "key"} == kept


@pytest.mark.heavy
def test_a_pods_gateway_keeps_the_charts_key_and_applies_its_config(tmp_path):
    package = build_package(write_user(tmp_path, "a"), tmp_path)
    allowed = {"environment.MODEL_ALLOWED": "scripted"}
    agent = resource(file_digest(package).removeprefix("sha256:"), config=allowed)
    ports = PortBlock()
    with ScriptedModel(default="ok") as model:
        given = pod_variables(agent, MODEL_ENDPOINTS=model.url, MODEL_API_KEYS="the-charts-key")
        pod = json.loads(given["PAR_POD"]) | {"peer_port": ports.first}
        pod["peers_file"] = str(tmp_path / "peers.json")
        (tmp_path / "peers.json").write_text('{"format": 1}')
        env = {name: value for name, value in given.items() if name.startswith("MODEL_")}
        options = "--packages", package, "--pod", json.dumps(pod)
        with Supervisor(tmp_path / "par", *options, env=env) as par:
            user = GatewayUser(par, "a")
            assert "the-charts-key" not in str(user.variables)
            assert (user.chat().status_code, user.chat(model="dear").status_code) == (200, 403)
            assert par.http.get("/v1/usage").json()["usage"][0]["requests"] == 1
    ports.close()
    assert model.requests[0].headers["authorization"] == "Bearer the-charts-key"
