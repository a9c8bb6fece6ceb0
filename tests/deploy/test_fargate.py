"""Nothing here reaches AWS: the stack is linted, and its containers' commands are run locally."""

import json
import re
import subprocess

import grpc
import httpx
import pytest
import yaml

from tests.support.supervisor import BIN, REPO, Supervisor, clean_environment, wait_until

pytestmark = pytest.mark.deploy
TEMPLATE = REPO / "deploy/fargate/stack.yaml"
TOKEN = "fromSecretsManager"


class Loader(yaml.SafeLoader):
    pass


def _intrinsic(loader, name, node):
    scalar = isinstance(node, yaml.ScalarNode)
    return {name: node.value if scalar else loader.construct_sequence(node, deep=True)}


Loader.add_multi_constructor("!", _intrinsic)
STACK = yaml.load(TEMPLATE.read_text(), Loader)


def properties(resource):
    return STACK["Resources"][resource]["Properties"]


def variables(container, values):
    """What ECS would set, with no model configured."""

    def resolve(value):
        if isinstance(value, str):
            return value
        if "Ref" in value:
            return values[value["Ref"]]
        return re.sub(r"\$\{(.+?)\}", lambda found: values[found[1]], value["Sub"])

    entries = [e for e in container["Environment"] + container["Secrets"] if "If" not in e]
    return {e["Name"]: resolve(e.get("Value") or e["ValueFrom"]) for e in entries}


def test_cfn_lint_finds_nothing(aws):
    command = [REPO / ".venv-deploy/bin/cfn-lint", "--include-checks", "I", "-t", TEMPLATE]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stdout + done.stderr


def test_ecs_is_never_asked_for_two_tasks():
    service = properties("Service")
    assert max(STACK["Parameters"][service["DesiredCount"]["Ref"]]["AllowedValues"]) == 1
    assert service["DeploymentConfiguration"]["MaximumPercent"] == 100
    assert service["DeploymentConfiguration"]["MinimumHealthyPercent"] == 0
    assert service["AvailabilityZoneRebalancing"] == "DISABLED"


def test_the_role_that_agents_can_reach_has_only_what_the_docs_say():
    role = properties("TaskRole")
    statements = [s for policy in role["Policies"] for s in policy["PolicyDocument"]["Statement"]]
    actions = re.findall(r"\w+:[\w*]+|\*", json.dumps([s["Action"] for s in statements]))
    page = (REPO / "docs/fargate.md").read_text()
    assert set(actions) == set(re.findall(r"`((?:s3|elasticfilesystem):[A-Z]\w+)`", page))
    assert "ManagedPolicyArns" not in role
    assert all(statement["Resource"] != "*" for statement in statements)


def test_the_tasks_containers_work_as_local_processes(bucket, publish, tmp_path):
    publish("packages/greeter.apkg", "1.0.0")
    values = {name: parameter.get("Default") for name, parameter in STACK["Parameters"].items()}
    values |= {"PackageBucket": bucket.name, "DomainName": "agents.example.com"}
    values |= {"AdminToken": TOKEN, "AWS::Region": "us-east-1"}
    main, logs = properties("TaskDefinition")["ContainerDefinitions"]
    assert main["Command"] == ["serve"]

    with Supervisor(tmp_path, env=variables(main, values)) as sup:
        probe = httpx.get(sup.url + properties("HttpTargets")["HealthCheckPath"], trust_env=False)
        assert str(probe.status_code) == properties("HttpTargets")["Matcher"]["HttpCode"]
        with grpc.insecure_channel(sup.grpc_target) as channel, pytest.raises(grpc.RpcError) as got:
            channel.unary_unary(properties("GrpcTargets")["HealthCheckPath"])(b"", timeout=10)
        assert str(got.value.code().value[0]) == properties("GrpcTargets")["Matcher"]["GrpcCode"]

        assert sup.result("greeter", "hi", token=TOKEN) == "1.0.0"
        assert (
            httpx.post(f"{sup.url}/agents/greeter/exports/hi", trust_env=False).status_code == 401
        )
        assert not (sup.data_dir / "admin-token").exists()
        assert not (sup.data_dir / "par.db-shm").exists()

        env = clean_environment() | variables(logs, values)
        env["PAR_URL"] = env["PAR_URL"].replace(":8000", f":{sup.port}")
        command = [BIN / "par-supervisor", *logs["Command"]]
        with open(tmp_path / "out", "w") as out:
            sidecar = subprocess.Popen(command, env=env, stdout=out)
        try:
            wait_until(lambda: "greeted" in (tmp_path / "out").read_text())
        finally:
            sidecar.terminate()
            sidecar.wait()
    records = map(json.loads, (tmp_path / "out").read_text().splitlines())
    assert ("greeter", "greeted") in [(record["agent"], record["text"]) for record in records]
