import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from apkg_tools.errors import PackageError
from apkg_tools.manifest import Export, Manifest
from apkg_tools.manifest.keys import MANIFEST
from apkg_tools.manifest.schema import manifest_schema

ROOT = Path(__file__).parents[2]
BARE = "name: a\nversion: 1\n"
EVERYTHING = """
name: word-count
version: 1.0.0
description: Counts words.
exports:
  - name: count
    handler: main:count
    internal: true
app: main:app
grpc: main:register
workflow: workflow.yaml
dependencies: [regex>=2024.1]
environment: {LEVEL: "${LEVEL:-info}"}
secrets: [API_KEY]
settings: {style: brief}
resources: {cpu: 0.25, memory: 512MB, processes: 64, open_files: 100, file_size: 1GB}
replicas: 2
affinity: session_id
idle_timeout: 10m
timeout: 1m
network: true
calls: [python-exec]
model: true
budget: {tokens_per_run: 200000, tokens_per_day: 5_000_000}
mode: autonomous
resume: auto
modes: {par: {executor: subprocess}, standalone: {executor: docker}}
schedules: [{cron: "0 * * * *", timezone: UTC, export: count, input: {n: 1}}]
subscriptions: [{topic: documents, export: run}]
"""
WORKFLOW = """
objectives: [Send one summary]
constraints: {max_iterations: 50, timeout: 1m}
steps:
  - {id: fetch, tool: list_mail, input: {since: "{{ state.last_run }}"}}
  - {id: summary, when: steps.fetch, instruction: "Summarise: {{ steps.fetch }}"}
"""
SELF_SERVING = """
entrypoint: main:main
exports:
  - {name: ask, handler: http, path: /ask}
  - {name: orders, handler: grpc, service: shop.Orders}
"""
INVOKE = Export(name="invoke", handler="src.main:run", whole_body=True)
# Each form, with the fields it gives.
FORMS = [
    ("entrypoint: src.main:run", {"exports": [INVOKE], "main": None}),
    ("entrypoint: src.main.run", {"exports": [INVOKE]}),
    ("exports: [{name: a, handler: x.y.z}]", {"exports": [Export(name="a", handler="x.y:z")]}),
    (
        SELF_SERVING,
        {
            "main": "main:main",
            "exports": [
                Export(name="ask", kind="http", path="/ask"),
                Export(name="orders", kind="grpc", service="shop.Orders"),
            ],
        },
    ),
    ("app: m:a\nmetadata: {version: 2.0.1, tags: [x]}", {"version": "2.0.1"}),
    ("http_server: main:server.app", {"app": "main:server.app"}),
    ("rest: {entry: routes:mount}", {"rest": "routes:mount"}),
    ("rest: {entry: mount}\nentrypoint: src.main:run", {"rest": "src.main:mount"}),
    ("ui: {path: ./web/}", {"ui": "web"}),
    ("ui: web", {"ui": "web"}),
    ("app: m:a\ncalls: https://example.com/a", {"calls": ["https://example.com/a"]}),
    ('app: m:a\ncalls: "*"', {"calls": ["*"]}),
    ("app: m:a\ncalls: a, b\nsecrets: KEY", {"calls": ["a", "b"], "secrets": ["KEY"]}),
    ("app: m:a\nidle_timeout: never\ntimeout: 90", {"idle_timeout": None, "timeout": 90}),
    ("app: m:a\nnetwork: no\nmodel: Off", {"network": False, "model": False}),
    (
        "app: m:a\nsettings:\ncalls:\nmode:\nnetwork:",
        {"settings": {}, "calls": [], "network": True},
    ),
    ("app: m:a\ndependencies: [a>=1,<2, b]", {"dependencies": ["a>=1,<2", "b"]}),
]
SIZES = {"512MB": 2**29, "512Mi": 2**29, "512 mb": 2**29, "512MiB": 2**29, "1.5G": 3 * 2**29}


def test_every_key(load):
    loaded = load(EVERYTHING, {"workflow.yaml": WORKFLOW}, head="")
    manifest = loaded.manifest
    expected = yaml.safe_load(EVERYTHING) | {"idle_timeout": 600, "timeout": 60}
    expected["resources"] |= {"memory": 536870912, "file_size": 2**30}
    expected["exports"].append({"name": "run", "kind": "workflow"})
    assert manifest == Manifest.model_validate(expected)
    assert Manifest.model_validate(manifest.model_dump(mode="json")) == manifest
    assert loaded.warnings == []


