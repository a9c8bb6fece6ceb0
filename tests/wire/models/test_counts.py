import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from par_wire.models.counts import Counts
from par_wire.models.endpoints import read_settings

CACHED = {"cache_read_input_tokens": 70, "cache_creation_input_tokens": 20}
STEPS = [
    {"type": "compaction", "input_tokens": 500, "output_tokens": 50},
    {"type": "message", "input_tokens": 9, "output_tokens": 3},
]


@pytest.mark.parametrize(
    ("usage", "counts"),
    [
        ({"prompt_tokens": 9, "completion_tokens": 3, "total_tokens": 105}, Counts(9, 96)),
        ({"prompt_tokens": 9, "prompt_tokens_details": {"cached_tokens": 8}}, Counts(9, 0, 8)),
        ({"prompt_tokens": 9, "prompt_cache_hit_tokens": 4}, Counts(9, 0, 4)),
        (
            {"input_tokens": 9, "input_tokens_details": {"cache_write_tokens": 5}},
            Counts(9, 0, 0, 5),
        ),
        ({"input_tokens": 10, "output_tokens": 3, **CACHED}, Counts(100, 3, 70, 20)),
        ({"prompt_tokens": 100, "completion_tokens": 3, **CACHED}, Counts(100, 3, 70, 20)),
        ({"input_tokens": 9, "output_tokens": 3, "iterations": STEPS}, Counts(509, 53)),
        ({"total_tokens": 7}, Counts(7)),
        ({"prompt_tokens": -4, "completion_tokens": "3"}, Counts()),
    ],
)
def test_each_providers_usage(usage, counts):
    read = Counts()
    read.read({"usage": usage})
    assert read == counts


NAMES = st.sampled_from(
    [
        *("usage", "iterations", "type", "input_tokens", "prompt_tokens", "total_tokens"),
        *("prompt_tokens_details", "cached_tokens", "cache_read_input_tokens"),
    ]
)
VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | st.just("compaction"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner),
    max_leaves=8,
)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(VALUES)
def test_no_answer_gives_an_impossible_count(usage):
    counts = Counts()
    counts.read({"usage": usage})
    assert min(vars(counts).values()) >= 0
    assert counts.cached_tokens + counts.cache_write_tokens <= counts.input_tokens


@pytest.mark.parametrize(
    ("path", "prices", "cost"),
    [
        ("/v1", "m=10/100", 1300),
        ("/v1", "m=10/100/1", 670),
        ("/v1", "*=1/1,m=10/100/1/20", 870),
        ("/v1/messages", "m=10/100", 720),
    ],
)
def test_cached_tokens_have_their_own_price(path, prices, cost):
    variables = {"MODEL_ENDPOINTS": f"http://localhost{path}", "MODEL_NAME": "m"}
    (endpoint,) = read_settings({**variables, "MODEL_PRICES": prices}).endpoints
    assert endpoint.cost(Counts(100, 3, 70, 20)) == pytest.approx(cost / 1e6)
