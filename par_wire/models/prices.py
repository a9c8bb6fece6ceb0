"""What a model's tokens cost."""

from typing import NamedTuple

from par_wire.models.counts import Counts


class Price(NamedTuple):
    """Of a million tokens."""

    input: float
    output: float
    cached: float
    cache_write: float

    def highest(self) -> tuple[float, float]:
        """For input and for output, whatever becomes of the cache."""
        return max(self.input, self.cached, self.cache_write), self.output

    def of(self, counts: Counts) -> float:
        plain = counts.input_tokens - counts.cached_tokens - counts.cache_write_tokens
        amounts = plain, counts.output_tokens, counts.cached_tokens, counts.cache_write_tokens
        return sum(tokens * price for tokens, price in zip(amounts, self, strict=True)) / 1_000_000
