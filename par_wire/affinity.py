"""Sends calls with the same value of one input field to the same replica."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Affinity:
    """Hashes the field to a slot. The caller maps that to a replica, as their number may change."""

    field: str
    # By export. A call that leaves the field out belongs with those that give its default.
    defaults: Mapping[str, Any]

    def slot_for_call(self, export: str, body: bytes) -> int | None:
        try:
            value = json.loads(body or b"{}").get(self.field, self.defaults.get(export))
        except (ValueError, AttributeError, RecursionError):
            return None  # Any worker can refuse it.
        return self.slot_for_value(value)

    def slot_for_value(self, value: Any) -> int | None:
        if value is None:
            return None
        text = value if isinstance(value, str) else json.dumps(value, sort_keys=True)
        return zlib.crc32(text.encode(errors="replace"))
