"""The rule that drops a version, on simulated calls."""

import math
import random

import pytest

from par_supervisor.agents.scores import Score, chance_if_equal, clearly_worse
from par_wire.affinity import Affinity
from par_wire.canary import goes_to_canary


def errors_until_dropped(chance, share, new_rate, old_rate, calls=10_000):
    """None if it was kept. The rule is asked after each call that could tip it."""
    new, old = Score(), Score()
    for _ in range(calls):
        score, rate = (new, new_rate) if chance.random() < share else (old, old_rate)
        failed = chance.random() < rate
        score.calls += 1
        score.errors += failed
        if failed == (score is new) and clearly_worse(new, old):
            return new.errors
    return None


@pytest.mark.parametrize("old_rate", [0, 0.01, 0.1])
def test_a_version_that_fails_every_call_is_dropped_within_20_failures(old_rate):
    chance = random.Random(1)
    errors = [errors_until_dropped(chance, 0.1, 1, old_rate) for _ in range(1000)]
    assert min(errors) >= 5 and max(errors) <= 20


@pytest.mark.parametrize("share", [0.1, 0.5])
@pytest.mark.parametrize("rate", [0.001, 0.02, 0.2, 0.5, 1])
def test_an_equally_good_version_is_kept_for_10_000_calls(share, rate):
    chance = random.Random(2)
    assert {errors_until_dropped(chance, share, rate, rate) for _ in range(20)} == {None}


def test_a_version_that_fails_ten_times_as_often_is_dropped():
    chance = random.Random(3)
    assert all(errors_until_dropped(chance, 0.1, 0.1, 0.01) for _ in range(100))


def test_a_slight_difference_is_not_enough_however_certain():
    new, old = Score(10**6, 12_000), Score(10**7, 100_000)
    assert chance_if_equal(new, old) < 1e-9 and not clearly_worse(new, old)


def test_the_chance_is_the_tail_of_the_hypergeometric_distribution():
    ways = sum(math.comb(30, k) * math.comb(200, 19 - k) for k in range(7, 20))
    assert chance_if_equal(Score(30, 7), Score(200, 12)) == pytest.approx(ways / math.comb(230, 19))


def test_only_statuses_from_500_are_errors():
    score = Score()
    score.add([(200, 1), (422, 2), (499, 4), (500, 8), (504, 16)], 1.5)
    assert score == Score(31, 24, 1.5)


def test_affinity_values_are_split_by_the_share_and_stay_as_it_grows():
    slots = [Affinity("user", {}).slot_for_value(f"user-{n}") for n in range(10_000)]
    few, more = ({it for it in slots if goes_to_canary(share, it)} for share in (10, 50))
    assert 900 < len(few) < 1100 and 4800 < len(more) < 5200 and few < more
    assert {slot % 4 for slot in few} == {0, 1, 2, 3}  # Each of its replicas has work.
