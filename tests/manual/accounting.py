"""Every block is run, or read by the real parser, or listed here with the reason it can't be."""

import json
import re
import subprocess

import jsonschema
import yaml

from apkg_tools.reader import read_manifest
from par_worker._pod.config import ConfigFile
from tests.manual.pages import SHELLS
from tests.support.supervisor import REPO

# needs=KEY: why the block is not run here, and the tests that come nearest to it.
NEEDS = {
    "aws": ("An AWS account", "tests/deploy/test_fargate.py"),
    "clone": ("A fresh clone, and nothing serving", "tests/project/test_quick_start.py"),
    "cluster": ("A Kubernetes cluster and an image registry", "tests/deploy/cluster"),
    "collector": ("An OpenTelemetry collector", "tests/supervisor/features/observability"),
    "docker": ("A Docker engine", "tests/deploy/test_image.py"),
    "engine": ("A Docker engine, for sessions", "tests/agents/python_exec"),
    "humaneval": ("HumanEval from PyPI, and a real model", "tests/agents/coder/test_coder_eval.py"),
    "index": (
        "Large downloads from a package index",
        "tests/supervisor/environments/test_environments.py",
    ),
    "model": ("A real model", "tests/agents/react"),
    "prometheus": ("A Prometheus server", "tests/supervisor/features/observability"),
    "quiet": ("Minutes on a quiet machine: tests measure no time", "benchmarks"),
    "s3": ("An S3 bucket", "tests/deploy/test_s3.py"),
    "systemd": ("A machine booted with systemd", "tests/deploy/test_one_machine.py"),
}
_REST_OF_MANIFEST = {
    "name": "name: example\n",
    "version": "version: 1.0.0\n",
    "exports": "exports: [{name: count, handler: main:count}]\n",
}


def _manifest(text, folder):
    given = {"exports" if key == "mcp_server" else key for key in yaml.safe_load(text)}
    rest = [line for key, line in _REST_OF_MANIFEST.items() if key not in given]
    (folder / "agent.yaml").write_text(text + "".join(rest))
    warnings = read_manifest(folder).warnings
    assert not warnings, warnings


def _pod_config(text, folder):
    (folder / "config.yaml").write_text(text)
    assert ConfigFile(folder / "config.yaml", "scheduled", folder / "spare").current().schedule.cron


def _resource(text, folder):
    resource = yaml.safe_load(text)
    definitions = [yaml.safe_load(path.read_text()) for path in REPO.glob("deploy/helm/*/crds/*")]
    (spec,) = [d["spec"] for d in definitions if d["spec"]["names"]["kind"] == resource["kind"]]
    versions = {f"{spec['group']}/{version['name']}": version for version in spec["versions"]}
    schema = versions[resource["apiVersion"]]["schema"]["openAPIV3Schema"]
    jsonschema.validate(resource["spec"], _closed(schema["properties"]["spec"]))


def _closed(schema):
    """Refuses the unknown keys that Kubernetes would drop."""
    if "properties" in schema:
        inner = {key: _closed(value) for key, value in schema["properties"].items()}
        return schema | {"properties": inner, "additionalProperties": False}
    return schema | {"items": _closed(schema["items"])} if "items" in schema else schema


PARSERS = {
    ("json",): lambda text, folder: json.loads(text),
    ("yaml", "manifest"): _manifest,
    ("yaml", "pod-config"): _pod_config,
    ("yaml", "resource"): _resource,
}


def _check_unrun(block):
    assert block.markers["needs"] in NEEDS, "NEEDS has no such reason"
    if block.language == "yaml":
        yaml.safe_load(block.text)
    if block.language not in SHELLS:
        return
    script = "".join(command for command, _ in block.commands())
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)
    for path in re.findall(r"(?<![\w/.-])(?:agents|benchmarks|deploy|examples)/[\w/.-]+", script):
        assert (REPO / path).exists(), f"there is no {path}"
    for module in re.findall(r" -m ((?:benchmarks|tests)[\w.]*)", script):
        path = REPO / module.replace(".", "/")
        assert path.is_dir() or path.with_suffix(".py").exists(), f"there is no module {module}"
    for target in re.findall(r"\bmake ([a-z][\w-]*)", re.sub("#.*", "", script)):
        assert f"\n{target}:" in (REPO / "Makefile").read_text(), f"there is no target {target}"


def account_for(blocks, folder):
    """Raises at the first block that nothing checks, or that its parser refuses."""
    for index, block in enumerate(blocks):
        kind = (block.language, *block.markers)
        try:
            if "needs" in block.markers:
                _check_unrun(block)
            elif block.is_run:
                assert set(block.markers) <= {"until", "fails"}, "unknown marker"
            elif block.file:
                top = block.file.split("/")[0]
                used = any(later.is_run and top in later.text for later in blocks[index:])
                assert used, f"no later command uses {top}"
            elif kind != ("text", "diagram"):
                assert kind in PARSERS, "nothing checks this block: see docs/contributing.md"
                PARSERS[kind](block.text, folder)
        except Exception as error:
            raise AssertionError(f"{block.place}: {error}") from error
