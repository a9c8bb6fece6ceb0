"""How history and recent calls are bounded, summed and read, with no supervisor."""

from contextlib import closing
from datetime import UTC, datetime

import pytest

from par_supervisor.features.observability.history import table as history
from par_supervisor.features.observability.history.series import readings_of, series_of
from par_supervisor.features.observability.history.table import BUCKETS, KEPT, Reading
from par_supervisor.features.observability.requests import table as calls
from par_supervisor.features.observability.requests.entries import Entry, nested, working_times
from par_supervisor.features.observability.requests.log_lines import lines_of
from par_supervisor.gateway.recent import EndedCall, RecentCalls
from par_supervisor.store.database import open_database

NOON = int(datetime(2026, 6, 1, 12, tzinfo=UTC).timestamp())


@pytest.fixture
def db(tmp_path):
    with closing(open_database(tmp_path / "par.db")) as db:
        db.execute("BEGIN")
        yield db


def reading(fast=0, slow=0, **more):
    """Calls of 1 to 5 ms, and of 1 to 2.5 s."""
    buckets = [0] * BUCKETS
    buckets[1], buckets[9] = fast, slow
    return Reading(span=5, seconds=0.002 * fast + 2 * slow, buckets=buckets, **more)


def series(db, agent, times):
    return series_of(readings_of(db, agent, times), [times.step] * len(times))


def test_a_longer_interval_has_the_sums_and_the_highest_memory(db):
    first = reading(fast=90, memory=300, cpu=5, errors=2, tokens=10, cost=0.5)
    second = reading(slow=10, memory=100, restarts=1, tokens=1, cost=0.25)
    history.add(db, [(NOON, "a", first), (NOON + 5, "a", second), (NOON, "b", first)], NOON)
    assert series(db, "a", range(NOON, NOON + 10, 5)).calls == [90, 10]
    assert series(db, "a", range(NOON, NOON + 300, 300)).model_dump() == {
        "calls": [100],
        "errors": [2],
        "latency_mean": [0.2018],
        "latency_p95": [1.75],
        "memory_bytes": [300],
        "cpu_cores": [0.5],
        "restarts": [1],
        "tokens": [11],
        "cost": [0.75],
    }


def test_history_is_bounded_and_has_the_whole_last_day(db):
    end = NOON + 9 * 86400
    for now in range(NOON, end + 1, 3600):
        history.add(db, [(t, "a", reading(fast=1)) for t in range(now - 3300, now + 1, 300)], now)
    assert series(db, "a", range(end - 86400, end, 300)).calls == [1] * 288
    for step, oldest in db.execute("SELECT step, min(time) FROM history GROUP BY step"):
        assert end - KEPT[step] - step <= oldest <= end - KEPT[step]
    history.forget(db, "a", end)
    assert db.execute("SELECT count(*) FROM history").fetchone() == (0,)


def test_a_quiet_agents_memory_stands_until_its_next_reading(db):
    rows = [(NOON, "a", reading(fast=1, memory=7)), (NOON + 60, "a", reading(memory=0))]
    history.add(db, rows, NOON)
    shown = series(db, "a", range(NOON + 5, NOON + 75, 5))
    assert shown.memory_bytes == [7] * 11 + [0] * 3
    assert set(shown.calls) == {0}


def test_an_interval_with_no_supervisor_has_no_values():
    assert series_of([reading(fast=1), Reading()], [5, 0]).calls == [1, None]


def call(request_id, agent="a", status=200, seconds=0.001, caller=None, error=None):
    return EndedCall(request_id, agent, "work", "http", caller, None, status, error, NOON, seconds)


def test_floods_push_out_no_failed_or_slow_request_nor_the_calls_beneath_it(db):
    table = calls.CallTable(of_agent=10, of_fleet=30)
    table.add(db, [call("failed", "b", caller="a"), call("slow", seconds=3)])
    table.add(db, [call("failed", status=500, error="half of \ud83d")])
    for turn in range(20):
        names = ("a", "b", f"other-{turn}")
        flood = [(n, name, status) for n in range(9) for name in names for status in (200, 404)]
        table.add(db, [call(f"{turn}-{n}-{status}", name, status) for n, name, status in flood])
    assert {each.agent for each in calls.of_request(db, "failed", 9)} == {"a", "b"}
    assert [each.request_id for _, each in calls.newest(db, None, "slow", None, 9)] == ["slow"]
    assert len(calls.newest(db, ["a"], None, None, 999)) <= 2 * 10 + 2
    assert db.execute("SELECT count(*) FROM recent_calls").fetchone()[0] <= 2 * 30 + 3


def test_a_busy_agent_uses_up_only_its_own_quota_of_ordinary_calls():
    recent = RecentCalls()
    assert sum(recent.admits("busy", 200, 0.001) for _ in range(2000)) == 500
    assert recent.admits("busy", 500, 0.001) and recent.admits("busy", 200, 2)
    assert all(recent.admits(f"other-{n}", 200, 0.001) for n in range(99))
    assert len(recent.next_turn()) == 100
    assert sum(recent.admits("busy", 200, 0.001) for _ in range(2000)) == 10


def test_each_entry_nests_in_the_shortest_one_that_could_have_made_it():
    def entry(kind, agent, name, start, end, **more):
        times = {"started_at": NOON + start, "duration_ms": (end - start) * 1000}
        return Entry(kind=kind, agent=agent, name=name, request_id="r", **times, **more)

    entries = [
        entry("run", "a", "run", 0, 20),
        entry("call", "a", "attempt", 1, 10, route="run"),
        entry("step", "a", "long", 2, 9),
        entry("call", "b", "callee", 2.1, 8, route="agent", caller="a"),
        entry("model", "b", "its model", 4, 5),
        entry("step", "a", "beside it", 3, 6),
        entry("model", "a", "own model", 4, 5),
        entry("wait", "a", "question", 9.5, 20),
    ]
    ordered = nested(entries[::-1])
    assert [each.name for each in ordered] == [each.name for each in entries]
    assert [each.depth for each in ordered] == [0, 1, 2, 3, 4, 2, 3, 1]
    assert working_times(entries) == [(NOON + 1, NOON + 10)]


def test_log_lines_of_other_times_and_other_requests_are_left_out():
    log = """\
2026-06-01T11:59:59Z [1] before
2026-06-01T12:00:00Z [1] meanwhile
2026-06-01T12:00:00Z [1] [request mine] tagged
2026-06-01T12:00:00Z [1] [request other] not mine
2026-06-01T12:00:01Z [1] ERROR The export x failed (request other)
2026-06-01T12:00:01Z [2] ERROR The export x failed (request mine)
2026-06-01T12:00:01Z [1] Traceback (most recent call last):
2026-06-01T12:00:01Z [1] KeyError: theirs
2026-06-01T12:00:01Z [2]   File "main.py"
2026-06-01T12:00:01Z [2] ValueError: ours
2026-06-01T12:00:01Z [1] afterwards
2026-06-01T12:00:02Z [1] too late
2026-06-01T12:00:05Z [1] [request mine] read late
2026-06-01T12:00:09Z [1] next attempt
"""
    lines = lines_of(log, "a", {"mine"}, [(NOON + 0.5, NOON + 1.5), (NOON + 9, NOON + 9)])
    assert [(line.text, line.certain) for line in lines] == [
        ("meanwhile", False),
        ("tagged", True),
        ("ERROR The export x failed (request mine)", True),
        ('  File "main.py"', True),
        ("ValueError: ours", True),
        ("afterwards", False),
        ("read late", True),
        ("next attempt", False),
    ]
