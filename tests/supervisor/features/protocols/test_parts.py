import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from par_wire.a2a_parts import MOST_VALUES, to_part, value_of

scalars = st.none() | st.booleans() | st.integers() | st.text()
json_values = st.recursive(
    scalars | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(json_values)
def test_any_json_value_survives_a_part(value):
    part = to_part(value)
    assert value_of(type(part).FromString(part.SerializeToString())) == value


def test_very_many_values_leave_as_text_and_are_refused_as_data():
    many = [0] * MOST_VALUES
    part = to_part(many)
    assert value_of(part) == many
    assert part.HasField("text")
    assert value_of(to_part([1, 2]), most=3) == [1, 2]
    with pytest.raises(ValueError, match="text part"):
        value_of(to_part([1, 2, 3]), most=3)
