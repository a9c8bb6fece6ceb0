"""Adds up the model tokens that are spent for a request while it is in flight."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(eq=False)
class Meter:
    input_tokens: int = 0
    output_tokens: int = 0


class Meters:
    """A client may choose its request's id, so a request is known by its principal too."""

    def __init__(self) -> None:
        self._open: dict[tuple[str | None, str | None], list[Meter]] = {}

    @contextmanager
    def counting(self, meter: Meter, principal: str, request_id: str) -> Iterator[None]:
        meters = self._open.setdefault((principal, request_id), [])
        meters.append(meter)
        try:
            yield
        finally:
            meters.remove(meter)
            if not meters:
                del self._open[principal, request_id]

    def add(self, principal: str | None, request_id: str | None, used: int, made: int) -> None:
        for meter in self._open.get((principal, request_id), ()):
            meter.input_tokens += used
            meter.output_tokens += made


METERS = Meters()
