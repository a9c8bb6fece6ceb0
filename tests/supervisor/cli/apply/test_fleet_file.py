"""The fleet file's format, and what PAR knows a file by."""

import json
import random
import subprocess

import pytest
import yaml

from apkg_tools.errors import PackageError
from apkg_tools.manifest import Manifest
from apkg_tools.manifest.overrides import apply_overrides
from apkg_tools.parsing.findings import Findings
from par_supervisor.cli.apply.fleet_file import Entry, read_fleet_file
from par_supervisor.cli.apply.identity import identity

SAMPLE = """\
agents:
  word-count:
    package: ./word-count
    config: {replicas: 2, resources.memory: 1GB}
    secrets: [API_KEY]
"""
TEXTS = ["", "1", "1.10", "no", "true", "null", "~", "a, b", "a: b # c", "[x]", "{", "'q'", '"']
TEXTS += ["é€😀", " pad ", "two\nlines", "\\n", "*", "<<", "-", "---", "\x85", "a\tb", "%x", "?"]


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "fleet.yaml").write_bytes(text.encode(encoding))
        findings = Findings("fleet.yaml")
        fleet = read_fleet_file(tmp_path / "fleet.yaml", findings)
        findings.raise_errors()
        return fleet.agents

    return read


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (SAMPLE, "utf-8"),
        (SAMPLE.replace("\n", "\r\n"), "utf-16"),
        (SAMPLE.replace("resources.memory: 1GB", "resources: {memory: 1GB}"), "utf-8-sig"),
        (SAMPLE.replace("[API_KEY]", "API_KEY"), "utf-8"),
        ("x-a: &a {replicas: 2}\n" + SAMPLE.replace("replicas: 2", "<<: *a"), "utf-8"),
        (json.dumps(yaml.safe_load(SAMPLE)), "utf-8"),
    ],
)
def test_ways_to_write_one_fleet(read, text, encoding):
    config = {"replicas": "2", "resources.memory": "1GB"}
    assert read(text, encoding) == {"word-count": Entry("./word-count", config, ["API_KEY"])}


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (SAMPLE, "", "fleet.yaml:1: found nothing"),
        (SAMPLE, "agents:\n", "fleet.yaml:1: agents: missing. Add `agents: {}`"),
        ("config:", "confg:", ":4: agents.word-count.confg: unknown key. Did you mean `config`"),
        ("replicas", "replicsa", ":4: agents.word-count.config: replicsa: can't be overridden"),
        ("2,", "two,", ":4: agents.word-count.config: replicas: found 'two'"),
        ("2,", ",", "replicas: has no value"),
        ("2,", "[2],", "replicas: found a list"),
        ("replicas: 2", "resources: {memory: 2GB}", "resources.memory: given twice"),
        ("replicas: 2", "mounts.docs: docs", "not an absolute path"),
        ("  word-count:", "  Word_Count:", ":2: agents.Word_Count"),
        ("[API_KEY]", "{API_KEY: hunter22}", ":5: agents.word-count.secrets: give only names"),
        ("[API_KEY]", "[API_KEY=hunter22]", ":5: agents.word-count.secrets: give only names"),
        ("[API_KEY]", "[API_KEY]\n  word-count: ./b", ":6: agents.word-count: given twice"),
    ],
)
def test_a_mistake_is_named_with_its_line(read, old, new, said):
    with pytest.raises(PackageError) as error:
        read(SAMPLE.replace(old, new))
    assert said in str(error.value) and "hunter22" not in str(error.value)


def any_value(rng, depth=0):
    kind = rng.randrange(5 if depth < 3 else 3)
    if kind == 3:
        return [any_value(rng, depth + 1) for _ in range(rng.randrange(3))]
    if kind == 4:
        return {rng.choice(TEXTS): any_value(rng, depth + 1) for _ in range(rng.randrange(3))}
    return rng.choice(TEXTS if kind else [None, True, False, 0, -7, 2.5])


def test_any_config_reaches_the_agent_as_it_was_written(read):
    rng = random.Random(22)
    for _ in range(300):
        settings = {f"s{n}": any_value(rng) for n in range(3)}
        environment = {"TEXT": rng.choice(TEXTS)}
        config = {"replicas": rng.randint(1, 9), "network": ["a.example", "*.b.example"]}
        for key, values in (("settings", settings), ("environment", environment)):
            dotted = {f"{key}.{name}": value for name, value in values.items()}
            config |= rng.choice([{key: values}, dotted])
        style = {"default_flow_style": rng.choice([True, False]), "width": rng.choice([20, 200])}
        text = yaml.safe_dump({"agents": {"a": {"config": config}}}, **style)
        manifest = apply_overrides(Manifest(name="a", version="1"), read(text)["a"].config)
        assert json.dumps(manifest.settings, sort_keys=True) == json.dumps(settings, sort_keys=True)
        assert (manifest.environment, manifest.replicas) == (environment, config["replicas"])
        assert manifest.network == config["network"]


def test_a_mangled_file_is_read_or_refused_and_never_crashes(read):
    rng, refused = random.Random(23), 0
    for _ in range(500):
        start = rng.randrange(len(SAMPLE))
        piece = rng.choice([*TEXTS, ": ", "\n", "\n  - ", "{}", "[]", ".", "&a ", "!x "])
        try:
            read(SAMPLE[:start] + piece + SAMPLE[start + rng.randrange(12) :])
        except PackageError as error:
            refused += 1
            assert str(error).startswith("fleet.yaml")
    assert 0 < refused < 500


def repository(folder, origin=None):
    (folder / "ops").mkdir(parents=True)
    subprocess.run(["git", "init", "-q", folder], check=True)
    if origin:
        subprocess.run(["git", "-C", folder, "remote", "add", "origin", origin], check=True)
    return folder / "ops" / "fleet.yaml"


@pytest.mark.heavy  # It needs git.
def test_clones_share_a_file_and_other_files_differ(tmp_path):
    origins = [
        "git@git.example:team/agents.git",
        "https://ci:hunter22@git.example/team/agents",
        "ssh://git@Git.example:2222/team/agents.git/",
    ]
    clones = [repository(tmp_path / str(n), origin) for n, origin in enumerate(origins)]
    assert set(map(identity, clones)) == {"git.example/team/agents/ops/fleet.yaml"}
    local = repository(tmp_path / "local")
    assert identity(repository(tmp_path / "copy", tmp_path / "local")) == identity(local)
    others = [
        repository(tmp_path / "other", "git@git.example:team/other.git"),
        clones[0].with_name("second.yaml"),
        clones[0].parents[1] / "fleet.yaml",
        tmp_path / "fleet.yaml",
    ]
    assert len({identity(file) for file in (clones[0], local, *others)}) == 6
