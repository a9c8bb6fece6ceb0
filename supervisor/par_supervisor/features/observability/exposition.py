"""Writes one scrape's text from families that arrive in pieces."""

from collections.abc import Callable
from dataclasses import dataclass

from prometheus_client import Metric
from prometheus_client.registry import Collector


@dataclass
class _Families(Collector):
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


class Exposition:
    """Joins each family's pieces under one heading, as both text formats require."""

    def __init__(self, encode: Callable[[Collector], bytes]) -> None:
        self._encode = encode
        self._ending = encode(_Families([]))  # OpenMetrics ends with "# EOF".
        self._pieces: dict[str, list[bytes]] = {}

    def add(self, family: Metric) -> None:
        if family.name not in self._pieces:
            heading = Metric(family.name, family.documentation, family.type, family.unit)
            self._pieces[family.name] = [self._text_of(heading)]
        if family.samples:
            pieces = self._pieces[family.name]
            pieces.append(self._text_of(family).removeprefix(pieces[0]))

    def text(self) -> bytes:
        pieces = (piece for family in self._pieces.values() for piece in family)
        return b"".join([*pieces, self._ending])

    def _text_of(self, family: Metric) -> bytes:
        return self._encode(_Families([family])).removesuffix(self._ending)
