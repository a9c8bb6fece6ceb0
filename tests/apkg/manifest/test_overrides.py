import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from apkg_tools.errors import PackageError
from apkg_tools.manifest import Budget, Manifest
from apkg_tools.manifest.overrides import apply_overrides
from apkg_tools.manifest.variables import fill_variables

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)
BASE = Manifest(
    name="a",
    version="1",
    calls=["old"],
    idle_timeout=5,
    resources={"cpu": 2},
    budget={"tokens_per_day": 9},
    dependencies=["NumPy>=1", "regex"],
    environment={"KEPT": "1"},
    settings={"style": "brief", "routes": {"kept": 1}},
    modes={"par": {"style": "long"}},
)


@pytest.mark.parametrize(
    ("key", "text", "expected"),
    [
        ("resources.memory", "1GB", 2**30),
        ("replicas", "3", 3),
        ("timeout", "2m", 120),
        ("idle_timeout", "never", None),
        ("budget.tokens_per_day", "none", None),
        ("budget", "{tokens_per_day: none}", Budget().model_dump()),
        *[("calls", text, ["a", "b"]) for text in ("a,b", "a, b", "[a, b]", '["a", "b"]')],
        *[("calls", text, ["*"]) for text in ("*", "[*]", '"*"')],
        *[("calls", text, []) for text in ("", "[]", "none")],
        *[("environment.A", text, text) for text in ("007", "a: b # c", '{"a": 1}', "", "null")],
        ("environment", "{A: no}", {"KEPT": "1", "A": "no"}),
        ("settings.routes", "{x: 1}", {"x": 1}),
        ("settings.routes.x", "{agent: y}", {"agent": "y"}),
        ("settings.new.deep", "12", 12),
        ("settings.new", '"12"', "12"),
        ("settings.new", "false", False),
        *[("settings.new", text, text) for text in ("no", "1.10", "Be brief: #1", "")],
        ("dependencies", "numpy>=2,<3,b[c,d]", ["regex", "numpy>=2,<3", "b[c,d]"]),
        ("dependencies", "[b>=2,<3]", ["NumPy>=1", "regex", "b>=2,<3"]),
    ],
)
def test_values_as_typed(key, text, expected):
    value = apply_overrides(BASE, {key: text}).model_dump()
    for name in key.split("."):
        value = value[name]
    assert value == expected


def test_the_rest_is_kept_and_the_original_untouched():
    before = BASE.model_copy(deep=True)
    changed = apply_overrides(
        BASE,
        {"settings.routes.x.b": "2", "settings.routes.x": "{a: 1}", "resources": "{memory: 1G}"},
    )
    assert changed.settings == {"style": "brief", "routes": {"kept": 1, "x": {"a": 1, "b": 2}}}
    assert (changed.resources.cpu, changed.resources.memory) == (2, 2**30)
    assert before == BASE == apply_overrides(BASE, {})


def test_a_mode_does_not_hide_an_override():
    assert apply_overrides(BASE, {"settings.style": "x"}).modes == {"par": {"style": "x"}}


@pytest.mark.parametrize(
    ("key", "text", "cause"),
    [
        ("name", "b", "can't be overridden"),
        ("affinity", "user", "can't be overridden"),
        ("replica", "2", "Did you mean `replicas`?"),
        ("resources.memroy", "1GB", "Did you mean `memory`?"),
        ("resources", "{memroy: 1GB}", "Did you mean `memory`?"),
        ("resources.memory", "512", "needs a unit"),
        ("replicas.x", "1", "Set replicas as a whole"),
        ("settings.style.x", "1", "settings.style is not a mapping"),
        ("settings..x", "1", "not a key"),
        ("settings.x", "{a", "not valid YAML"),
        ("settings.x", "\udcff", "not valid UTF-8"),
        ("environment.A-B", "1", "not a variable name"),
        ("environment.PAR_MODE", "1", "PAR sets this variable"),
        ("dependencies", "--pre", "installer option"),
    ],
)
def test_refusals(key, text, cause):
    with pytest.raises(PackageError) as caught:
        apply_overrides(BASE, {key: text})
    assert str(caught.value).startswith(key) and cause in str(caught.value)


@seeded
@given(
    st.sampled_from(
        ["settings", "settings.a", "resources", "budget", "calls", "dependencies", "environment"]
    ),
    st.lists(
        st.sampled_from(["{", "}", "[", "]", "cpu", ": ", ",", "1", "a", '"', "*"]), max_size=6
    ),
)
def test_any_text_gives_a_manifest_or_a_package_error(key, pieces):
    try:
        changed = apply_overrides(BASE, {key: "".join(pieces)})
    except PackageError as error:
        assert str(error).startswith(key)
    else:
        assert Manifest.model_validate(changed.model_dump(mode="json")) == changed


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("${SET}/${SET:-x}", "1/1"),
        ("${UNSET:-a b}${UNSET:-}", "a b"),
        ("${EMPTY}|${EMPTY:-x}", "|x"),
        ("${UNSET:-${SET}}", "1"),
        ('${UNSET:-{"a": 1}}', '{"a": 1}'),
        ("$SET pa$$word $${SET}", "$SET pa$$word ${SET}"),
    ],
)
def test_variables(text, expected):
    assert fill_variables({"A": text}, {"SET": "1", "EMPTY": ""}) == {"A": expected}


def test_every_unset_variable_is_named():
    with pytest.raises(PackageError, match=r"(?s)environment\.A: X is not set.*\.B: Y is not set"):
        fill_variables({"A": "${X}", "B": "${Z:-${Y}}"}, {})


@seeded
@given(st.text("${}:-AB\\1", max_size=12))
def test_a_value_is_never_filled_again(value):
    assert fill_variables({"A": "<${B}>"}, {"B": value}) == {"A": f"<{value}>"}