@pytest.mark.parametrize(("text", "fields"), FORMS)
def test_forms(load, text, fields):
    loaded = load(text, {"web/index.html": ""}, head=BARE)
    assert {name: getattr(loaded.manifest, name) for name in fields} == fields
    assert loaded.warnings == []


@pytest.mark.parametrize(("memory", "size"), SIZES.items())
@pytest.mark.parametrize("cpu", ["0.25", "250m"])
def test_resources(load, memory, size, cpu):
    resources = load(f"resources: {{memory: {memory}, cpu: {cpu}}}").manifest.resources
    assert (resources.memory, resources.cpu) == (size, 0.25)


@pytest.mark.parametrize(
    ("extra", "expected"),
    [
        ("resources:\n  memory: 512", "5: resources.memory: 512 needs a unit. Write 512MB"),
        ("resources: {cpu: 0}", "4: resources.cpu: 0 is out of range"),
        ("resources: {memory:1GB}", "4: resources.memory:1GB: put a space after `memory:`"),
        ("budget: {tokens_per_run: 200,000}", "4: budget.000: a comma split a number"),
        ("replicas: 0", "4: replicas: found '0'. Write a whole number from 1"),
        ("network: maybe", "4: network: found 'maybe'. Write true or false"),
        ("timeout: soon", "4: timeout: 'soon' is not a duration"),
        ("environment: [A=b]", "4: environment: found a list. Give a mapping"),
        ("environment: {a-b: c}", "4: environment.a-b: 'a-b' is not a variable name"),
        ('environment: {A: "\\0"}', "4: environment.A: holds a NUL"),
        ("calls: all", "4: calls[0]: 'all' is not an agent. Write \"*\""),
        (
            "app: src/main.py:app",
            "4: app: 'src/main.py:app' names a file, not a module. Write src.main:app",
        ),
        ("app: main.py", "4: app: 'main.py' names no function"),
        ("app: a:b\nhttp_server: a:c", "5: http_server: means the same as `app`"),
        ("rest: mount", "4: rest.entry: 'mount' names no module"),
        ("ui: ../web", "4: ui.path: '../web' is not inside the package"),
        ("ui: web", "4: ui.path: the package has no folder 'web'"),
        ("calls: https://me:pw@example.com/a", "4: calls[0]: a remote agent is an http(s) URL"),
        ("network: no\ncalls: https://example.com/a", "4: network: a URL in `calls`"),
        ("workflow: flow.yaml", "4: workflow: the package has no file"),
        ("network: false\nmodel: true", "4: network: `model: true` needs the network"),
        ("mode: scheduled", "4: mode: nothing is scheduled"),
        ("mode: autonomous", "4: mode: autonomous cycles the export `run`"),
        (
            "subscriptions: [{topic: t, export: gret}]",
            "4: subscriptions[0].export: there is no export 'gret'. Did you mean `greet`?",
        ),
        ("schedules: [{cron: 0 * * * *, export: x}]", "4: schedules[0].export: there is no export"),
        ("schedules: [{cron: hourly, export: greet}]", "4: schedules[0].cron: 'hourly' is not"),
        ("schedules: [{timezone: ../x}]", "4: schedules[0].timezone: '../x' is not a time zone"),
    ],
)
def test_bad_values(refusal, extra, expected):
    assert f"agent.yaml:{expected}" in refusal(extra)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "1: found nothing"),
        ("version: 1\napp: m:a", "1: name: missing. Add `name: my-agent`"),
        ("name: a\napp: m:a", "1: version: missing"),
        ("name: My_Agent\nversion: 1\napp: m:a", "1: name: 'My_Agent' is not an agent name"),
        ("name: all\nversion: 1\napp: m:a", "1: name: 'all' is reserved"),
        ("name: a\nversion: ../1\napp: m:a", "2: version: '../1' is not a version"),
        (BARE, "1: exports: the agent serves nothing"),
        (BARE + "exports: [{name: a/b, handler: m:f}]", "3: exports[0].name: 'a/b' is not"),
        (
            BARE + "exports:\n- {name: a, handler: m:f}\n- {name: a, handler: m:g}",
            "5: exports[1].name: 'a' is taken by the export on line 4",
        ),
        (
            BARE + "entrypoint: m:f\nexports: [{name: invoke, handler: m:g}]",
            "4: exports[0].name: 'invoke' is taken by `entrypoint`",
        ),
        (
            BARE + "exports: [{name: a, handler: http, path: /a}]",
            "3: exports[0].handler: no entrypoint",
        ),
        (
            BARE + "entrypoint: m:f\nexports: [{name: a, handler: http}]",
            "4: exports[0]: `handler: http` needs a path",
        ),
        (BARE + "app: m:a" + SELF_SERVING, "3: app: the entrypoint serves HTTP already"),
    ],
)
def test_each_mistake_gives_one_error(refusal, text, expected):
    (error,) = refusal(text, head="").splitlines()
    assert error.startswith(f"agent.yaml:{expected}")


