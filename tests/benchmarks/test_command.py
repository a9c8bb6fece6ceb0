"""`make bench-command` still runs. Nothing here judges a speed."""

import pytest

from benchmarks.command.__main__ import measure_calls, measure_memory
from benchmarks.harness.supervisor import Supervisor


@pytest.mark.heavy
def test_each_measurement_gives_its_samples():
    with Supervisor() as par:
        memory = measure_memory(par, 1)
        calls = measure_calls(par, "bare", rounds=1, seconds=1)
    assert [len(figure.samples) for figure in (memory, *calls)] == [1, 2, 2, 3]
    # A growth in PSS can have either sign here: other tests' processes share the same pages.
    assert all(figure.median(side) > 0 for figure in calls[:2] for side in figure.samples)
