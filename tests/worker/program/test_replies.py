"""Reading a program's streams, however they are written and wherever they are cut."""

import json
import random

import pytest

from par_worker._program.replies import stream_reader

SSE, LINES = b"text/event-stream", b"application/x-ndjson; charset=utf-8"
ITEMS = [{"a": [1, {"b": "é\n"}]}, "data: x", 7, None, []]


def read(content_type, data, rng=None):
    reader, items = stream_reader(content_type), []
    while data:
        size = rng.randint(0, 9) if rng else len(data)
        items += reader.feed(data[:size])
        data = data[size:]
    items += reader.finish()
    assert not any(b"\n" in item or b"\r" in item for item in items)
    return [json.loads(item) for item in items], reader.error


def as_event(item, rng):
    lines = json.dumps(item, indent=rng.choice([None, 1]), ensure_ascii=False).split("\n")
    others = rng.choice([[], [": keep-alive", ""], ["id: 3", "event: token"], ["retry: 5"]])
    return [*others, *(rng.choice(["data:", "data: "]) + line for line in lines), ""]


@pytest.mark.parametrize("content_type", [SSE, LINES])
def test_items_come_back_whatever_the_line_ends_and_the_cuts(content_type):
    rng = random.Random(1)
    for _ in range(300):
        items = rng.choices(ITEMS, k=rng.randrange(4))
        if content_type == SSE:
            lines = [line for item in items for line in as_event(item, rng)]
        else:
            lines = [json.dumps(item) for item in items]
        ending = rng.choice(["\n", "\r\n", "\r"])
        text = rng.choice(["", "\ufeff"]) + ending.join(lines) + rng.choice(["", ending])
        assert read(content_type, text.encode(), rng) == (items, None), text


def test_any_bytes_give_json():
    rng = random.Random(2)
    pieces = [b"data:", b"event: ", b"\n", b"\r", b'"', b"{", b"}", b"\xff", b"NaN", b"1", b" "]
    for _ in range(1000):
        read(rng.choice([SSE, LINES]), b"".join(rng.choices(pieces, k=12)), rng)


def test_text_endings_and_errors():
    text = b"data: Hello\ndata:  there\n\ndata:\n\ndata: [DONE]\n\nevent: done\ndata: {}\n\n"
    assert read(SSE, text) == (["Hello\n there", ""], None)
    items, error = read(SSE, b"data: 1\n\nevent: error\ndata: Out of credit\n\ndata: 2\n\n")
    assert (items, error.status, error.message) == ([1], 500, "Out of credit")