def test_all_errors_come_together_in_order(refusal):
    files = {"requirements.txt": "ok\nnot ok\n", "w.yaml": "steps: [{id: a}]"}
    message = refusal("ui: nowhere\nreplicas: x\ntimeout: y\nworkflow: w.yaml", files)
    places = [line.split(": ")[0] for line in message.splitlines() if "warning" not in line]
    assert places == [
        "agent.yaml:4",
        "agent.yaml:5",
        "agent.yaml:6",
        "requirements.txt:2",
        "w.yaml:1",
    ]


def test_unknown_keys_warn_with_the_nearest(load):
    assert load("replica: 2\nresources: {memroy: 1GB}\ncpu: 2\nx-mine: 1").warnings == [
        "agent.yaml:4: replica: unknown key, ignored. Did you mean `replicas`?",
        "agent.yaml:5: resources.memroy: unknown key, ignored. Did you mean `memory`?",
        "agent.yaml:6: cpu: unknown key, ignored. It belongs under `resources`.",
    ]


def test_dotenv_gives_defaults(load):
    dotenv = (
        '\ufeff# c\r\nA=1\r\nexport B="x y" # c\r\n\r\nsecret words\r\nAGENT_NAME=z\r\nC=old\r\n'
    )
    loaded = load("environment: {C: new}", {".env": dotenv})
    assert loaded.manifest.environment == {"A": "1", "B": "x y", "C": "new"}
    assert [warning[:26] for warning in loaded.warnings] == [
        ".env:5: this line is ignor",
        ".env:6: AGENT_NAME: PAR se",
    ]


def test_text_that_would_be_slow_to_read_is_refused(refusal):
    message = refusal("calls: " + "a," * 200_000, {".env": "A=b" + " " * 100_000 + "c"})
    assert "calls: more than 100,000 items" in message and ".env:1: more than 500 spaces" in message


_WORDS = ["name", "handler", "http", "path", "entry", "export", "version", "cron", "m:f", "a", ""]
_values = st.recursive(
    st.sampled_from([*_WORDS, "1", "1GB", None, False]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(_WORDS), inner),
    max_leaves=6,
)


@settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=150,
    suppress_health_check=list(HealthCheck),
)
@given(st.dictionaries(st.sampled_from(list(MANIFEST.keys)), _values, max_size=4))
def test_any_value_under_any_key_gives_a_manifest_or_a_located_error(load, keys):
    try:
        assert load(
            json.dumps({"name": "a", "version": "1", "app": "m:a"} | keys), head=""
        ).manifest
    except PackageError as error:
        assert all("agent.yaml:1: " in line for line in str(error).splitlines())


def test_the_models_import_nothing_heavy():
    code = "import sys, apkg_tools.manifest, apkg_tools.layout; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"yaml", "cryptography", "click", "rich", "packaging", "cronsim"} & set(modules)


def test_the_published_schema_is_current():
    published = (ROOT / "docs/agent.schema.json").read_text()
    assert published == manifest_schema(), "run: apkg schema > docs/agent.schema.json"
    jsonschema.Draft7Validator.check_schema(json.loads(published))


def test_the_schema_accepts_what_users_type():
    validator = jsonschema.Draft7Validator(json.loads(manifest_schema()))
    shipped = [*ROOT.glob("agents/*/agent.yaml"), *ROOT.glob("examples/*/agent.yaml")]
    for text in [
        EVERYTHING,
        "name: a\nmetadata: {version: 1.10}\nenvironment: {A: 22:30, B: no, C: }\nx-mine: 1",
        *(BARE + form for form, _ in FORMS),
        *(f"{BARE}resources: {{memory: {size}, cpu: 250m}}" for size in SIZES),
        *(path.read_text() for path in shipped),
    ]:
        validator.validate(yaml.safe_load(text))


@pytest.mark.parametrize(
    "text",
    [
        "name: a",
        "name: My_Agent\nversion: 1",
        BARE + "resources: {memory: 512}",
        BARE + "replica: 2",
        BARE + "exports: [{name: a}]",
    ],
)
def test_the_schema_flags_mistakes(text):
    assert not jsonschema.Draft7Validator(json.loads(manifest_schema())).is_valid(
        yaml.safe_load(text)
    )
