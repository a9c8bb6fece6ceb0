"""The rules by which a soak is judged. No I/O."""

import statistics
from collections.abc import Sequence

from benchmarks.harness.errors import BenchmarkError
from benchmarks.scale.soak.traffic import Failure

Span = tuple[float, float]


def rise(points: Sequence[tuple[float, float]]) -> float:
    """The median of the run's last third, less that of its middle third. The first is warm-up."""
    third = len(points) // 3
    if not third:
        raise BenchmarkError("The soak was too short to judge. Give it more --minutes.")
    values = [value for _, value in points]
    return statistics.median(values[-third:]) - statistics.median(values[-2 * third : -third])


def explained_by_kill(failure: Failure, kills: Sequence[Span]) -> bool:
    """Each span runs from a SIGKILL to the worker's death."""
    return failure.needed_churned and any(
        failure.began <= dead and failure.ended >= sent for sent, dead in kills
    )
