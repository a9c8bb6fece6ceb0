"""The sizes that a run works at, and what counts as growing no faster than the work."""

from dataclasses import dataclass

from benchmarks.harness.figures import Figure, Target

GROWTH = 10


@dataclass(frozen=True)
class Plan:
    """Each size is the largest. A tenth of it is measured too."""

    idle_agents: int = 2000
    live_agents: int = 300
    streams: int = 2000
    package_modules: int = 2000
    package_bytes: int = 50 * 10**6
    body_bytes: int = 100 * 10**6
    rounds: int = 5
    load_seconds: int = 3
    rest_seconds: float = 30.0  # The time between a worker's pings, with the default timeout.
    large_inputs: tuple[int, ...] = (20 * 10**6, 90 * 10**6)  # Just these are measured.


QUICK = Plan(
    20,
    20,
    200,
    100,
    10**6,
    10**6,
    rounds=2,
    load_seconds=1,
    rest_seconds=5.0,
    large_inputs=(5 * 10**6,),
)


def growth(key: str, title: str, unit: str, large: str, small: str) -> Figure:
    """For ten times the work."""
    return Figure(key, title, unit, {large: [], small: []}, [Target("at most", GROWTH, small)])
