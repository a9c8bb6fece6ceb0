"""Measurements and their targets."""

import statistics
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Target:
    """A bound on the subject's median or, with `peer`, on its ratio to that side's median."""

    relation: Literal["at least", "at most"]
    bound: float
    peer: str | None = None

    def __str__(self) -> str:
        return f"{self.relation} {self.bound:,g}{' times' if self.peer else ''}"


@dataclass
class Figure:
    """One quantity, sampled on each side. The first side is the subject; the rest are its peers."""

    key: str
    title: str
    unit: str
    samples: dict[str, list[float]] = field(default_factory=dict)
    targets: list[Target] = field(default_factory=list)
    better: Literal["lower", "higher"] = "lower"

    @property
    def subject(self) -> str:
        return next(iter(self.samples))

    def add(self, side: str, sample: float) -> None:
        self.samples.setdefault(side, []).append(sample)

    def median(self, side: str) -> float:
        return statistics.median(self.samples[side])

    def ratio(self, peer: str) -> float | None:
        """None where the peer's median is zero."""
        theirs = self.median(peer)
        return self.median(self.subject) / theirs if theirs else None

    def meets(self, target: Target) -> bool:
        ours = self.median(self.subject)
        bound = target.bound * (self.median(target.peer) if target.peer else 1)
        return ours >= bound if target.relation == "at least" else ours <= bound

    def verdict(self, side: str) -> str:
        """On the targets that concern this side; empty if there are none."""
        return "; ".join(
            f"{target}: {'met' if self.meets(target) else 'MISSED'}"
            for target in self.targets
            if (target.peer or self.subject) == side
        )

    @property
    def missed(self) -> bool:
        """A target against a peer that was left out of the run is neither met nor missed."""
        judged = [t for t in self.targets if t.peer is None or t.peer in self.samples]
        return not all(map(self.meets, judged))


@dataclass
class Series:
    """Lines of (x, y) points, such as memory through a soak. It has no target of its own."""

    key: str
    title: str
    x_label: str
    unit: str
    lines: dict[str, list[tuple[float, float]]] = field(default_factory=dict)

    def add(self, line: str, x: float, y: float) -> None:
        self.lines.setdefault(line, []).append((x, y))


def rounded(value: float) -> str:
    """Three significant digits, and never an exponent."""
    if abs(value) >= 100 or value == int(value):
        return f"{value:,.0f}"
    exponent = int(f"{value:.2e}".partition("e")[2])
    return f"{value:.{2 - exponent}f}"
