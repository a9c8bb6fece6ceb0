"""The forms that `pixell build` writes."""

MARK = {".pixell/package.json": "{}"}


def test_parts_that_are_not_served_are_named(load):
    loaded = load(
        """\
        a2a: {entry: src.a2a.server:serve, service: src.a2a.server:serve}
        mcp: {enabled: false}
        plan_mode: {supported: true, phases: [preview]}
        permissions: {required: [user.profile]}
        runtime: node20
        display_name: Sample
        author: Someone
        license: MIT
        capabilities: []
        """
    )
    assert sorted(warning.split(": ")[:2] for warning in loaded.warnings) == [
        ["agent.yaml:4", "a2a"],
        ["agent.yaml:6", "plan_mode"],
        ["agent.yaml:7", "permissions"],
        ["agent.yaml:8", "runtime"],
    ]


def test_a_name_only_pixell_allows_is_normalised(load, refusal):
    head = "name: my-agent-\nversion: 1\napp: main:app\n"
    loaded = load(files=MARK, head=head)
    assert loaded.manifest.name == "my-agent"
    assert loaded.warnings[0].startswith("agent.yaml:1: name: ")
    assert "not an agent name" in refusal(head=head)


def test_pyproject_stands_in_for_requirements(load, refusal):
    files = {"pyproject.toml": '[project]\ndependencies = ["regex>=1"]'}
    assert load(files=files | MARK).manifest.dependencies == ["regex>=1"]
    assert load(files=files).manifest.dependencies == []
    assert "pyproject.toml: not valid TOML" in refusal(files={"pyproject.toml": "["} | MARK)
