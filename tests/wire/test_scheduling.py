"""The rules that the supervisor and the standalone pod share."""

import pytest

from apkg_tools.manifest import Schedule
from par_wire.backoff import backoff
from par_wire.scheduling import Firing, LastCycle, NextCycle, due_firing, next_cycle

HOUR, DAY = 3600, 86400


def hourly(**keys):
    return Schedule(cron="0 * * * *", export="run", **keys)


def test_passed_slots_collapse_into_one_firing():
    assert due_firing(hourly(), 0, HOUR - 1, None) is None
    assert due_firing(hourly(), 0, 3 * HOUR, None) == Firing(HOUR, 2, None)


@pytest.mark.parametrize(
    ("keys", "late", "unfinished", "expected"),
    [
        ({}, 0, "run_1", "overlap"),
        ({"overlap": "allow"}, 0, "run_1", None),
        ({}, 61, None, None),
        ({"missed": "skip"}, 59, None, None),
        ({"missed": "skip"}, 61, None, "missed"),
    ],
)
def test_which_firings_are_skipped(keys, late, unfinished, expected):
    skipped = due_firing(hourly(**keys), 0, 2 * HOUR + late, unfinished).skipped
    assert (skipped and skipped[0]) == expected


@pytest.mark.parametrize(
    ("pause", "failures", "delay"), [(5, 0, 5), (5, 2, 20), (5, 5000, 900), (HOUR, 3, HOUR)]
)
def test_failures_double_the_pause_up_to_15_minutes(pause, failures, delay):
    assert next_cycle(LastCycle(100, failures, None), pause, None, 0, 100).at == 100 + delay


def test_a_spent_budget_holds_until_midnight_or_until_it_is_raised():
    refused = LastCycle(100, 1, {"budget": "tokens_per_day", "limit": 50})
    assert next_cycle(None, 5, 50, 50, 200) == NextCycle(DAY, out_of_budget=True)
    assert next_cycle(refused, 5, 50, 40, 200) == NextCycle(DAY, out_of_budget=True)
    assert next_cycle(refused, 5, 51, 40, 200) == NextCycle(110)
    assert next_cycle(refused, 5, 50, 0, DAY) == NextCycle(110)


def test_backoff_doubles_up_to_its_cap():
    assert [backoff(0.5, n, 3) for n in (0, 1, 2, 3, 10**6)] == [0.5, 1, 2, 3, 3]
