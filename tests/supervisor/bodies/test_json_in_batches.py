"""Read in batches of a few bytes, JSON must give what the whole-document parsers give."""

import hashlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic_core import from_json, to_json

from par_supervisor.bodies import LARGE
from par_supervisor.bodies.affinity import slot_in_large_input
from par_supervisor.bodies.json_text import Unstorable, canonical, check, compact
from par_supervisor.bodies.outline import has_more_values, load, member, whole
from par_supervisor.features.runs.idempotency import fingerprint_of
from par_wire.affinity import Affinity

quick = settings(max_examples=120, derandomize=True, database=None, deadline=None)
texts = st.text('ab"\\,:[]{} \té😀', max_size=6)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | texts,
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(texts, inner, max_size=5),
    max_leaves=15,
)
sizes = st.integers(1, 40)


def outcome(function):
    try:
        return function()
    except ValueError:
        return "refused"


@quick
@given(values, sizes, st.sampled_from([None, 1]), st.booleans())
def test_any_value_is_rewritten_as_it_would_be_whole(value, batch, indent, escaped):
    outline = load(json.dumps(value, indent=indent, ensure_ascii=escaped).encode(), batch)
    assert compact(outline) == to_json(value, inf_nan_mode="null")
    assert b"".join(canonical(outline)) == json.dumps(value, sort_keys=True).encode()


@quick
@given(values, sizes, st.randoms(use_true_random=False))
def test_damaged_json_is_refused_as_it_would_be_whole(value, batch, random):
    for _ in range(20):
        data = bytearray(json.dumps([value, {"k": value}]).encode())
        at = random.randrange(len(data))
        data[at : at + random.randrange(3)] = random.choice(
            [b"", *(bytes([c]) for c in b',:"\\[]{}0 \xff')]
        )
        data = bytes(data)
        strict = outcome(lambda data=data: (from_json(data, allow_inf_nan=False) and None) or None)
        assert outcome(lambda data=data: check(data, batch=batch)) == strict, data
        lenient = outcome(lambda data=data: json.dumps(json.loads(data), sort_keys=True).encode())
        assert outcome(lambda data=data: b"".join(canonical(load(data, batch)))) == lenient, data


@pytest.mark.parametrize("text", ["[ ,[1,2,3]]", "[[1,2,3], ,[1,2,3]]", "[[1,2,3],]", "[1,2,3] 4"])
def test_a_stray_comma_or_value_beside_a_large_member_is_refused(text):
    with pytest.raises(ValueError):
        check(text.encode(), batch=4)


@pytest.mark.parametrize("batch", [1, 9, 30, 100])
def test_of_members_with_one_key_the_last_counts(batch):
    data = b'{"b": [1, 2, 3, 4], "a": 1, "b": 2, "a": [5, 6, 7, 8], "c": 0}'
    assert b"".join(canonical(load(data, batch))) == b'{"a": [5, 6, 7, 8], "b": 2, "c": 0}'
    assert whole(member(load(data, batch), "b")) == 2
    assert has_more_values(load(data, batch), 7)
    assert not has_more_values(load(data, batch), 14)


@pytest.mark.parametrize("depth", [150, 199, 200, 201, 202, 300])
def test_the_limit_on_nesting_is_that_of_the_whole(depth):
    data = b"[" * depth + b"1" + b"]" * depth
    refused = outcome(lambda: from_json(data)) == "refused"
    assert (outcome(lambda: check(data, batch=50)) == "refused") == refused
    assert outcome(lambda: compact(load(data, 50))) == ("refused" if refused else data)


def test_half_a_character_is_told_from_bad_syntax():
    with pytest.raises(Unstorable):
        compact(load(rb'[1, 2, 3, "\ud800"]', 4))


def test_a_large_input_keeps_its_fingerprint_and_its_slot():
    rows = [{"z": n, "é": [0.5, None]} for n in range(LARGE // 10)]
    input = {"rows": rows, "user": "ada", "text": '"\\' * LARGE}
    data, request = to_json(input), ["agent", "export", False, {"b": 1, "a": 2}]
    released = hashlib.sha256(json.dumps([request, input], sort_keys=True).encode()).digest()
    assert fingerprint_of(data, request) == released
    for field in ("rows", "user", "text", "absent"):
        affinity = Affinity(field, {"run": "default"})
        assert slot_in_large_input(data, affinity, "run") == affinity.slot_for_call("run", data)
