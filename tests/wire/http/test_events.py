import json

from hypothesis import given, settings
from hypothesis import strategies as st

from par_wire.errors import AgentError
from par_wire.http.events import DONE_EVENT, EventReader, error_event, item_event

TRICKY = st.sampled_from(["data: ", "\n\n", "event: done\n"])
VALUES = st.recursive(st.none() | st.integers() | st.text() | TRICKY, st.lists, max_leaves=5)


@settings(derandomize=True, database=None, max_examples=100, deadline=None)
@given(st.lists(VALUES, max_size=5), st.integers(1, 40), st.booleans())
def test_a_stream_reads_the_same_wherever_it_is_cut(items, size, fails):
    ending = error_event(AgentError("code", "data: \n\n", 409), "id") if fails else DONE_EVENT
    stream = b"".join(item_event(json.dumps(item).encode()) for item in items) + ending
    reader = EventReader()
    read = [
        item for at in range(0, len(stream), size) for item in reader.feed(stream[at : at + size])
    ]
    assert [json.loads(item) for item in read] == items
    assert reader.done != fails and reader.pending == 0
    assert not fails or (reader.error.status, reader.error.message) == (409, "data: \n\n")
