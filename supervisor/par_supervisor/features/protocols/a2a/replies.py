"""Stored JSON as the parts of a reply. The SDK sees only stand-ins for what would slow it down."""

import asyncio
import json
from typing import Literal

from a2a.types import Part
from google.protobuf.message import Message
from pydantic_core import to_json

from par_supervisor.bodies import LARGE
from par_supervisor.bodies.offload import offload
from par_supervisor.bodies.outline import has_more_values, kind_of, load, whole
from par_supervisor.bodies.stand_ins import StandIns
from par_wire.a2a_parts import JSON, MOST_VALUES, fits_data_part, json_part, to_part

_MOST_VALUES_ON_LOOP = 1000
_LENGTH_DELIMITED = 2
_Form = Literal["text", "json", "object", "other"]


async def part_over_http(data: bytes, as_text: bool, stand_ins: StandIns) -> Part:
    """`as_text` asks for JSON in a text part where a data part would do."""
    form, rewritten = await offload(_for_http, data, as_text)
    if form == "object":
        return to_part({stand_ins.mark(data, b"{}"): ""})
    if form == "other":
        if len(data) <= LARGE and not isinstance(value := json.loads(data), list):
            return to_part(value)
        return to_part([stand_ins.mark(data, b"[]")])
    mark = stand_ins.mark(rewritten or data)
    return Part(text=mark, media_type=JSON if form == "json" else None)


async def part_over_grpc(data: bytes, as_text: bool, stand_ins: StandIns) -> Part:
    if len(data) > LARGE:
        return Part(text=stand_ins.mark(await offload(_for_grpc, data, as_text)))
    value = json.loads(data)
    if as_text and not isinstance(value, str):
        return json_part(value)
    if has_more_values(value, _MOST_VALUES_ON_LOOP):
        return await asyncio.to_thread(to_part, value)
    return to_part(value)


async def serialized(message: Message, stand_ins: StandIns) -> bytes:
    """For gRPC, with each large part in place of its stand-in."""
    data = message.SerializeToString()
    if not stand_ins.size or stand_ins.prefix.encode() not in data:
        return data
    # A large join releases the GIL.
    return await asyncio.to_thread(lambda: b"".join(_filled_in(data, stand_ins)))


def _for_http(data: bytes, as_text: bool) -> tuple[_Form, bytes | None]:
    value = load(data)
    if kind_of(value) is str:
        return "text", None
    if as_text or has_more_values(value, MOST_VALUES) or not fits_data_part(whole(value)):
        return "json", to_json(data.decode() if len(data) > LARGE else json.dumps(value))
    return "object" if kind_of(value) is dict else "other", None


def _for_grpc(data: bytes, as_text: bool) -> bytes:
    value = load(data)
    if kind_of(value) is not str and (as_text or has_more_values(value, MOST_VALUES)):
        return Part(text=data.decode(), media_type=JSON).SerializeToString()
    return to_part(whole(value)).SerializeToString()


def _filled_in(message: bytes, stand_ins: StandIns) -> list[bytes]:
    """Rewrites the messages on the way to each stand-in, since each begins with its length.

    Those have only varints and length-delimited fields. A stand-in is a Part with one short field.
    """
    if (part := stand_ins.take(message[2:])) is not None:
        return [part]
    pieces, done, at, prefix = list[bytes](), 0, 0, stand_ins.prefix.encode()
    while at < len(message):
        tag, after_tag = _read_varint(message, at)
        length, at = _read_varint(message, after_tag)
        if tag & 7 == _LENGTH_DELIMITED:
            if prefix in (inner := message[at : at + length]):
                filled = _filled_in(inner, stand_ins)
                pieces += message[done:after_tag], _varint(sum(map(len, filled))), *filled
                done = at + length
            at += length
    return [*pieces, message[done:]]


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    number = shift = 0
    while data[at] & 0x80:
        number |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
    return number | data[at] << shift, at + 1


def _varint(number: int) -> bytes:
    return (
        bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
    )
