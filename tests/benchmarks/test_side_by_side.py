"""The harness and PAR's side of `make bench` still run. Nothing here judges a speed."""

import psutil
import pytest

from benchmarks.harness.errors import BenchmarkError
from benchmarks.harness.wrk import load
from benchmarks.side_by_side import lifecycle, serving
from benchmarks.side_by_side.par import Par
from benchmarks.side_by_side.side import ECHO_PATH, expect_refusal
from benchmarks.side_by_side.work import INVALID, SMALL, Effort, encoded

pytestmark = pytest.mark.heavy
LEAST = Effort(rounds=1, seconds=2, events=1, agents=1, calls=20)


@pytest.fixture(scope="module")
def par():
    with Par() as side:
        yield side
        supervisor = psutil.Process(side.pid)
    assert not supervisor.is_running()
    assert not side.folder.exists()


@pytest.mark.parametrize("name", ["memory", "wake", "crash", "deploy", "agent_call"])
def test_each_measurement_of_the_lifecycle_gives_its_sample(par, name):
    assert [key for key, _ in getattr(lifecycle, name)(par, LEAST)] == [name.replace("_", "-")]


def test_a_stream_is_measured(par):
    samples = dict(serving.stream(par, LEAST))
    assert set(samples) == {"first-token", "tokens"}
    assert all(sample > 0 for sample in samples.values())


def test_load_that_is_refused_gives_no_figure(par):
    with pytest.raises(BenchmarkError, match="Non-2xx"):
        load(par.client, ECHO_PATH, encoded(INVALID), connections=1, seconds=2)


def test_a_side_that_accepts_what_it_should_refuse_is_caught(par):
    with pytest.raises(BenchmarkError, match="should refuse"):
        expect_refusal(par.client, SMALL, 422)
