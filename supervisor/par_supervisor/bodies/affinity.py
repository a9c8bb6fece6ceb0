"""Finds a call's affinity slot without parsing a large input on the loop."""

import zlib

from par_supervisor.bodies import LARGE
from par_supervisor.bodies.json_text import canonical
from par_supervisor.bodies.offload import offload
from par_supervisor.bodies.outline import kind_of, load, member, whole
from par_wire.affinity import Affinity


async def slot_for_call(affinity: Affinity, export: str, body: bytes) -> int | None:
    """The same slot as `Affinity.slot_for_call`, which workers use for their own calls."""
    if len(body) <= LARGE:
        return affinity.slot_for_call(export, body)
    return await offload(slot_in_large_input, body, affinity, export)


def slot_in_large_input(body: bytes, affinity: Affinity, export: str) -> int | None:
    try:
        if kind_of(input := load(body)) is not dict:
            return None
        value = member(input, affinity.field, affinity.defaults.get(export))
        if kind_of(value) not in (dict, list):
            return affinity.slot_for_value(whole(value))
        slot = 0
        for text in canonical(value):
            slot = zlib.crc32(text, slot)
        return slot
    except (ValueError, RecursionError):
        return None  # Any worker can refuse it.
