import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from apkg_tools.parsing.units import (
    format_duration,
    format_size,
    parse_cpu,
    parse_duration,
    parse_size,
)

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("30", 30),
        ("250ms", 0.25),
        ("5m", 300),
        ("1h30m", 5400),
        ("1.5 Hours", 5400),
        ("2d", 172800),
    ],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["0s", "0.25s", "90s", "5m", "36h", "30d", "1000001s"])
def test_a_duration_is_shown_as_it_would_be_typed(text):
    assert format_duration(parse_duration(text)) == text


@pytest.mark.parametrize("parse", [parse_size, parse_duration, parse_cpu])
@pytest.mark.parametrize("text", ["", "-1", "nan", "inf", "1,5", "1e9", "5 parsecs", "1.2.3m"])
def test_nonsense_is_refused_with_an_example(parse, text):
    with pytest.raises(ValueError, match="Write it like"):
        parse(text)


def test_sizes_are_shown_short():
    sizes = [0, 1023, 2**20 - 1, 512 * 2**20, 3 * 2**29, 2**50]
    assert [format_size(size) for size in sizes] == [
        "0B",
        "1023B",
        "1MB",
        "512MB",
        "1.5GB",
        "1024TB",
    ]


@seeded
@given(st.integers(0, 2**55))
def test_a_shown_size_reads_back_closely(size):
    assert parse_size(format_size(size)) == pytest.approx(size, rel=0.05)


@seeded
@given(st.text("0123456789. mMsiBgh-", max_size=8))
def test_any_text_gives_a_quantity_or_a_value_error(text):
    for parse in (parse_size, parse_duration, parse_cpu):
        with contextlib.suppress(ValueError):
            assert parse(text) >= 0
