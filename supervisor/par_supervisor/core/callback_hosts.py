"""An entry of --allow-callback."""

import re
from typing import NamedTuple, Self

_FORM = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+))(?::([0-9]{1,5}))?")


class CallbackHost(NamedTuple):
    name: str
    port: int | None  # None for any.

    @classmethod
    def parse(cls, text: str) -> Self:
        found = _FORM.fullmatch(text.strip().lower())
        if not found or (found[3] and not 0 < int(found[3]) < 2**16):
            raise ValueError(f"{text!r} is not HOST[:PORT]. Write it like hooks.example:443.")
        return cls(found[1] or found[2], int(found[3]) if found[3] else None)

    def __str__(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        return name if self.port is None else f"{name}:{self.port}"
