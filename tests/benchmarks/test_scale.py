import json
import subprocess
import sys
from dataclasses import replace

import pytest

from benchmarks.harness.errors import BenchmarkError
from benchmarks.scale.soak.traffic import Failure
from benchmarks.scale.soak.verdicts import explained_by_kill, rise
from tests.support.supervisor import REPO

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def test_a_leak_rises_but_a_warm_up_or_one_spike_does_not():
    assert rise(list(enumerate(range(30)))) == 10
    assert rise(list(enumerate([*range(10), *[10] * 20]))) == 0
    assert rise(list(enumerate([*[10] * 29, 500]))) == 0
    with pytest.raises(BenchmarkError, match="--minutes"):
        rise([(0, 1), (1, 1)])


def test_a_kill_excuses_only_a_call_that_was_in_flight_and_needed_that_worker():
    kills = [(10.0, 10.1)]
    in_flight = Failure("streams", 9.9, 10.05, True, "")
    assert explained_by_kill(in_flight, kills)
    assert not explained_by_kill(replace(in_flight, needed_churned=False), kills)
    assert not explained_by_kill(replace(in_flight, ended=9.95), kills)
    assert not explained_by_kill(replace(in_flight, began=10.11, ended=10.2), kills)


@pytest.mark.heavy
@on_linux
def test_every_stream_of_a_quick_run_is_whole(tmp_path):
    out = tmp_path / "scale.json"
    command = [sys.executable, "-m", "benchmarks.scale", "--quick", "--only=streams", "--out", out]
    ran = subprocess.run(command, cwd=REPO, capture_output=True, text=True, timeout=300)
    assert out.exists(), ran.stderr
    samples = {each["key"]: each["samples"] for each in json.loads(out.read_text())["figures"]}
    assert samples["streams-whole"] == {"200 streams": [200]}
    assert min(samples["streams-descriptors"]["200 streams"]) > 1
