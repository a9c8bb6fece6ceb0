"""Writes one scrape's text from families that arrive in pieces."""

from collections.abc import AsyncIterable, Callable
from dataclasses import dataclass

from prometheus_client import Metric
from prometheus_client.registry import Collector


@dataclass
class _Families(Collector):
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


async def exposition(pieces: AsyncIterable[Metric], encode: Callable[[Collector], bytes]) -> bytes:
    """Joins each family's pieces under one heading, as both text formats require."""
    ending = encode(_Families([]))  # OpenMetrics ends with "# EOF".

    def text_of(family: Metric) -> bytes:
        return encode(_Families([family])).removesuffix(ending)

    families: dict[str, list[bytes]] = {}
    async for piece in pieces:
        if piece.name not in families:
            heading = Metric(piece.name, piece.documentation, piece.type, piece.unit)
            families[piece.name] = [text_of(heading)]
        if piece.samples:
            texts = families[piece.name]
            texts.append(text_of(piece).removeprefix(texts[0]))
    return b"".join([*(text for texts in families.values() for text in texts), ending])
