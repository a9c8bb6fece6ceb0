"""What history and recent requests cost: PAR beside a PAR that has `--no-history`."""

from benchmarks.harness.timing import turns
from benchmarks.harness.wrk import load
from benchmarks.side_by_side.par import Par
from benchmarks.side_by_side.serving import CONNECTIONS, Samples
from benchmarks.side_by_side.side import ECHO_PATH
from benchmarks.side_by_side.work import SMALL, Effort, encoded


class ParWithoutHistory(Par):
    label = "PAR, --no-history"
    flags = ("--no-history",)


def share_of_call_rate(par: Par, effort: Effort) -> Samples:
    """The two take turns of one second, since the machine drifts by more than the difference."""

    def rate(side: Par) -> float:
        return load(side.client, ECHO_PATH, encoded(SMALL), CONNECTIONS, 1).calls_per_second

    with ParWithoutHistory() as without:
        totals = {par: 0.0, without: 0.0}
        for side in totals:
            rate(side)  # Fills its pools, and warms its interpreter.
        for side in turns([*totals], 2 * effort.seconds):
            totals[side] += rate(side)
    yield "history", 100 * totals[par] / totals[without]
