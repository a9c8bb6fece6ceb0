"""The reader of DNS questions, which takes whatever an agent sends."""

import struct
from ipaddress import ip_address

from hypothesis import given, settings
from hypothesis import strategies as st

from par_worker.sandbox.broker import dns

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)
labels = st.lists(st.text("aB9-_", min_size=1, max_size=30), min_size=1, max_size=6)


def query(labels, kind=dns.A):
    name = b"".join(bytes([len(label)]) + label.encode() for label in labels)
    return struct.pack("!6H", 7, 0x100, 1, 0, 0, 0) + name + struct.pack("!BHH", 0, kind, 1)


@seeded
@given(labels, st.binary(max_size=20), st.integers(0, 100))
def test_a_reply_repeats_the_question_and_fits_one_datagram(labels, trailer, count):
    asked = query(labels, dns.AAAA)
    question = dns.parse_question(asked + trailer)
    assert (question.name, question.kind) == (".".join(labels).lower(), dns.AAAA)
    reply = question.reply([ip_address("2001:db8::1")] * count)
    identifier, _, _, answers, *_ = struct.unpack_from("!6H", reply)
    assert identifier == 7 and reply[12:].startswith(asked[12:])
    assert len(reply) == len(asked) + 28 * answers <= 512 and min(count, 10) <= answers <= count


@seeded
@given(labels, st.data())
def test_a_damaged_question_gives_a_plain_name_or_nothing(labels, data):
    message = bytearray(query(labels))
    assert dns.parse_question(bytes(message[: data.draw(st.integers(0, len(message) - 1))])) is None
    message[data.draw(st.integers(0, len(message) - 1))] = data.draw(st.integers(0, 255))
    if question := dns.parse_question(bytes(message)):
        assert set(question.name) <= set("abcdefghijklmnopqrstuvwxyz0123456789-_.")


def test_a_label_cannot_hold_a_dot_or_a_new_line():
    assert dns.parse_question(query(["a.wiki", "test"])) is None
    assert dns.parse_question(query(["a\n", "test"])) is None
