"""How agent.yaml is read, whatever the keys."""

import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from apkg_tools.errors import PackageTooLarge
from apkg_tools.parsing.findings import Findings
from apkg_tools.parsing.shapes import FreeForm
from apkg_tools.parsing.yaml_tree import parse_yaml

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)
SAVED = "name: a\nversion: 1.10\napp: main:app\ndescription: |\n  café\n  au lait\n"


def test_scalars_stay_as_typed(load):
    manifest = load(
        """
        version: 1.10
        environment: {on: 22:30, B: no, C: 007, D: true, E: null, F: 1e3, G: }
        settings: {on: 22:30, b: no, c: 007, d: 1.10, e: 2024-01-01, f: 0x10, g: .nan, h: "12"}
        """,
        head="name: 007\napp: main:app",
    ).manifest
    assert (manifest.name, manifest.version) == ("007", "1.10")
    assert list(manifest.environment.values()) == ["22:30", "no", "007", "true", "null", "1e3", ""]
    assert " ".join(manifest.settings.values()) == "22:30 no 007 1.10 2024-01-01 0x10 .nan 12"
    assert "on" in manifest.settings and "on" in manifest.environment


def test_plain_booleans_nulls_and_numbers_are_typed_in_settings(load):
    text = "settings: {a: [true, False, null, 3, -0.5, 1.0, 0.00001, 9007199254740993, !!str 4]}"
    typed = load(text).manifest.settings["a"]
    assert json.dumps(typed) == '[true, false, null, 3, -0.5, 1.0, 1e-05, 9007199254740993, "4"]'


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_however_it_was_saved(load, encoding, newline):
    loaded = load(files={"agent.yaml": SAVED.replace("\n", newline).encode(encoding)})
    assert (loaded.manifest.version, loaded.manifest.description) == ("1.10", "café\nau lait\n")
    assert bool(loaded.warnings) == (encoding == "cp1252")


def test_aliases_and_merge_keys(load):
    loaded = load(
        """
        x-first: &first {a: 1, b: 1}
        x-second: &second {b: 2, c: 2}
        settings: {c: 3, <<: [*first, *second], copy: *first}
        """
    )
    assert loaded.manifest.settings == {"a": 1, "b": 1, "c": 3, "copy": {"a": 1, "b": 1}}
    assert loaded.warnings == []


@pytest.mark.parametrize(
    ("extra", "expected"),
    [
        ("replicas: 1\nreplicas: 2", "agent.yaml:5: replicas: given twice, first on line 4"),
        ("settings:\n  a: 1\n  a: 2", "agent.yaml:6: settings.a: given twice"),
        ("resources:\n\tcpu: 1", "agent.yaml:5: a tab is used as indent"),
        ("resources:\n  cpu: 1\n\tmemory: 1GB", "agent.yaml:6: a tab is used as indent"),
        ("resources:\n\xa0\xa0cpu: 1", "agent.yaml:5: there is a no-break space"),
        ("replicas:\xa02\ntimeout: 1m", "agent.yaml:4: there is a no-break space"),
        ("```", "agent.yaml:4: this is a Markdown code fence"),
        ("calls: *", 'agent.yaml:4: a bare * is not text in YAML. Write "*"'),
        ('description: "open\nreplicas: 1\n', "agent.yaml:4: not valid YAML"),
        ("description: a: b", "agent.yaml:4: not valid YAML"),
        ("description: \x07", "agent.yaml:4: there is an invisible control character"),
        ("---\nname: b", "agent.yaml:5: a second document"),
        ("settings: &a {b: *a}", "agent.yaml:4: no &a is defined above"),
        ("settings: {a: !include b}", "agent.yaml:4: settings.a: the tag !include"),
        ("settings: {a: {{ b }}}", "agent.yaml:4: a key must be text"),
        ("settings: {a: " + "[" * 60, "agent.yaml:4: nested more than 50 levels"),
    ],
    ids=lambda value: value[:30],
)
def test_broken_yaml_names_file_line_and_fix(refusal, extra, expected):
    assert expected in refusal(extra)


def test_an_alias_bomb_is_refused(refusal):
    lines = [f"x-{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 30)]
    assert "with aliases expanded" in refusal("\n".join(["x-0: &a0 text", *lines]))


def test_a_manifest_past_the_limit_is_refused(load):
    with pytest.raises(PackageTooLarge, match="limit of 1MB"):
        load("#" * 2**20)


def test_messages_are_bounded_and_hold_no_control_characters(refusal):
    message = refusal('"\\e[2J": 1\ncalls: [' + ", ".join(["B" * 2000] * 200) + "]")
    assert "\x1b" not in message and "\\x1b[2J: unknown key" in message
    assert "Only the first 50" in message and len(message) < 40_000


_json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | st.text(max_size=8),
    lambda inner: st.lists(inner) | st.dictionaries(st.text("abc", min_size=1), inner),
    max_leaves=8,
)


@seeded
@given(_json_values)
def test_any_json_value_reads_back(value):
    def quoted(item):
        return yaml.dump(item, default_style='"', width=999).strip()

    def as_yaml(item):
        if isinstance(item, dict):
            return "{" + ", ".join(f"{key}: {as_yaml(each)}" for key, each in item.items()) + "}"
        if isinstance(item, list):
            return "[" + ", ".join(map(as_yaml, item)) + "]"
        return quoted(item) if isinstance(item, str) else json.dumps(item)

    findings = Findings("f")
    assert FreeForm().read(parse_yaml(as_yaml(value), findings), "", findings) == value


@seeded
@given(st.text("a1 \n\t:-[]{},&*!<\"'#|?\\", max_size=30))
def test_any_text_gives_a_tree_or_an_error_with_a_line(text):
    findings = Findings("f")
    assert parse_yaml(text, findings) is not None or findings.errors
    assert all(error.split(":")[1].isdigit() for error in findings.errors)
