"""Properties of the frames, the value converter and the capped output."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from par_python_exec.output import CappedText
from par_python_exec.program import frames
from par_python_exec.program.values import to_json

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)


@seeded
@given(st.lists(st.tuples(st.binary(min_size=1, max_size=1), st.binary())), st.integers(1, 9))
def test_frames_survive_any_chunking(sent, step):
    stream = b"".join(frames.pack(kind, payload) for kind, payload in sent)
    reader = frames.FrameReader()
    chunks = (stream[start : start + step] for start in range(0, len(stream), step))
    assert [frame for chunk in chunks for frame in reader.feed(chunk)] == sent


def test_an_oversized_frame_is_refused_at_its_header():
    with pytest.raises(frames.ProtocolError):
        list(frames.FrameReader().feed(b"R" + (frames.MAX_FRAME + 1).to_bytes(4)))


_plain = st.none() | st.booleans() | st.integers() | st.text()
_json = st.recursive(_plain, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner))
_odd = st.recursive(
    _plain | st.floats() | st.binary() | st.dates() | st.complex_numbers(),
    lambda inner: st.tuples(inner, inner) | st.sets(_plain) | st.dictionaries(_plain, inner),
)


@seeded
@given(_json)
def test_json_data_is_returned_as_it_is(value):
    assert to_json(value, 10**6) == value


@seeded
@given(_odd, st.integers(0, 500))
def test_any_value_becomes_strict_json(value, budget):
    converted = to_json(value, budget)
    assert json.loads(json.dumps(converted, allow_nan=False)) == converted


def test_shared_references_can_not_explode_a_result():
    value = [0]
    for _ in range(40):
        value = [value, value]
    assert "Too large" in to_json(value, 10_000)


@seeded
@given(st.lists(st.text("ab", max_size=30)))
def test_capped_text_is_the_whole_or_its_two_ends(writes):
    capped, whole = CappedText(20), "".join(writes)
    for text in writes:
        capped.add(text.encode())
    gap = f"\n[... {len(whole) - 20} bytes omitted ...]\n"
    assert capped.text() == (whole if len(whole) <= 20 else whole[:10] + gap + whole[-10:])
