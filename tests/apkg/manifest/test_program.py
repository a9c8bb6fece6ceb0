"""The keys `command`, `port`, `health` and `workdir`, and exports with a `path`."""

import pytest

HEAD = "name: a\nversion: 1\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[node, server.js, --port, 8080, no]", ["node", "server.js", "--port", "8080", "no"]),
        ("node 'my server.js'", ["node", "my server.js"]),
        ("cd web && npm start", ["sh", "-c", "cd web && npm start"]),
        ("DEBUG=1 node a.js", ["sh", "-c", "DEBUG=1 node a.js"]),
    ],
)
def test_a_command_is_a_list_or_a_line(load, text, words):
    loaded = load(f"command: {text}", head=HEAD)
    assert (loaded.manifest.command, loaded.manifest.workdir) == (words, "package")
    assert loaded.warnings == []


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("command: []", "command: names no program"),
        ("command: ' '", "command: names no program"),
        ("command: node 'a", "a quote is not closed"),
        ("command: {run: a}", "command: found a mapping"),
        ("command: [[a]]", "command[0]: found a list"),
        ("command: a\nport: 70000", "port: found '70000'"),
        ("command: a\nport: 55536\nexports: [{name: a, handler: grpc, service: a.B}]", "too high"),
        ("command: a\nexports: [{name: a, path: /a, durable: true}]", "can't store the steps"),
        ("command: a\nhealth: ping", "Start it with /"),
        ("command: a\nworkdir: /app", "Write one of: package, workspace"),
        ("command: a\napp: m:a", "app: can't go with `command`"),
        ("command: a\nexports: [{name: a, handler: m:f}]", "PAR loads no Python code"),
        ("command: a\nexports: [{name: a}]", "exports[0].path: missing"),
        ("exports: [{name: a}]", "exports[0].handler: missing"),
        ("exports: [{name: a, path: /a}]", "Add a `command`"),
        ("command: a\nexports: [{name: a, path: /a, input_schema: a.json}]", "give a JSON Schema"),
        ("command: a\nexports: [{name: a, path: /a, input_schema: {type: str}}]", "At type:"),
    ],
)
def test_each_mistake_gives_one_error(refusal, text, said):
    (error,) = refusal(text, head=HEAD).splitlines()
    assert said in error


def test_keys_of_a_command_are_ignored_without_one(load):
    loaded = load("app: m:a\nport: 8080\nhealth: /up", head=HEAD)
    assert (loaded.manifest.port, loaded.manifest.workdir) == (None, "workspace")
    assert len(loaded.warnings) == 2
